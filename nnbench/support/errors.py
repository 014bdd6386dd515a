"""The ways in which input, a driver or a kernel can fail."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from difflib import get_close_matches


class NnbenchError(Exception):
    """A failure whose message is written for the user."""


class InputError(NnbenchError):
    """Bad input or usage. The message names the place and the fix."""


class StorageError(NnbenchError):
    """Results could not be written. What was measured before is kept."""


class Unavailable(NnbenchError):
    """A backend's package or driver is missing. The message says how to get it."""


class Unsupported(NnbenchError):
    """A device or library cannot run this case. The message says what it lacks."""


class CompileError(NnbenchError):
    """A compiler refused a kernel. The message is its log."""


class WrongOutput(NnbenchError):
    """A function returned something that cannot be its op's output."""


class Crashed(NnbenchError):
    """A process that a backend started was killed by a signal."""


class Disconnected(NnbenchError):
    """A remote device cannot be reached. That is no fault of the row that was running."""


@contextmanager
def os_errors(problem: str, ending: str = "", kind: type[NnbenchError] = InputError) -> Iterator[None]:
    """Turns an OSError into a message for the user, which has the system's reason after the problem."""
    try:
        yield
    except OSError as error:
        raise kind(f"{problem}: {error.strerror}{ending}") from None


def writing(output: object, kind: type[NnbenchError] = InputError) -> AbstractContextManager[None]:
    return os_errors(f"{output}: cannot be written", "; choose another -o", kind)


def shown(value: object, limit: int = 60) -> str:
    """Quote what a user typed, short enough for one line."""
    text = repr(value)
    return text if len(text) <= limit else text[:limit] + "..."


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """End a message about an unknown word with its nearest neighbour, or else with the choices."""
    choices = list(known)
    if close := get_close_matches(word[:100], choices, n=1):
        return f"did you mean {close[0]}?"
    return otherwise or f"choose from {', '.join(choices)}"

"""Keeps a full or closed stdout or stderr from ending in a traceback."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from typing import IO, Any, cast

from nnbench.cli.render.text import say


class _IgnoringErrors:
    """Messages that cannot be shown are no reason to stop measuring."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            _discard(self._stream)


@contextmanager
def output_errors_handled(status: int) -> Iterator[None]:
    """Exits with `status` if the output cannot be written."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may lie outside its code page
    with redirect_stderr(cast(IO[str], _IgnoringErrors(sys.stderr))):
        try:
            yield
        except OSError as error:  # nnbench's own files have their own messages
            place = error.filename or "the output cannot be written"
            say(f"error: {place}: {error.strerror or error}", err=True)
            _discard(sys.stdout)
            sys.exit(status)


def _discard(stream: IO[str]) -> None:
    """Python would otherwise try to write what is left once more, as it exits."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())

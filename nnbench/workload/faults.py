"""Turns an exception that the user's input caused into a message that says where the input is."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nnbench.support.errors import InputError


@contextmanager
def reported_at(place: str, ending: str = "") -> Iterator[None]:
    """Raises a ValueError again as an InputError about that place."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{place}: {error}{ending}") from None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None

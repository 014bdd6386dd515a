"""One run of a check: its inputs, and what memory holds before it."""

from typing import NamedTuple

from nnbench.checking.inputs import Pass

NAN, HIGH, LOW = 0xFF, 0x7B, 0xFB
"""Memory is filled with these bytes. As floats they are NaN, huge, and hugely negative.

A maximum or a comparison can swallow any one of them, but not all three.
"""


class Step(NamedTuple):
    which: Pass
    fill: int | None
    """Outputs, scratch and guard bands are filled with it. With None, they keep what the run before left."""
    after: Pass | None = None
    """It names the inputs of the run before, if only those that are not constant are to be replaced."""


def first_step(which: Pass) -> Step:
    return Step(which, NAN if which in ("integer", "example") else HIGH)


class Region(NamedTuple):
    """Memory that no right result depends on."""

    buffer: str
    outside: bool
    """It says whether it is the buffer's guard bands, and not what the buffer holds before a run."""

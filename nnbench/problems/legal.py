"""What an op says about the values that one of its inputs may hold."""

from typing import NamedTuple

LARGE = 1000.0
"""It is well past where exp overflows, and a size that real activations reach."""
VERY_LARGE = 1e6
"""Its negative lies below the numbers that careless kernels take for minus infinity."""
SATURATING = 200.0
"""Inputs of this size overflow the exp in a sigmoid of their sum, and rounding does not yet decide its result."""


class LegalValues(NamedTuple):
    """A constant's sizes are multiples of its largest ordinary value, so they follow the length of its sums."""

    largest: float
    """Up to this size, a sound kernel does not overflow and rounding does not decide the result."""
    row_axes: tuple[int, ...] = ()
    """The op combines elements along these axes, so that they make one row. The first holds the channels."""
    joined_rows: int = 1
    """This many neighbouring rows are combined too."""
    small: float = 1e-5**0.5
    """Near this size, a usual epsilon matters."""
    outlier: float | None = None
    """One channel of a row may have this size. By default it is as large as any value, up to `LARGE`."""
    masks: tuple[float, ...] = ()
    """These values hide an element, as minus infinity does among logits."""
    masks_rows: bool = False
    """It says whether every element of a row may be hidden."""
    balanced: bool = False
    """It says whether the values must keep their ordinary size and both signs, as a recurrence's weights must."""

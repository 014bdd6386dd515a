"""The parameters of the kernels for depthwise convolution and pooling."""

from dataclasses import dataclass
from typing import Literal

from nnbench.kernels.builtin.core import Epilogue, ItemTile, Kernel
from nnbench.kernels.builtin.core.reduction import Reduction
from nnbench.problems.ops.window import Axis


@dataclass(frozen=True)
class Window:
    """A window that slides over each channel of x on its own. See `window.j2`."""

    rows: Axis
    columns: Axis
    x_channels: int
    channels: int
    """It counts the channels of y, which are a multiple of x's."""
    channels_last: bool
    reduce: Literal["dot", "max", "avg"]
    epilogue: Epilogue
    count_pad: bool = False
    """It says whether an average counts the taps that fall on padding."""

    @property
    def weighted(self) -> bool:
        return self.reduce == "dot"

    @property
    def averages(self) -> bool:
        return self.reduce == "avg"

    @property
    def taps(self) -> int:
        return self.rows.kernel * self.columns.kernel

    @property
    def pixel_step(self) -> int:
        """It is the distance from one pixel of x to the next."""
        return self.x_channels if self.channels_last else 1

    def vector_starts(self, width: int) -> list[int]:
        """Returns the aligned vectors of a row of x that a vector of y reads, as offsets from its own place there."""
        return sorted({(offset - self.columns.before) // width * width for offset in self.columns.offsets(width)})


class WindowTileKernel(Kernel):
    template = "window/window_tile.j2"

    window: Window
    tile: ItemTile


class WindowVectorsKernel(Kernel):
    template = "window/window_vectors.j2"

    window: Window
    high: int
    """A work item has this many rows of y."""


class WindowRowsKernel(Kernel):
    template = "window/window_rows.j2"

    window: Window
    inner: range
    edges: list[int]
    """`inner` has the first column of each vector of y that touches no edge, and `edges` that of each other one."""


class WindowSharedKernel(Kernel):
    template = "window/window_shared.j2"

    window: Window
    reduction: Reduction

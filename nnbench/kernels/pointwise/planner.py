"""Kernels in which each output stands alone: elementwise functions, reshape and resize."""

from dataclasses import dataclass

from nnbench.kernels.core.binding import bind
from nnbench.kernels.core.builder import Builder, Ways
from nnbench.kernels.core.frame import Kernel
from nnbench.kernels.core.sizes import ceil_div
from nnbench.ops import Elementwise, Reshape, Resize
from nnbench.ops.elementwise import GELU_CUBIC
from nnbench.ops.resize import Sampling


@dataclass(frozen=True)
class StreamKernel(Kernel):
    template = "pointwise/stream.j2"

    fn: str
    size: int
    span: int
    """The elements of one work item."""
    scales: dict[str, float]
    gelu_cubic: float = GELU_CUBIC


@dataclass(frozen=True)
class ReshapeKernel(Kernel):
    template = "pointwise/reshape.j2"

    op: Reshape
    size: int
    span: int
    """The elements of one work item."""
    scales: dict[str, float]


@dataclass(frozen=True)
class ResizeKernel(Kernel):
    template = "pointwise/resize.j2"

    rows: Sampling
    columns: Sampling
    pixel_step: int
    channels_last: bool
    nearest: bool
    span: int
    """The elements of one work item."""
    scales: dict[str, float]


def stream(builder: Builder, op: Elementwise | Reshape, fn: str) -> None:
    """Element i of y is a function of element i of each input."""
    size = op.output().size
    width = builder.choose_width(size)
    each = width * builder.vectors_each
    bindings = [bind(tensor, width) for tensor in builder.tensors.values()]
    items, local = ceil_div(size, each), builder.choose_group(usual=256)
    builder.launch_items(StreamKernel(fn, size, each, builder.scales()), bindings, items, local)


def reshapes(builder: Builder, op: Reshape) -> Ways:
    def in_nchw_order(channels: int, pixels: int) -> bool:
        return not op.channels_last or channels == 1 or pixels == 1

    unmoved = in_nchw_order(op.channels, op.height * op.width) and in_nchw_order(
        op.out_channels, op.out_height * op.out_width
    )
    if unmoved or op.channels == op.out_channels:
        return {"stream": lambda: stream(builder, op, "copy")}
    return {"gather": lambda: _reorder(builder, op)}


def _reorder(builder: Builder, op: Reshape) -> None:
    y = builder.tensors["y"]
    width = builder.choose_width(y.size)
    each = width * builder.vectors_each
    bindings = [bind(builder.tensors["x"]), bind(y, width)]
    kernel = ReshapeKernel(op, y.size, each, builder.scales())
    builder.launch_items(kernel, bindings, ceil_div(y.size, each), builder.choose_group())


def resize(builder: Builder, op: Resize) -> None:
    rows, columns = op.samplings()
    for axis in (rows, columns):
        builder.require_indexable("the sampling grid", axis.out * axis.step + 2 * axis.parts)
    y = builder.tensors["y"]
    line = op.channels if op.channels_last else op.out_width
    width = builder.choose_width(line)
    each = line if builder.limits.cpu_vectors else width
    bindings = [bind(builder.tensors["x"], width if op.channels_last else 1), bind(y, width)]
    pixel_step, nearest = op.channels if op.channels_last else 1, op.interpolation == "nearest"
    kernel = ResizeKernel(rows, columns, pixel_step, op.channels_last, nearest, each, builder.scales())
    builder.launch_items(kernel, bindings, y.size // each, builder.choose_group())

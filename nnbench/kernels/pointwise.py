"""Kernels in which each output stands alone: elementwise functions, reshape and resize."""

from nnbench.kernels.builder import Builder, bind, ceil_div
from nnbench.ops import Elementwise, Reshape, Resize
from nnbench.ops.elementwise import GELU_CUBIC


def stream(builder: Builder, op: Elementwise | Reshape, fn: str) -> None:
    """Element i of y is a function of element i of each input."""
    size = op.output().size
    width = builder.width(size)
    each = width * builder.vectors_each
    bindings = [bind(tensor, width) for tensor in builder.tensors.values()]
    builder.launch_items("stream", bindings, ceil_div(size, each), size=size, each=each, fn=fn, cubic=GELU_CUBIC)
    builder.describe("stream", width=width)


def reshape(builder: Builder, op: Reshape) -> None:
    def in_nchw_order(channels: int, pixels: int) -> bool:
        return not op.channels_last or channels == 1 or pixels == 1

    unmoved = in_nchw_order(op.channels, op.height * op.width) and in_nchw_order(
        op.out_channels, op.out_height * op.out_width
    )
    if unmoved or op.channels == op.out_channels:
        return stream(builder, op, "copy")
    y = builder.tensors["y"]
    width = builder.width(y.size)
    each = width * builder.vectors_each
    bindings = [bind(builder.tensors["x"]), bind(y, width)]
    builder.launch_items("reshape", bindings, ceil_div(y.size, each), size=y.size, each=each)
    builder.describe("gather", width=width)


def resize(builder: Builder, op: Resize) -> None:
    rows, columns = op.samplings()
    for axis in (rows, columns):
        builder.require_indexable("the sampling grid", axis.out * axis.step + 2 * axis.parts)
    y = builder.tensors["y"]
    line = op.channels if op.channels_last else op.out_width
    width = builder.width(line)
    each = line if builder.limits.cpu_vectors else width
    bindings = [bind(builder.tensors["x"], width if op.channels_last else 1), bind(y, width)]
    builder.launch_items("resize", bindings, y.size // each, each=each, rows=rows, columns=columns)
    builder.describe("gather", width=width)

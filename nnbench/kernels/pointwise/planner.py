"""Kernels in which each output stands alone: elementwise functions, reshape and resize."""

from nnbench.kernels.core.builder import Builder, Ways, bind, ceil_div
from nnbench.ops import Elementwise, Reshape, Resize
from nnbench.ops.elementwise import GELU_CUBIC


def stream(builder: Builder, op: Elementwise | Reshape, fn: str) -> None:
    """Element i of y is a function of element i of each input."""
    size = op.output().size
    width = builder.choose_width(size)
    each = width * builder.vectors_each
    bindings = [bind(tensor, width) for tensor in builder.tensors.values()]
    items, local = ceil_div(size, each), builder.choose_group(usual=256)
    builder.launch_items("stream", bindings, items, local, size=size, each=each, fn=fn, cubic=GELU_CUBIC)


def reshapes(builder: Builder, op: Reshape) -> Ways:
    def in_nchw_order(channels: int, pixels: int) -> bool:
        return not op.channels_last or channels == 1 or pixels == 1

    unmoved = in_nchw_order(op.channels, op.height * op.width) and in_nchw_order(
        op.out_channels, op.out_height * op.out_width
    )
    if unmoved or op.channels == op.out_channels:
        return {"stream": lambda: stream(builder, op, "copy")}
    return {"gather": lambda: _reorder(builder)}


def _reorder(builder: Builder) -> None:
    y = builder.tensors["y"]
    width = builder.choose_width(y.size)
    each = width * builder.vectors_each
    bindings = [bind(builder.tensors["x"]), bind(y, width)]
    builder.launch_items("reshape", bindings, ceil_div(y.size, each), builder.choose_group(), size=y.size, each=each)


def resize(builder: Builder, op: Resize) -> None:
    rows, columns = op.samplings()
    for axis in (rows, columns):
        builder.require_indexable("the sampling grid", axis.out * axis.step + 2 * axis.parts)
    y = builder.tensors["y"]
    line = op.channels if op.channels_last else op.out_width
    width = builder.choose_width(line)
    each = line if builder.limits.cpu_vectors else width
    bindings = [bind(builder.tensors["x"], width if op.channels_last else 1), bind(y, width)]
    builder.launch_items(
        "resize", bindings, y.size // each, builder.choose_group(), each=each, rows=rows, columns=columns
    )

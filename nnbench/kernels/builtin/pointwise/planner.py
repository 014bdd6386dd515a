"""Kernels in which each output stands alone: elementwise functions, rotary embeddings, reshape and resize."""

from dataclasses import replace

from nnbench.kernels.builtin.core import Binding, Builder, Kernel, Variants, bind, bind_output, implements, variants_of
from nnbench.kernels.builtin.core.strides import Walk, strides_of, walk
from nnbench.problems.ops import Cast, Elementwise, Op, Reshape, Resize, Rope
from nnbench.problems.ops.elementwise import GATES
from nnbench.tensors.tensor import Tensor


@implements(Elementwise, "stream")
@implements(Cast, "stream")
def stream(builder: Builder, op: Op) -> None:
    """Element i of y is a function of element i of x, and of the other inputs."""
    (x, *rest), y = op.inputs(), op.output()
    fn = op.fn if isinstance(op, Elementwise) else "copy"
    others = {each.name: _walk_beside(each, x) for each in rest}
    # A vector must lie within one run of each other input, or within one of its repeats.
    repeats = {name: each.axes[-1][1] == 0 for name, each in others.items()}
    width = builder.choose_width(y.size, *(each.axes[-1][0] for each in others.values()))
    bindings = [bind(tensor, 1 if repeats.get(tensor.name) else width) for tensor in (x, *rest, y)]
    kernel = Kernel("pointwise/stream.j2", fn, y.size, builder.scales(), others, op.parameters(), GATES.get(fn, ""))
    builder.launch_stream(kernel, bindings, y.size, builder.choose_group(usual=256))


def convert(builder: Builder, x: list[Binding], y: Tensor) -> None:
    """Copies floats, or scaled weights, into y's type."""
    kernel = Kernel("pointwise/stream.j2", "copy", y.size, scales={}, others={}, numbers={}, gate="")
    builder.launch_stream(
        kernel, [*x, bind_output(y, x[0].decoded_width or x[0].width, "y")], y.size, builder.choose_group(usual=256)
    )


def _walk_beside(other: Tensor, x: Tensor) -> Walk:
    """Walks through another input in step with x. One with a single axis has a value for each channel."""
    shape = replace(x, shape=other.shape if other.shape[1:] else (1, other.size, 1, 1)).device_shape
    return walk(x.device_shape, (stride * (size > 1) for size, stride in zip(shape, strides_of(shape), strict=True)))


@implements(Rope, "stream")
def rope(builder: Builder, op: Rope) -> None:
    half = op.head_size // 2
    width = builder.choose_width(half, op.turned // 2)
    each = half if builder.limits.cpu_vectors else width
    bindings = [bind(tensor, width) for tensor in op.all_tensors()]
    kernel = Kernel("pointwise/rope.j2", op, each)
    builder.launch_items(kernel, bindings, op.output().size // 2 // each, builder.choose_group())


@variants_of(Reshape)
def reshapes(builder: Builder, op: Reshape) -> Variants:
    def in_nchw_order(image: Tensor) -> bool:
        _, channels, height, width = image.shape
        return not op.channels_last or channels == 1 or height * width == 1

    if all(map(in_nchw_order, op.all_tensors())) or op.channels == op.out_channels:
        return {"stream": lambda: stream(builder, op)}
    return {"gather": lambda: _reorder(builder, op)}


def _reorder(builder: Builder, op: Reshape) -> None:
    y = builder.tensors["y"]
    width = builder.choose_width(y.size)
    bindings = [bind(builder.tensors["x"]), bind(y, width)]
    kernel = Kernel("pointwise/reshape.j2", op, y.size, builder.scales())
    builder.launch_stream(kernel, bindings, y.size, builder.choose_group())


@implements(Resize, "gather")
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
    kernel = Kernel("pointwise/resize.j2", rows, columns, pixel_step, op.channels_last, nearest, each, builder.scales())
    builder.launch_items(kernel, bindings, y.size // each, builder.choose_group())

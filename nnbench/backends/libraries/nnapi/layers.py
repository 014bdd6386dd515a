"""NNAPI's lowerings of the ops that are neither products nor functions of single elements."""

from collections.abc import Sequence

import numpy as np

from nnbench.backends.libraries.base import lstm_gates, require_fixed_y_quant
from nnbench.backends.libraries.nnapi.codes import FUSED
from nnbench.backends.libraries.nnapi.graph import NnapiGraph, lowerings
from nnbench.backends.libraries.nnapi.model import NnapiOperand, constant
from nnbench.problems import ops
from nnbench.problems.ops.resize import Coords, Sampling
from nnbench.support.errors import Unsupported

_KEEP_DIMS = 1
_TANH = 4
_REFLECT = 0
_NO_MASKS = 0, 0, 0
Margins = Sequence[tuple[int, int]]
"""The padding before and after the rows, and then the columns."""

_ALL_COORDS: tuple[Coords, ...] = ("asymmetric", "half_pixel", "align_corners")


@lowerings.register
def softmax(graph: NnapiGraph, op: ops.Softmax) -> None:
    require_fixed_y_quant("NNAPI", op, "softmax")
    rows = (op.batch, op.channels) if op.height == op.width == 1 else ()
    axis = [1] if not rows and graph.layout() else []
    graph.needs(3 if axis else 1, "a softmax along an inner axis")
    x, beta = graph.input("x", *rows), float(op.logit_scale)
    if not x.quant and not op.dtype.smallest_normal <= beta <= op.dtype.largest:
        x, beta = graph.binary("MUL", x, beta), 1.0
    elif beta <= 0:
        raise Unsupported("NNAPI needs a quantised softmax to have a positive logit_scale")
    graph.add("SOFTMAX", x, beta, *axis, like=graph.y(*rows))


@lowerings.register
def reduce(graph: NnapiGraph, op: ops.Reduce) -> None:
    if op.fn == "sum":
        graph.require_float("sum")
    graph.require_same_quant()
    name, keep = ("MEAN", _KEEP_DIMS) if op.fn == "mean" else (f"REDUCE_{op.fn.upper()}", True)
    graph.add(name, graph.input("x"), op.row_axes, keep, like=graph.y())


@lowerings.register
def norm(graph: NnapiGraph, op: ops.Norm) -> None:
    graph.require_loose_steps("a norm")
    groups, each = op.group_count, op.channels // op.group_count
    if op.form == "instance" and not graph.portable:
        y = graph.add("INSTANCE_NORMALIZATION", graph.input("x"), 1.0, 0.0, float(op.epsilon), not op.channels_last)
        graph.scaled_and_shifted(y, op.channels, *(() if op.channels_last else (1, 1)))
    elif not op.on_images:
        graph.scaled_and_shifted(_normalised(graph, op, graph.input("x"), (1,)), op.channels)
    elif op.channels_last:
        x = graph.input("x", op.batch, op.pixels, groups, each)
        graph.scaled_and_shifted(_normalised(graph, op, x, (1, 3)), groups, each)
    else:
        x = graph.input("x", op.batch, groups, each, op.pixels)
        graph.scaled_and_shifted(_normalised(graph, op, x, (2, 3)), groups, each, 1)


def _normalised(graph: NnapiGraph, op: ops.Norm, x: NnapiOperand, axes: tuple[int, ...]) -> NnapiOperand:
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    if op.form != "rms":
        x = graph.binary("SUB", x, graph.add("MEAN", x, axes, _KEEP_DIMS, shape=shape))
    variance = graph.add("MEAN", graph.binary("MUL", x, x), axes, _KEEP_DIMS, shape=shape)
    return graph.binary("MUL", x, graph.add("RSQRT", graph.binary("ADD", variance, op.epsilon)))


@lowerings.register
def lstm(graph: NnapiGraph, op: ops.Lstm) -> None:
    def omitted(*ranks: int) -> list[NnapiOperand]:
        return [NnapiOperand((0,) * rank, op.dtype) for rank in ranks]

    y = graph.input("x")
    for layer in range(op.layers):
        w, r, bias = (list(map(constant, each)) for each in lstm_gates(graph.values, layer, "ifco"))
        states = [constant(np.zeros((op.batch, op.hidden_size), op.dtype.numpy)) for _ in range(2)]
        peepholes, projection, layer_norms = omitted(1, 1, 1), omitted(2, 1), omitted(1, 1, 1, 1)
        unclipped, time_major = (0.0, 0.0), True
        tensors = *w, *r, *peepholes, *bias, *projection, *states
        name = "UNIDIRECTIONAL_SEQUENCE_LSTM"
        y = graph.add(name, y, *tensors, _TANH, *unclipped, time_major, *layer_norms, like=graph.y())


@lowerings.register
def reshape(graph: NnapiGraph, op: ops.Reshape) -> None:
    """RESHAPE keeps the order of memory, and the op keeps that of NCHW."""
    graph.require_same_quant()
    if graph.portable:
        graph.lay_out(channels_last=False)
    x, before, after = graph.input("x"), graph.tensors["x"], graph.tensors["y"]
    if before.channels_last:
        x = graph.add("TRANSPOSE", x, before.logical_axes, shape=before.shape)
    y = graph.add("RESHAPE", x, after.shape, shape=after.shape)
    if after.channels_last:
        graph.add("TRANSPOSE", y, after.device_axes, like=graph.y())


@lowerings.register
def transpose(graph: NnapiGraph, op: ops.Transpose) -> None:
    graph.require_same_quant()
    graph.add("TRANSPOSE", graph.input("x"), op.order, like=graph.y())


@lowerings.register
def concat(graph: NnapiGraph, op: ops.Concat) -> None:
    x, *others = (graph.input(each.name) for each in op.inputs())
    graph.needs(1 if x.quant == graph.y().quant else 3, "a concat that changes the scale")
    graph.add("CONCATENATION", x, *others, op.axis, like=graph.y())


@lowerings.register
def slice_(graph: NnapiGraph, op: ops.Slice) -> None:
    graph.require_same_quant()
    x, y = graph.input("x"), graph.y()
    starts, ends, steps = zip(*((each.start, each.stop, each.step) for each in op.index), strict=True)
    if len(op.shape) > 4 and not op.every:
        graph.add("SLICE", x, starts, y.shape, like=y)
    else:
        graph.add("STRIDED_SLICE", x, starts, ends, steps, *_NO_MASKS, like=y)


@lowerings.register
def pad(graph: NnapiGraph, op: ops.Pad) -> None:
    graph.require_same_quant()
    if op.pad_mode == "edge":
        raise Unsupported("NNAPI has no padding that repeats the edge")
    name, mode = ("MIRROR_PAD", [_REFLECT]) if op.pad_mode == "reflect" else ("PAD", [])
    graph.add(name, graph.input("x"), op.margins, *mode, like=graph.y())


@lowerings.register
def gather(graph: NnapiGraph, op: ops.Gather) -> None:
    """It takes no negative index, so the program counts those from the start as it uploads them."""
    graph.require_same_quant()
    graph.add("GATHER", graph.input("x"), op.axis, graph.input("indices"), like=graph.y())


def window(margins: Margins, stride: tuple[int, ...]) -> list[int]:
    """Returns the operands for explicit padding and strides. NNAPI puts the width first."""
    return [*margins[1], *margins[0], *stride[::-1]]


def padded(graph: NnapiGraph, x: NnapiOperand, margins: Margins) -> NnapiOperand:
    pads = [(0, 0), *margins]
    pads.insert(graph.tensors["x"].logical_axes[1], (0, 0))
    return graph.add("PAD", x, pads, shape=tuple(size + sum(each) for size, each in zip(x.shape, pads, strict=True)))


@lowerings.register
def pool(graph: NnapiGraph, op: ops.Pool) -> None:
    if op.dilation != (1, 1):
        raise Unsupported("NNAPI has no dilated pooling")
    graph.require_same_quant()
    layout, x = graph.layout(), graph.input("x")
    margins = [(axis.before, max(axis.overhang, 0)) for axis in op.axes()]
    counted = [(axis.before, min(max(axis.overhang, 0), axis.after)) for axis in op.axes()]
    if op.mode == "avg" and op.count_pad and any(map(any, counted)):  # its average never counts its own padding
        x, margins = padded(graph, x, counted), [(0, max(axis.overhang - axis.after, 0)) for axis in op.axes()]
    name = "MAX_POOL_2D" if op.mode == "max" else "AVERAGE_POOL_2D"
    graph.add(name, x, *window(margins, op.stride), *op.kernel[::-1], FUSED["none"], *layout, like=graph.y())


@lowerings.register
def resize(graph: NnapiGraph, op: ops.Resize) -> None:
    graph.require_same_quant()
    layout, bilinear = graph.layout(), op.interpolation == "bilinear"
    coords = op.coords if bilinear else _nearest_coords(op)
    if coords == "asymmetric":
        options = layout if bilinear else [bool(layout)]
    else:
        options = [bool(layout), coords == "align_corners", coords == "half_pixel"]
        graph.needs(4, f"a resize with {coords}")
    name = "RESIZE_BILINEAR" if bilinear else "RESIZE_NEAREST_NEIGHBOR"
    graph.add(name, graph.input("x"), op.out_width, op.out_height, *options, like=graph.y())


def _nearest_coords(op: ops.Resize) -> Coords:
    """NNAPI rounds otherwise than ONNX, but one of its schemes may pick the same pixels. The oldest is tried first."""
    for coords in _ALL_COORDS:
        if all(_picks_the_same(axis, coords) for axis in op.samplings()):
            return coords
    raise Unsupported("NNAPI's nearest resize picks other pixels than ONNX's, which rounds a tie down")


def _picks_the_same(axis: Sampling, coords: Coords) -> bool:
    """It must hold both in whole numbers and in float32, since a driver may use either."""
    corners = coords == "align_corners"
    size, out = (axis.size - 1, axis.out - 1) if corners and axis.out > 1 else (axis.size, axis.out)
    halves = 2 * np.arange(axis.out) + (coords == "half_pixel")
    exact = (halves * size + corners * out) // (2 * out)
    place = (halves / 2).astype(np.float32) * (np.float32(size) / np.float32(out))
    rounded = np.floor(place.astype(np.float64) + corners / 2)
    return all(np.array_equal(np.minimum(each, axis.size - 1), axis.nearest()) for each in (exact, rounded))

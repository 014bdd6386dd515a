"""Each op as LiteRT's operators, in the forms that its converter writes. What they cannot express is refused here."""

import numpy as np

from nnbench.backends.libraries.base import lstm_gates, require_fixed_y_quant
from nnbench.backends.libraries.litert.graph import Graph, lowerings
from nnbench.problems import ops
from nnbench.problems.ops.activations import CLAMPS
from nnbench.problems.ops.elementwise import GATES
from nnbench.problems.ops.weighted import Weighted
from nnbench.problems.ops.window import WindowOp
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import UINT8

_SAME, _VALID = 0, 1
_ACTIVATIONS = {"none": 0, "relu": 1, "relu6": 3, "tanh": 4}
_QUANTISED_FUNCTIONS = ("add", "sub", "mul", "relu", "relu6", "gelu", "gelu_tanh", "hard_swish", "sigmoid", "tanh")
_ABSENT = -1


@lowerings.register_with("depth")
def _convolution(graph: Graph, op: ops.Conv | ops.Depthwise, x: int) -> int:
    x, fields = _window(graph, op, x)
    fields |= {f"dilation{letter}Factor": each for letter, each in zip("WHD", op.dilation[::-1], strict=False)}
    w, quant = graph.values["w"], graph.tensors["w"].quant
    if op.depth:
        if op.group_count > 1 or op.quantised:
            raise Unsupported("LiteRT convolves in three dimensions only in float32, with one group")
        return _weighted(graph, op, "CONV_3D", x, graph.model.constant(w.transpose(2, 3, 4, 1, 0)), **fields)
    if op.group_channels > 1 or op.group_count == 1:
        return _weighted(graph, op, "CONV_2D", x, graph.model.constant(w.transpose(0, 2, 3, 1), quant), **fields)
    filters = graph.model.constant(w.transpose(1, 2, 3, 0), quant, 3)
    return _weighted(graph, op, "DEPTHWISE_CONV_2D", x, filters, depthMultiplier=op.group_filters, **fields)


@lowerings.register
def _dense(graph: Graph, op: ops.Dense, x: int) -> int:
    return _weighted(graph, op, "FULLY_CONNECTED", x, graph.constant("w"))


def _weighted(graph: Graph, op: Weighted, name: str, x: int, w: int, **fields: int) -> int:
    fused = op.activation in CLAMPS
    if op.quantised and not fused:
        raise Unsupported(f"LiteRT fuses no {op.activation} into a quantised product")
    fields["fusedActivationFunction"] = _ACTIVATIONS[op.activation if fused else "none"]
    y = graph.add(name, x, w, _bias(graph, op), options=name.title().replace("_", ""), shape=(), **fields)
    return y if fused else _activated(graph, op.activation, y)


def _bias(graph: Graph, op: Weighted) -> int:
    """Some kernels need one, so a case without is given zeros."""
    tensor = op.model_copy(update={"bias": True}).inputs()[2]
    return graph.model.constant(graph.values.get("bias", np.zeros(op.filters, tensor.dtype)), tensor.quant)


@lowerings.register
def _deconv(graph: Graph, op: ops.Deconv, x: int) -> int:
    """It has only `same` and `valid`, so all of y is computed, and then cut."""
    if op.groups > 1 or op.dilation != (1, 1) or op.quantised:
        raise Unsupported("LiteRT is given a deconv only in float32, with no groups or dilation")
    top, left, bottom, right = op.pad
    whole = op.batch, op.out_size[0] + top + bottom, op.out_size[1] + left + right, op.out_channels
    w = graph.model.constant(graph.values["w"].transpose(1, 2, 3, 0))
    fields = {"padding": _VALID, "strideH": op.stride[0], "strideW": op.stride[1]}
    operands = graph.integers(*whole), w, x, _bias(graph, op)
    y = graph.add("TRANSPOSE_CONV", *operands, options="TransposeConv", shape=whole, **fields)
    size = graph.integers(*graph.tensors["y"].device_shape)
    y = graph.add("SLICE", y, graph.integers(0, top, left, 0), size) if any(op.pad) else y
    return _activated(graph, op.activation, y)


@lowerings.register
def _pool(graph: Graph, op: ops.Pool, x: int) -> int:
    if op.dilation != (1, 1):
        raise Unsupported("LiteRT has no dilated pooling")
    if op.mode == "avg" and any(axis.padded for axis in op.axes()):
        if op.count_pad and any(axis.overhang > axis.after for axis in op.axes()):
            raise Unsupported("LiteRT cannot count padding and leave out an overhang in one average")
        if not op.count_pad and not _pads_as_same(op):
            raise Unsupported("LiteRT leaves padding out of an average only where it is `same`")
    x, fields = _window(graph, op, x)
    fields |= {"filterHeight": op.kernel[0], "filterWidth": op.kernel[1]}
    return graph.add("MAX_POOL_2D" if op.mode == "max" else "AVERAGE_POOL_2D", x, options="Pool2D", shape=(), **fields)


def _window(graph: Graph, op: WindowOp, x: int) -> tuple[int, dict[str, int]]:
    """LiteRT's windows know only SAME and VALID, so any other padding is an operator of its own."""
    axes = op.axes()
    fields = {f"stride{letter}": each for letter, each in zip("WHD", op.stride[::-1], strict=False)} | {
        "padding": _VALID
    }
    if not any(axis.padded for axis in axes):
        return x, fields
    if _pads_as_same(op) and not (isinstance(op, ops.Pool) and op.mode == "avg" and op.count_pad):
        return x, fields | {"padding": _SAME}
    pads = [(axis.before, max(axis.overhang, 0)) for axis in axes]
    padded = graph.like(
        "x", (op.batch, *(size + sum(x) for size, x in zip(op.in_size, pads, strict=True)), op.channels)
    )
    inputs = [x, graph.integers((0, 0), *pads, (0, 0))]
    if isinstance(op, ops.Pool) and op.mode == "max":
        lowest = op.dtype.limits[0] if op.quantised else -np.inf
        inputs.append(graph.model.constant(np.array([lowest], op.dtype), graph.tensors["x"].quant))
    return graph.model.operator("PAD" if len(inputs) == 2 else "PADV2", inputs, padded), fields


def _pads_as_same(op: WindowOp) -> bool:
    """Says whether LiteRT's SAME padding gives exactly these windows."""
    for axis in op.axes():
        total = max(0, (axis.out - 1) * axis.stride + axis.extent - axis.size)
        if axis.out != -(-axis.size // axis.stride) or axis.before != total // 2:
            return False
    return True


@lowerings.register
def _matmul(graph: Graph, op: ops.Matmul, a: int, b: int, c: int = _ABSENT) -> int:
    if op.quantised and (op.dtype == UINT8 or op.alpha != 1 or op.beta):
        raise Unsupported("LiteRT multiplies quantised matrices only in int8, without alpha or beta")
    y = graph.add("BATCH_MATMUL", a, b, options="BatchMatMul", adjX=op.transpose_a, adjY=op.transpose_b)
    y = y if op.alpha == 1 else graph.binary("Mul", y, graph.number(op.alpha))
    return graph.binary("Add", y, graph.binary("Mul", c, graph.number(op.beta))) if op.beta else y


@lowerings.register
def _softmax(graph: Graph, op: ops.Softmax, x: int) -> int:
    require_fixed_y_quant("LiteRT", op, "softmax")
    if op.logit_scale > 0:
        return graph.add("SOFTMAX", x, options="Softmax", beta=op.logit_scale)
    if op.quantised:
        raise Unsupported("LiteRT needs a quantised softmax to have a positive logit_scale")
    return graph.add("SOFTMAX", graph.binary("Mul", x, graph.number(op.logit_scale)), options="Softmax", beta=1.0)


@lowerings.register
def _elementwise(graph: Graph, op: ops.Elementwise, x: int, x2: int = _ABSENT) -> int:
    if op.quantised and op.fn not in _QUANTISED_FUNCTIONS:
        raise Unsupported(f"LiteRT has no quantised {op.fn}")
    if op.fn in GATES:
        return graph.binary("Mul", _activated(graph, GATES[op.fn], x), x2)
    if op.binary:
        return graph.binary(op.fn.capitalize(), x, x2)
    if op.fn == "clip":
        return _clipped(graph, x, *op.bounds)
    if op.fn == "scale_shift":
        scale, bias = map(graph.constant, ("scale", "bias"))
        return graph.binary("Add", graph.binary("Mul", x, scale), bias)
    return _activated(graph, op.fn, x)


def _activated(graph: Graph, fn: str, x: int) -> int:
    slope = graph.op.parameters().get("slope", 0.0)
    match fn:
        case "none":
            return x
        case "sigmoid":
            require_fixed_y_quant("LiteRT", graph.op, fn)
            return graph.add("LOGISTIC", x)
        case "tanh":
            require_fixed_y_quant("LiteRT", graph.op, fn)
        case "gelu" | "gelu_tanh":
            return graph.add("GELU", x, options="Gelu", approximate=fn == "gelu_tanh")
        case "silu":
            return graph.binary("Mul", x, graph.add("LOGISTIC", x))
        case "leaky_relu":
            return graph.add("LEAKY_RELU", x, options="LeakyRelu", alpha=slope)
        case "hard_sigmoid":
            line = graph.binary("Add", graph.binary("Mul", x, graph.number(slope)), graph.number(0.5))
            return _clipped(graph, line, 0, 1)
    return graph.add(fn.upper(), x)


def _clipped(graph: Graph, x: int, low: float, high: float) -> int:
    return graph.add("MINIMUM", graph.add("MAXIMUM", x, graph.number(low)), graph.number(high))


@lowerings.register
def _resize(graph: Graph, op: ops.Resize, x: int) -> int:
    for axis in op.samplings() if op.interpolation == "nearest" else ():
        before, after, weight = axis.neighbours()
        if op.coords == "asymmetric" and (axis.nearest() != before).any():
            raise Unsupported("LiteRT takes the pixel before an asymmetric position, where ONNX takes the nearest")
        if op.coords != "asymmetric" and (after != before)[weight == 0.5].any():
            raise Unsupported("LiteRT rounds a tie between two pixels up, where ONNX rounds it down")
    name = "RESIZE_BILINEAR" if op.interpolation == "bilinear" else "RESIZE_NEAREST_NEIGHBOR"
    fields = {"alignCorners": op.coords == "align_corners", "halfPixelCenters": op.coords == "half_pixel"}
    size = graph.integers(op.out_height, op.out_width)
    return graph.add(name, x, size, options=name.title().replace("_", ""), shape=(), **fields)


@lowerings.register
def _norm(graph: Graph, op: ops.Norm, x: int) -> int:
    if op.on_images:
        raise Unsupported("LiteRT has no operator for this norm")
    column, binary = (op.batch, 1), graph.binary

    def mean(values: int) -> int:
        return graph.add("MEAN", values, graph.integers(1), options="Reducer", shape=column, keepDims=True)

    x = binary("Sub", x, mean(x)) if op.form == "layer" else x
    variance = binary("Add", mean(binary("Mul", x, x)), graph.number(op.epsilon), column)
    y = binary("Mul", x, graph.add("RSQRT", variance, shape=column))
    y = binary("Mul", y, graph.constant("scale"))
    return binary("Add", y, graph.constant("bias")) if op.form == "layer" else y


@lowerings.register
def _lstm(graph: Graph, op: ops.Lstm, y: int) -> int:
    fields = {"fusedActivationFunction": _ACTIVATIONS["tanh"], "timeMajor": True}
    for layer in range(op.layers):
        w, r, bias = (list(map(graph.model.constant, each)) for each in lstm_gates(graph.values, layer, "ifco"))
        states = [graph.model.tensor((op.batch, op.hidden_size), op.dtype, isVariable=True) for _ in range(2)]
        # What is absent: peepholes, a projection and layer normalisation.
        inputs = [y, *w, *r, *[_ABSENT] * 3, *bias, *[_ABSENT] * 2, *states, *[_ABSENT] * 4]
        y = graph.add("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, options="UnidirectionalSequenceLSTM", shape=(), **fields)
    return y


@lowerings.register
def _reshape(graph: Graph, op: ops.Reshape, x: int) -> int:
    return graph.add("RESHAPE", x, graph.integers(*op.output().shape))


@lowerings.register
def _transpose(graph: Graph, op: ops.Transpose, x: int) -> int:
    return graph.add("TRANSPOSE", x, graph.integers(*op.order))


@lowerings.register
def _concat(graph: Graph, op: ops.Concat, *parts: int) -> int:
    return graph.add("CONCATENATION", *parts, options="Concatenation", axis=op.axis)


@lowerings.register
def _slice(graph: Graph, op: ops.Slice, x: int) -> int:
    bounds = zip(*((each.start, each.stop, each.step) for each in op.index), strict=True)
    return graph.add("STRIDED_SLICE", x, *(graph.integers(*each) for each in bounds), options="StridedSlice")


@lowerings.register
def _pad(graph: Graph, op: ops.Pad, x: int) -> int:
    if op.pad_mode == "edge":
        raise Unsupported("LiteRT has no padding that repeats the edge")
    if op.pad_mode == "reflect":
        return graph.add("MIRROR_PAD", x, graph.integers(*op.margins), options="MirrorPad", mode=0)
    return graph.add("PAD", x, graph.integers(*op.margins))


@lowerings.register
def _gather(graph: Graph, op: ops.Gather, x: int, indices: int) -> int:
    """LiteRT's takes no negative index."""
    within = graph.model.tensor((op.lookups,), "int32")
    graph.model.operator("FLOOR_MOD", [indices, graph.integers(op.shape[op.axis])], within)
    return graph.add("GATHER", x, within, options="Gather", axis=op.axis)


@lowerings.register
def _reduce(graph: Graph, op: ops.Reduce, x: int) -> int:
    name = "REDUCE_MAX" if op.fn == "max" else op.fn.upper()
    return graph.add(name, x, graph.integers(*op.row_axes), options="Reducer", keepDims=True)


@lowerings.register
def _cast(graph: Graph, op: ops.Cast, x: int) -> int:
    if op.dtype.is_float == op.dtype_of("y").is_float:
        raise Unsupported("LiteRT is given only casts that quantise or dequantise")
    return graph.add("DEQUANTIZE" if op.quantised else "QUANTIZE", x)


@lowerings.register
def _cumsum(graph: Graph, op: ops.Cumsum, x: int) -> int:
    return graph.add("CUMSUM", x, graph.integers(*op.row_axes), options="Cumsum")


@lowerings.register
def _topk(graph: Graph, op: ops.TopK, x: int) -> dict[str, int]:
    indices = graph.like("indices")
    return {"y": graph.add("TOPK_V2", x, graph.integers(op.k), more=[indices]), "indices": indices}

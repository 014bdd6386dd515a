"""Each op in the library's functions. What they would compute differently is refused here."""

import math
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np

from nnbench.backends.libraries.armcl.graph import ABSENT, AclGraph, Argument, axes
from nnbench.backends.libraries.base import Lowerings, lstm_gates
from nnbench.problems.ops import Conv, Dense, Depthwise, Elementwise, Lstm, Matmul, Op, Pool, Reshape, Resize, Softmax
from nnbench.problems.ops.activations import CLAMPS, SLOPES
from nnbench.problems.ops.weighted import Weighted
from nnbench.problems.ops.window import WindowOp
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import FLOAT16
from nnbench.tensors.quant import Quant
from nnbench.tensors.tensor import Array, Arrays, Tensor

METHODS = ("direct", "gemm", "winograd", "fft")

_ACTIVATIONS = {
    "none": ("IDENTITY", 0.0, 0.0),
    "relu": ("RELU", 0.0, 0.0),
    "relu6": ("LU_BOUNDED_RELU", 6.0, 0.0),
    "sigmoid": ("LOGISTIC", 0.0, 0.0),
    "tanh": ("TANH", 1.0, 1.0),
    "silu": ("SWISH", 1.0, 0.0),
    "hard_swish": ("HARD_SWISH", 0.0, 0.0),
    "gelu": ("GELU", 0.0, 0.0),
    "sqrt": ("SQRT", 0.0, 0.0),
}
_TO_NCHW, _TO_NHWC = (1, 2, 0), (2, 0, 1)
_SOFTMAX_SCALE = 1 / 256
_GATES = 4

lowerings = Lowerings[None]("the backend has no {op}")


def graph_of(op: Op, method: str = "") -> AclGraph:
    if method and not (isinstance(op, Conv) and method in METHODS):
        raise Unsupported(f"the library has no {method} method for {op.name}")
    _require_arithmetic(op)
    lowerings.find(op)(graph := AclGraph(method), op)
    return graph


def _require_arithmetic(op: Op) -> None:
    if reason := op.unsupported_reason():
        raise Unsupported(reason)
    if op.dtype.is_float and any(each.dtype != op.dtype for each in op.all_tensors()):
        raise Unsupported(f"the library takes no tensor of another type in a {op.dtype} {op.name}")
    if op.dtype != op.output().dtype:
        raise Unsupported(f"the library gives a {op.dtype} {op.name} no output of {op.output().dtype}")
    if op.dtype == FLOAT16 and not (op.only_selects() or op.sum_type.is_narrow_float):
        raise Unsupported("the library computes float16 tensors in float16; allow that with math=float16")


def _fast_math(op: Op) -> bool:
    """It lets float32 be multiplied in bfloat16, and float16 go through Winograd's transform."""
    return op.dtype.is_float and (op.math == "bfloat16" or op.dtype == FLOAT16)


def _own(graph: AclGraph, op: Op) -> list[int]:
    return [graph.own(each) for each in op.all_tensors()]


def _window(op: WindowOp, ceil: bool = False) -> list[Argument]:
    return [*op.stride, *op.pad, ceil]


def _activation(name: str, slope: float | None) -> tuple[str, float, float]:
    if name == "leaky_relu":
        return "LEAKY_RELU", float(SLOPES[name] if slope is None else slope), 0.0
    if name not in _ACTIVATIONS:
        raise Unsupported(f"the library has no {name}")
    return _ACTIVATIONS[name]


def _fused(op: Weighted) -> tuple[str, float, float]:
    if op.quantised and op.activation not in CLAMPS:
        raise Unsupported(f"the library would round the sums to {op.dtype} before {op.activation}")
    return _activation(op.activation, op.slope)


def _weighted(graph: AclGraph, op: Weighted) -> list[int]:
    x, w, *bias = op.inputs()
    per_channel = op.per_channel and (len(set(op.quant("w").scales)) > 1 or w.dtype != x.dtype)
    if w.quant:
        scales = w.quant.scales
        w = replace(w, quant=replace(w.quant, scales=(scales * op.filters)[: op.filters if per_channel else 1]))
    if isinstance(op, Depthwise):  # its filters are the channels of one image
        image = replace(w, shape=(1, op.filters, *op.kernel))
        weights = graph.derived(image, lambda inputs: inputs["w"].reshape(image.shape), per_channel)
    else:
        weights = graph.own(w, per_channel)
    return [graph.own(x), weights, graph.own(bias[0]) if bias else ABSENT, graph.own(op.output())]


@lowerings.register
def _depthwise(graph: AclGraph, op: Depthwise) -> None:
    graph.call("depthwise", *_weighted(graph, op), *_window(op), *op.dilation, *_fused(op), op.multiplier)


@lowerings.register
def _dense(graph: AclGraph, op: Dense) -> None:
    graph.call("dense", *_weighted(graph, op), *_fused(op), _fast_math(op))


@lowerings.register
def _conv(graph: AclGraph, op: Conv) -> None:
    if (method := graph.method) not in ("", "gemm") and (op.groups > 1 or op.dilation != (1, 1)):
        raise Unsupported(f"the library's {method} method has no groups and no dilation")
    operands = _weighted(graph, op)
    graph.call("conv", *operands, *_window(op), *op.dilation, *_fused(op), op.groups, _fast_math(op), method)


@lowerings.register
def _matmul(graph: AclGraph, op: Matmul) -> None:
    if op.matrices > 1 or op.transpose_a or op.transpose_b:
        if op.alpha != 1 or op.beta:
            raise Unsupported("the library has no alpha or beta for batches and transposed operands")
        graph.call("matmul", *_own(graph, op), op.transpose_a, op.transpose_b, _fast_math(op))
    elif op.quantised:
        _gemm_lowp(graph, op)
    else:
        a, b, *c, y = _own(graph, op)
        graph.call("gemm", a, b, *(c or [ABSENT]), y, float(op.alpha), float(op.beta), _fast_math(op))


def _gemm_lowp(graph: AclGraph, op: Matmul) -> None:
    """Unlike every other function, it adds its operands' zero points."""
    if op.beta or op.alpha <= 0:
        raise Unsupported("the library's 8-bit product has no beta, and only a positive alpha")
    quants = [(each, op.quant(each.name)) for each in op.inputs()]
    a, b = (graph.own(replace(each, quant=Quant(quant.scales, -quant.zero_point))) for each, quant in quants)
    fraction, exponent = math.frexp(op.alpha * op.scale("a") * op.scale("b") / op.scale("y"))
    if abs(exponent) > 31:
        raise Unsupported("the library's fixed-point multiplier cannot hold the ratio of these scales")
    multiplier = min(round(fraction * 2**31), 2**31 - 1)
    graph.call("gemm_lowp", a, b, ABSENT, graph.own(op.output()), multiplier, -exponent, *op.dtype.limits)


@lowerings.register
def _pool(graph: AclGraph, op: Pool) -> None:
    if op.dilation != (1, 1):
        raise Unsupported("the library's pool has no dilation")
    # The library would keep a last window that starts in the padding, so it rounds up only where that adds one.
    ceil = op.out_size != op.model_copy(update={"ceil": False}).out_size
    exclude_padding = op.mode == "max" or not op.count_pad
    graph.call("pool", *_own(graph, op), op.mode == "avg", *op.kernel, *_window(op, ceil), exclude_padding)


@lowerings.register
def _softmax(graph: AclGraph, op: Softmax) -> None:
    """The library's softmax runs along the fastest axis."""
    if op.quantised and op.quant("y") != Quant((_SOFTMAX_SCALE,), low := op.dtype.limits[0]):
        raise Unsupported(f"the library's {op.dtype} softmax has only y_scale={_SOFTMAX_SCALE} and y_zero_point={low}")
    if op.logit_scale <= 0:
        raise Unsupported("the library's softmax is for a positive logit_scale")
    x, y = op.all_tensors()
    if op.channels_last or op.height * op.width == 1:
        rows = [graph.own(replace(each, channels_last=True)) for each in (x, y)]
        graph.call("softmax", *rows, float(op.logit_scale))
        return
    before, after = (graph.temporary(each, op.batch, op.height, op.width, op.channels) for each in (x, y))
    graph.call("permute", graph.own(x), before, *_TO_NHWC)
    graph.call("softmax", before, after, float(op.logit_scale))
    graph.call("permute", after, graph.own(y), *_TO_NCHW)


@lowerings.register
def _resize(graph: AclGraph, op: Resize) -> None:
    if op.interpolation == "nearest":
        for each in op.samplings():
            if _nearest(each.size, each.out, op.coords) != each.nearest().tolist():
                raise Unsupported("the library's nearest resize rounds another way, and would pick other pixels")
    flags = op.interpolation == "bilinear", op.coords == "half_pixel", op.coords == "align_corners"
    graph.call("scale", *_own(graph, op), *flags)


def _nearest(size: int, out: int, coords: str) -> list[int]:
    """Returns the pixels that the library picks."""
    half = Fraction(1, 2)
    if coords == "align_corners":
        return [math.floor(Fraction(index * (size - 1), max(out - 1, 1)) + half) for index in range(out)]
    return [math.floor((index + half * (coords == "half_pixel")) * size / out) for index in range(out)]


@lowerings.register
def _reshape(graph: AclGraph, op: Reshape) -> None:
    """The library keeps the order in memory, so NHWC goes by way of NCHW where the two differ."""
    x, y = op.all_tensors()
    source, target = graph.own(x), graph.own(y)
    if op.channels == op.out_channels:
        graph.call("reshape", source, target)
        return
    before = graph.temporary(x) if _interleaved(x) else source
    after = graph.temporary(y) if _interleaved(y) else target
    if before != source:
        graph.call("permute", source, before, *_TO_NCHW)
    graph.call("reshape", before, after)
    if after != target:
        graph.call("permute", after, target, *_TO_NHWC)


def _interleaved(image: Tensor) -> bool:
    _, channels, height, width = image.shape
    return image.channels_last and channels > 1 and height * width > 1


@lowerings.register
def _elementwise(graph: AclGraph, op: Elementwise) -> None:
    if op.fn in ("add", "sub", "mul"):
        graph.call("binary", *_own(graph, op), op.fn)
    elif op.fn == "clip":
        graph.call("activation", *_own(graph, op), "LU_BOUNDED_RELU", *map(float, reversed(op.bounds)))
    else:
        graph.call("activation", *_own(graph, op), *_activation(op.fn, op.slope))


@lowerings.register
def _lstm(graph: AclGraph, op: Lstm) -> None:
    """The library's function is one step of one layer, so a run calls each many times."""
    x, y, state = op.inputs()[0], op.output(), (op.batch, op.hidden_size)
    sequence, result = graph.own(x), graph.own(y)
    zeros = graph.derived(Tensor("zeros", state, op.dtype, constant=True), lambda _: np.zeros(state, op.dtype.numpy))
    first = fed = graph.temporary(x, op.batch, op.input_size)
    step = []
    for layer in range(op.layers):
        hidden, cell, next_hidden, next_cell, output = (graph.temporary(y, *state) for _ in range(5))
        scratch = graph.temporary(y, op.batch, _GATES * op.hidden_size)
        graph.call("copy", zeros, hidden)
        graph.call("copy", zeros, cell)
        weights = _gate_weights(graph, op, layer)
        step += [
            graph.define("lstm", fed, *weights, hidden, cell, scratch, next_hidden, next_cell, output),
            graph.define("copy", next_hidden, hidden),
            graph.define("copy", next_cell, cell),
        ]
        fed = output
    outputs = [graph.temporary(y, *state) for _ in range(op.steps)] if op.steps > 1 else [result]
    for time, output in enumerate(outputs):
        if op.steps > 1:
            graph.call("slice", sequence, first, *axes(time, 0, 0), *axes(time + 1, op.batch, op.input_size))
        else:
            graph.call("copy", sequence, first)
        graph.schedule += step
        graph.call("copy", fed, output)
    if op.steps > 1:
        graph.call("stack", result, op.steps, *outputs)


def _gate_weights(graph: AclGraph, op: Lstm, layer: int) -> list[int]:
    """The library has a tensor for each gate."""

    def values(kind: int, gate: int, inputs: Arrays) -> Array:
        return lstm_gates(inputs, layer, "iofc")[kind][gate]

    return [
        graph.derived(replace(whole, shape=(op.hidden_size, *whole.shape[1:])), partial(values, kind, gate))
        for kind, whole in enumerate(op.inputs()[1 + 3 * layer : 4 + 3 * layer])
        for gate in range(_GATES)
    ]

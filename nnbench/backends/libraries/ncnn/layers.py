"""One case in ncnn's layers. A network takes one image at a time, so a batch is a loop over it."""

import itertools
import math
from typing import Any

import numpy as np

from nnbench.backends.libraries.base import Lowerings, lstm_gates
from nnbench.backends.libraries.ncnn.network import Network
from nnbench.problems import ops
from nnbench.problems.ops import Op
from nnbench.problems.ops.elementwise import GATES
from nnbench.problems.ops.shaped import ShapedOp
from nnbench.problems.ops.weighted import Weighted
from nnbench.support.errors import Unsupported
from nnbench.tensors.tensor import Arrays, Tensor

_BINARY = {"add": 0, "sub": 1, "mul": 2, "div": 3}
_PAD_MODES = {"zeros": 0, "edge": 1, "reflect": 2}
_REDUCTIONS = {"sum": 0, "mean": 3, "max": 4}
_MOST_AXES = 4

lowerings = Lowerings[str]("ncnn has no such {op}")


def shape_of(op: Op, tensor: Tensor) -> tuple[int, ...]:
    """Returns the shape in which ncnn is given a tensor, with the turns of the loop first."""
    shape = tensor.shape
    if isinstance(op, ShapedOp) and not isinstance(op, ops.Gather):
        return (1, *shape[_unit_axes(op) :])
    if isinstance(op, ops.Softmax | ops.Elementwise) and op.output().shape[2:] == (1, 1):
        return (1, *shape[:2])  # rows, as in a transformer
    if isinstance(op, ops.Lstm):
        return (shape[1], shape[0], shape[2])
    if isinstance(op, ops.Reshape) and tensor.output:
        return (shape[0], math.prod(shape[1:]))
    return (1, *shape) if len(shape) < 3 or isinstance(op, ops.Matmul) else shape


def _unit_axes(op: ShapedOp) -> int:
    """Counts the leading axes of length 1 that the op leaves alone. Without them, ncnn can pack the channels."""
    order = op.order if isinstance(op, ops.Transpose) else range(len(op.shape))
    shapes = [each.shape for each in op.all_tensors()]
    idle = (order[axis] == axis and {each[axis] for each in shapes} == {1} for axis in range(len(op.shape) - 1))
    count = sum(1 for _ in itertools.takewhile(bool, idle))
    count = min(count, *op.row_axes) if isinstance(op, ops.Reduce | ops.Cumsum) else count
    if len(op.shape) - count > _MOST_AXES:
        raise Unsupported(f"ncnn's tensors have at most {_MOST_AXES} axes")
    return count


def fed(op: Op) -> list[Tensor]:
    """ncnn's only lookup holds its table as weights."""
    return [each for each in op.inputs()[isinstance(op, ops.Gather) :] if not each.constant]


class CaseNetwork(Network):
    """A lowering takes the names of the operands' blobs, and returns the name of the output's."""

    def __init__(self, op: Op, inputs: Arrays) -> None:
        super().__init__()
        self._op, self._values = op, inputs
        self.output = lowerings.find(op)(self, op, *(self.layer("Input", name=each.name) for each in fed(op)))

    @lowerings.register
    def _matmul(self, op: ops.Matmul, a: str, b: str, c: str = "") -> str:
        a = self.layer("Permute", [a], {0: 1}) if op.transpose_a else a
        y = self._scaled(self.layer("MatMul", [a, b], {0: op.transpose_b}), op.alpha)
        return self._function("add", y, self._scaled(c, op.beta)) if op.beta else y

    @lowerings.register
    def _softmax(self, op: ops.Softmax, x: str) -> str:
        axis = len(shape_of(op, op.output())) == 3
        return self.layer("Softmax", [self._scaled(x, op.logit_scale)], {0: axis, 1: 1})

    @lowerings.register
    def _rope(self, op: ops.Rope, *operands: str) -> str:
        return self.layer("RotaryEmbed", operands, {0: op.interleaved})

    def _scaled(self, x: str, factor: float) -> str:
        return x if factor == 1 else self.layer("BinaryOp", [x], {0: _BINARY["mul"], 1: 1, 2: float(factor)})

    def _function(self, fn: str, *operands: str) -> str:
        if fn in _BINARY:
            return self.layer("BinaryOp", operands, {0: _BINARY[fn]})
        slope = float(self._op.parameters().get("slope") or 0)
        forms: dict[str, tuple[str, dict[int, Any]]] = {
            "relu": ("ReLU", {}),
            "relu6": ("Clip", {0: 0.0, 1: 6.0}),
            "leaky_relu": ("ReLU", {0: slope}),
            "sigmoid": ("Sigmoid", {}),
            "hard_sigmoid": ("HardSigmoid", {0: slope, 1: 0.5}),
            "tanh": ("TanH", {}),
            "silu": ("Swish", {}),
            "hard_swish": ("HardSwish", {0: 1 / 6, 1: 0.5}),
            "gelu": ("GELU", {}),
            "gelu_tanh": ("GELU", {0: 1}),
            "sqrt": ("UnaryOp", {0: 5}),
            "exp": ("UnaryOp", {0: 7}),
        }
        return self.layer(forms[fn][0], operands, forms[fn][1])

    def _weighted(self, op: Weighted, kind: str, x: str, settings: dict[int, Any], w: Any) -> str:
        fusable: dict[str, dict[int, Any]] = {
            "none": {},
            "relu": {9: 1},
            "leaky_relu": {9: 2, 10: [float(op.parameters().get("slope") or 0)]},
            "relu6": {9: 3, 10: [0.0, 6.0]},
            "sigmoid": {9: 4},
            "hard_swish": {9: 6, 10: [1 / 6, 0.5]},
        }
        self.store(w, tagged=True)
        self.store(*[self._values["bias"]] if op.bias else [])
        y = self.layer(kind, [x], settings | fusable.get(op.activation, {}))
        return y if op.activation in fusable else self._function(op.activation, y)

    @lowerings.register_with("depth")
    def _convolution(self, op: ops.Conv | ops.Depthwise | ops.Deconv, x: str) -> str:
        w, settings = self._values["w"], {0: op.output().shape[1], 5: op.bias, 6: self._values["w"].size}
        for at, axis in enumerate(op.axes()[::-1]):  # the columns, the rows and then any slices
            window = {1: axis.kernel, 2: axis.dilation, 3: axis.stride, 4: axis.before}
            settings |= {key + 10 * at: each for key, each in window.items()} | {15 + at: axis.after}
        kind, groups = ("Deconvolution", op.groups) if isinstance(op, ops.Deconv) else ("Convolution", op.group_count)
        if isinstance(op, ops.Deconv):
            settings |= dict(enumerate(op.output_pad[::-1], 18))
            w = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2)
        kind += "DepthWise" * (groups > 1) + "3D" * bool(op.depth)
        return self._weighted(op, kind, x, settings | {7: groups}, w)

    @lowerings.register
    def _dense(self, op: ops.Dense, x: str) -> str:
        """It takes the layer that ncnn's converter would choose."""
        w = self._values["w"]
        if op.batch == 1:
            return self._weighted(op, "InnerProduct", x, {0: op.out_channels, 1: op.bias, 2: w.size}, w)
        self.store(w, *[self._values["bias"]] if op.bias else [], tagged=True)
        y = self.layer("Gemm", [x], {3: 1, 5: 1, 6: 1, 8: op.out_channels, 9: op.channels, 10: 4 if op.bias else -1})
        return y if op.activation == "none" else self._function(op.activation, y)

    @lowerings.register_with("depth")
    def _pool(self, op: ops.Pool, x: str) -> str:
        kind, average = "Pooling3D" if op.depth else "Pooling", op.mode == "avg"
        if op.kernel == op.in_size and not any(op.pad):
            return self.layer(kind, [x], {0: average, 4: 1})
        counted = average and op.count_pad and any(op.pad)
        if max(op.dilation) > 1 or (counted and any(axis.overhang > axis.after for axis in op.axes())):
            raise Unsupported("ncnn's pool has no dilation, and counts all of its padding or none")
        settings: dict[int, Any] = {0: average, 5: 1, 6: counted}
        for at, axis in enumerate(op.axes()[::-1]):
            window = {1: axis.kernel, 2: axis.stride, 3: axis.before}
            settings |= {key + 10 * at: each for key, each in window.items()} | {
                14 + at: max(axis.after, axis.overhang)
            }
        return self.layer(kind, [x], settings)

    @lowerings.register
    def _elementwise(self, op: ops.Elementwise, x: str, *others: str) -> str:
        if op.fn == "clip":
            return self.layer("Clip", [x], dict(enumerate(np.clip(op.bounds, -3.4e38, 3.4e38).tolist())))
        if op.fn in GATES:
            return self._function("mul", self._function(GATES[op.fn], x), *others)
        if op.fn != "scale_shift":
            return self._function(op.fn, x, *others)
        if len(shape_of(op, op.output())) == 3:
            return self._function("add", self._function("mul", x, self._constant("scale")), self._constant("bias"))
        self.store(self._values["scale"], self._values["bias"])
        return self.layer("Scale", [x], {0: op.channels, 1: 1})

    def _constant(self, values: Any) -> str:
        self.store(array := np.atleast_2d(self._values[values] if isinstance(values, str) else values))
        return self.layer("MemoryData", [], dict(enumerate(array.shape[::-1])))

    @lowerings.register
    def _resize(self, op: ops.Resize, x: str) -> str:
        if op.interpolation != "nearest" and op.coords == "asymmetric":
            raise Unsupported("ncnn has no bilinear resize with asymmetric")
        own = op.model_copy(update={"coords": "asymmetric"})
        pairs = zip(op.samplings(), own.samplings(), strict=True)
        if op.interpolation == "nearest" and any((a.nearest() != b.neighbours()[0]).any() for a, b in pairs):
            raise Unsupported("ncnn takes the pixel before a position, where ONNX takes the nearest")
        kind, (*_, rows, columns) = 1 + (op.interpolation != "nearest"), op.output().shape
        return self.layer("Interp", [x], {0: kind, 3: rows, 4: columns, 6: op.coords == "align_corners" and kind > 1})

    @lowerings.register
    def _norm(self, op: ops.Norm, x: str) -> str:
        self.store(*(self._values[each.name] for each in op.inputs()[1:]))
        settings = [op.group_count] * (op.form == "group") + [op.channels, float(op.epsilon), 1]
        return self.layer(f"{'RMS' if op.form == 'rms' else op.form.title()}Norm", [x], dict(enumerate(settings)))

    @lowerings.register
    def _lstm(self, op: ops.Lstm, x: str) -> str:
        for layer in range(op.layers):
            w, r, bias = map(np.concatenate, lstm_gates(self._values, layer, "ifoc"))
            self.store(w, bias, r, tagged=True)
            x = self.layer("LSTM", [x], {0: op.hidden_size, 1: w.size})
        return x

    @lowerings.register_with("value_size")
    def _attention(self, op: ops.Attention, *operands: str) -> str:
        sources, masks = list(operands[:3]), list(operands[3:])
        if (seen := op.seen(0, op.queries)).start:  # the keys before every window must not be read
            keys = {9: [seen.start], 10: [seen.stop]}
            sources[1:] = (self.layer("Crop", [each], keys | {11: [-2]}) for each in sources[1:])
            masks = [self.layer("Crop", [each], keys | {11: [-1]}) for each in masks]
        if (hidden := op.hidden(slice(0, op.queries), seen)).any():
            limit = self._constant(np.where(hidden, -np.inf, 0)[None])
            masks = [self._function("add", *masks, limit) if masks else limit]
        if op.factor == 0:
            raise Unsupported("ncnn takes a logit_scale of 0 to mean the usual one")
        return self.layer("SDPA", sources + masks, {5: bool(masks), 6: float(op.factor)})

    @lowerings.register
    def _reshape(self, op: ops.Reshape, x: str) -> str:
        if op.channels_last:
            raise Unsupported("ncnn has no reshape in NHWC")
        return self.layer("Flatten", [x])

    @lowerings.register
    def _gather(self, op: ops.Gather, indices: str) -> str:
        if op.axis or len(op.shape) != 2:
            raise Unsupported("ncnn gathers only the rows of a matrix")
        self.store(self._values["x"], tagged=True)
        return self.layer("Embed", [indices], {0: op.shape[1], 1: op.shape[0], 3: math.prod(op.shape)})

    @lowerings.register
    def _transpose(self, op: ops.Transpose, x: str) -> str:
        order = tuple(op.order[_unit_axes(op) :])
        return self.layer("Permute", [x], {0: list(itertools.permutations(sorted(order))).index(order)})

    @lowerings.register
    def _concat(self, op: ops.Concat, *parts: str) -> str:
        return self.layer("Concat", parts, {0: op.axis % len(op.shape) - _unit_axes(op)})

    @lowerings.register
    def _reduce(self, op: ops.Reduce, x: str) -> str:
        axes = [axis - _unit_axes(op) for axis in op.row_axes]
        return self.layer("Reduction", [x], {0: _REDUCTIONS[op.fn], 1: 0, 3: axes, 4: 1, 5: 1})

    @lowerings.register
    def _cumsum(self, op: ops.Cumsum, x: str) -> str:
        if len(op.shape) - _unit_axes(op) > 3:
            raise Unsupported("ncnn's running sums take at most 3 axes")
        return self.layer("CumulativeSum", [x], {0: op.row_axes[0] - _unit_axes(op)})

    @lowerings.register
    def _slice(self, op: ops.Slice, x: str) -> str:
        if any(each.step != 1 for each in op.index):
            raise Unsupported("ncnn has no slice with steps")
        starts, ends = zip(*((each.start, each.stop) for each in op.index[_unit_axes(op) :]), strict=True)
        return self.layer("Crop", [x], {9: starts, 10: ends, 11: list(range(len(starts)))})

    @lowerings.register
    def _pad(self, op: ops.Pad, x: str) -> str:
        if any(map(any, op.margins[_unit_axes(op) : -3])):
            raise Unsupported("ncnn pads only the last three axes")
        before, after = zip(*[(0, 0), (0, 0), *op.margins][-3:], strict=True)
        pads = dict(zip((7, 0, 2, 8, 1, 3), before + after, strict=True))
        return self.layer("Padding", [x], pads | {4: _PAD_MODES[op.pad_mode]})

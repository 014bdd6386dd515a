"""One case as LiteRT's operators, in the forms that its converter writes."""

from dataclasses import replace

import numpy as np

from nnbench.backends.libraries.litert.flatbuffer import Model
from nnbench.backends.libraries.litert.support import pads_as_same
from nnbench.problems.ops import (
    Concat,
    Deconv,
    Dense,
    Elementwise,
    Gather,
    Lstm,
    Matmul,
    Norm,
    Op,
    Pad,
    Pool,
    Reduce,
    Reshape,
    Resize,
    Slice,
    Softmax,
    Transpose,
)
from nnbench.problems.ops.activations import CLAMPS
from nnbench.problems.ops.base import ImageOp
from nnbench.problems.ops.conv import Convolution
from nnbench.problems.ops.elementwise import GATES
from nnbench.problems.ops.shaped import ShapedOp
from nnbench.problems.ops.weighted import Weighted
from nnbench.support.errors import Unsupported
from nnbench.tensors.tensor import Arrays, Tensor

_SAME, _VALID = 0, 1
_ACTIVATIONS = {"none": 0, "relu": 1, "relu6": 3, "tanh": 4}
_ABSENT = -1
_TO_LITERT_GATES = (0, 2, 3, 1)
"""ONNX's gates are i, o, f, c; LiteRT's are i, f, c, o."""


def tensors(op: Op) -> dict[str, Tensor]:
    """As the model lays them out: LiteRT's images are NHWC, and its reshape keeps the order of memory."""
    last = isinstance(op, ImageOp) and not isinstance(op, Reshape)
    return {each.name: replace(each, channels_last=last and len(each.shape) == 4) for each in op.all_tensors()}


class Graph:
    def __init__(self, op: Op, inputs: Arrays) -> None:
        self._op, self._values, self._tensors, self._model = op, inputs, tensors(op), Model()
        self.fed = {name: self._like(name) for name in inputs if not self._tensors[name].constant}
        y = self._compute(op, *self.fed.values())
        if isinstance(op, Weighted) and (op.activation not in CLAMPS or isinstance(op, Deconv)):
            y = self._activated(op.activation, y)
        self.outputs = op.by_output(y)

    def serialise(self) -> bytes:
        return self._model.serialise(list(self.fed.values()), list(self.outputs.values()))

    def _like(self, name: str, shape: tuple[int, ...] = ()) -> int:
        tensor = self._tensors[name]
        return self._model.tensor(shape or tensor.device_shape, tensor.dtype, tensor.quant)

    def _add(self, name: str, *inputs: int, options: str = "", shape: tuple[int, ...] = (), **fields: object) -> int:
        return self._model.operator(name, inputs, self._like("y", shape), options, **fields)

    def _binary(self, name: str, left: int, right: int, shape: tuple[int, ...] = ()) -> int:
        return self._add(name.upper(), left, right, options=name, shape=shape)

    def _number(self, value: float) -> int:
        return self._model.constant(np.array([value], np.float32))

    def _integers(self, *values: object) -> int:
        return self._model.constant(np.array(values, np.int32))

    def _compute(self, op: Op, x: int, *others: int) -> int:
        add = self._add
        match op:
            case Convolution():
                return self._convolution(op, x)
            case Dense():
                w = self._model.constant(self._values["w"], self._tensors["w"].quant)
                activation = _ACTIVATIONS[op.activation if op.activation in CLAMPS else "none"]
                return add(
                    "FULLY_CONNECTED",
                    x,
                    w,
                    self._bias(op),
                    options="FullyConnected",
                    fusedActivationFunction=activation,
                )
            case Pool():
                x, window = self._window(op, x)
                name = "MAX_POOL_2D" if op.mode == "max" else "AVERAGE_POOL_2D"
                return add(
                    name, x, options="Pool2D", shape=(), filterHeight=op.kernel[0], filterWidth=op.kernel[1], **window
                )
            case Matmul():
                y = add("BATCH_MATMUL", x, others[0], options="BatchMatMul", adjX=op.transpose_a, adjY=op.transpose_b)
                y = y if op.alpha == 1 else self._binary("Mul", y, self._number(op.alpha))
                return self._binary("Add", y, self._binary("Mul", others[1], self._number(op.beta))) if op.beta else y
            case Softmax() if op.logit_scale > 0:
                return add("SOFTMAX", x, options="Softmax", beta=op.logit_scale)
            case Softmax():
                return add("SOFTMAX", self._binary("Mul", x, self._number(op.logit_scale)), options="Softmax", beta=1.0)
            case Elementwise():
                return self._elementwise(op, x, *others)
            case Deconv():
                return self._deconv(op, x)
            case ShapedOp():
                return self._shaped(op, x, *others)
            case Reshape():
                return add("RESHAPE", x, self._integers(*op.output().shape))
            case Resize():
                bilinear = op.interpolation == "bilinear"
                return add(
                    "RESIZE_BILINEAR" if bilinear else "RESIZE_NEAREST_NEIGHBOR",
                    *(x, self._integers(op.out_height, op.out_width)),
                    options="ResizeBilinear" if bilinear else "ResizeNearestNeighbor",
                    alignCorners=op.coords == "align_corners",
                    halfPixelCenters=op.coords == "half_pixel",
                )
            case Norm():
                return self._norm(op, x)
            case Lstm():
                return self._lstm(op, x)
        raise Unsupported(f"nnbench has no LiteRT form of {op.name}")

    def _elementwise(self, op: Elementwise, x: int, *others: int) -> int:
        if op.fn in GATES:
            return self._binary("Mul", self._activated(GATES[op.fn], x), others[0])
        if op.binary:
            return self._binary(op.fn.capitalize(), x, others[0])
        if op.fn == "clip":
            return self._clipped(x, *op.bounds)
        if op.fn == "scale_shift":
            scale, bias = (self._model.constant(self._values[name]) for name in ("scale", "bias"))
            return self._binary("Add", self._binary("Mul", x, scale), bias)
        return self._activated(op.fn, x)

    def _activated(self, fn: str, x: int) -> int:
        slope = self._op.parameters().get("slope", 0.0)
        match fn:
            case "none":
                return x
            case "gelu" | "gelu_tanh":
                return self._add("GELU", x, options="Gelu", approximate=fn == "gelu_tanh")
            case "silu":
                return self._binary("Mul", x, self._add("LOGISTIC", x))
            case "leaky_relu":
                return self._add("LEAKY_RELU", x, options="LeakyRelu", alpha=slope)
            case "hard_sigmoid":
                line = self._binary("Add", self._binary("Mul", x, self._number(slope)), self._number(0.5))
                return self._clipped(line, 0, 1)
        return self._add("LOGISTIC" if fn == "sigmoid" else fn.upper(), x)

    def _clipped(self, x: int, low: float, high: float) -> int:
        return self._add("MINIMUM", self._add("MAXIMUM", x, self._number(low)), self._number(high))

    def _deconv(self, op: Deconv, x: int) -> int:
        """It has only `same` and `valid`, so all of y is computed, and then cut."""
        top, left, bottom, right = op.pad
        whole = op.batch, op.out_size[0] + top + bottom, op.out_size[1] + left + right, op.out_channels
        if any(extra >= stride for extra, stride in zip(op.output_pad, op.stride, strict=True)):
            raise Unsupported("LiteRT needs output_pad to be less than the stride")
        w = self._model.constant(np.ascontiguousarray(self._values["w"].transpose(1, 2, 3, 0)))
        fields = {"padding": _VALID, "strideH": op.stride[0], "strideW": op.stride[1]}
        operands = self._integers(*whole), w, x, self._bias(op)
        y = self._add("TRANSPOSE_CONV", *operands, options="TransposeConv", shape=whole, **fields)
        size = self._integers(*self._tensors["y"].device_shape)
        return self._add("SLICE", y, self._integers(0, top, left, 0), size) if any(op.pad) else y

    def _shaped(self, op: ShapedOp, x: int, *others: int) -> int:
        add, integers = self._add, self._integers
        match op:
            case Transpose():
                return add("TRANSPOSE", x, integers(*op.order))
            case Concat():
                return add("CONCATENATION", x, *others, options="Concatenation", axis=op.axis)
            case Slice():
                bounds = zip(*((each.start, each.stop, each.step) for each in op.index), strict=True)
                return add("STRIDED_SLICE", x, *(integers(*each) for each in bounds), options="StridedSlice")
            case Pad(pad_mode="reflect"):
                return add("MIRROR_PAD", x, integers(*op.margins), options="MirrorPad", mode=0)
            case Pad():
                return add("PAD", x, integers(*op.margins))
            case Gather():  # it takes no negative index
                within = self._model.tensor((op.lookups,), "int32")
                self._model.operator("FLOOR_MOD", [*others, integers(op.shape[op.axis])], within)
                return add("GATHER", x, within, options="Gather", axis=op.axis)
            case Reduce():
                name = "REDUCE_MAX" if op.fn == "max" else op.fn.upper()
                return add(name, x, integers(*op.row_axes), options="Reducer", keepDims=True)
        return add("DEQUANTIZE" if op.quantised else "QUANTIZE", x)

    def _bias(self, op: Weighted) -> int:
        """Some kernels need one, so a case without is given zeros."""
        tensor = op.model_copy(update={"bias": True}).inputs()[2]
        return self._model.constant(self._values.get("bias", np.zeros(op.filters, tensor.dtype)), tensor.quant)

    def _convolution(self, op: Convolution, x: int) -> int:
        x, fields = self._window(op, x)
        fields |= {"dilationHFactor": op.dilation[0], "dilationWFactor": op.dilation[1]}
        fields["fusedActivationFunction"] = _ACTIVATIONS[op.activation if op.activation in CLAMPS else "none"]
        w, quant = self._values["w"], self._tensors["w"].quant
        if op.group_channels > 1 or op.group_count == 1:
            filters = self._model.constant(w.transpose(0, 2, 3, 1), quant)
            return self._add("CONV_2D", x, filters, self._bias(op), options="Conv2D", shape=(), **fields)
        filters, fields["depthMultiplier"] = self._model.constant(w.transpose(1, 2, 3, 0), quant, 3), op.group_filters
        return self._add("DEPTHWISE_CONV_2D", x, filters, self._bias(op), options="DepthwiseConv2D", shape=(), **fields)

    def _window(self, op: Convolution | Pool, x: int) -> tuple[int, dict[str, int]]:
        """LiteRT's windows know only SAME and VALID, so any other padding is an operator of its own."""
        rows, columns = op.axes()
        fields = {"strideH": rows.stride, "strideW": columns.stride, "padding": _VALID}
        if not (rows.padded or columns.padded):
            return x, fields
        if pads_as_same(op) and not (isinstance(op, Pool) and op.mode == "avg" and op.count_pad):
            return x, fields | {"padding": _SAME}
        pads = [(axis.before, max(axis.overhang, 0)) for axis in (rows, columns)]
        padded = self._like("x", (op.batch, op.height + sum(pads[0]), op.width + sum(pads[1]), op.channels))
        inputs = [x, self._integers((0, 0), *pads, (0, 0))]
        if isinstance(op, Pool) and op.mode == "max":
            lowest = op.dtype.limits[0] if op.quantised else -np.inf
            inputs.append(self._model.constant(np.array([lowest], op.dtype), self._tensors["x"].quant))
        return self._model.operator("PAD" if len(inputs) == 2 else "PADV2", inputs, padded), fields

    def _norm(self, op: Norm, x: int) -> int:
        column, binary = (op.batch, 1), self._binary

        def mean(values: int) -> int:
            return self._add("MEAN", values, self._integers(1), options="Reducer", shape=column, keepDims=True)

        x = binary("Sub", x, mean(x)) if op.form == "layer" else x
        variance = binary("Add", mean(binary("Mul", x, x)), self._number(op.epsilon), column)
        y = binary("Mul", x, self._add("RSQRT", variance, shape=column))
        y = binary("Mul", y, self._model.constant(self._values["scale"]))
        return binary("Add", y, self._model.constant(self._values["bias"])) if op.form == "layer" else y

    def _lstm(self, op: Lstm, y: int) -> int:
        model, size = self._model, op.hidden_size
        for layer in range(op.layers):
            summed = self._values[f"bias{layer}"].reshape(2, -1).sum(axis=0)
            w, r, bias = (
                [model.constant(values[gate * size : (gate + 1) * size]) for gate in _TO_LITERT_GATES]
                for values in (self._values[f"w{layer}"], self._values[f"r{layer}"], summed)
            )
            states = [model.tensor((op.batch, size), op.dtype, isVariable=True) for _ in range(2)]
            # What is absent: peepholes, a projection and layer normalisation.
            inputs = [y, *w, *r, *[_ABSENT] * 3, *bias, *[_ABSENT] * 2, *states, *[_ABSENT] * 4]
            y = self._add(
                "UNIDIRECTIONAL_SEQUENCE_LSTM",
                *inputs,
                options="UnidirectionalSequenceLSTM",
                fusedActivationFunction=_ACTIVATIONS["tanh"],
                timeMajor=True,
            )
        return y

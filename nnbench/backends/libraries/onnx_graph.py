"""One case as an ONNX model, for the runtimes that read ONNX. 8-bit types take the QDQ form, which they fuse."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from nnbench.problems.ops import (
    Attention,
    Cast,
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
    Rope,
    Slice,
    Softmax,
    Transpose,
)
from nnbench.problems.ops.activations import SLOPES
from nnbench.problems.ops.conv import Convolution
from nnbench.problems.ops.elementwise import GATES
from nnbench.problems.ops.shaped import ShapedOp
from nnbench.problems.ops.weighted import Weighted
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import FLOAT32, DType
from nnbench.tensors.tensor import Arrays, Tensor

_OPSET, _IR_VERSION = 20, 9
_LATER_OPSET, _LATER = 23, ("Attention", "RotaryEmbedding")


def tensors(op: Op) -> dict[str, Tensor]:
    """As the model lays them out. ONNX has only NCHW, though the axis of a softmax is free."""
    keep = isinstance(op, Softmax | Elementwise)
    return {each.name: each if keep else replace(each, channels_last=False) for each in op.all_tensors()}


def settings(op: Op) -> str:
    return "layout=NCHW" if op.output() != tensors(op)[op.output().name] else ""


def model(op: Op, inputs: Arrays, contrib: bool = False) -> onnx.ModelProto:
    """With `contrib`, it may use ONNX Runtime's own operators."""
    return _Graph(op, contrib).model(inputs)


class _Graph:
    def __init__(self, op: Op, contrib: bool) -> None:
        self._op, self._contrib = op, contrib
        # ONNX leaves it open in what type these ops sum halves, so the model says it with casts.
        folds = isinstance(op, Norm | Softmax | Resize | Pool | Reduce | Attention) and not op.only_selects()
        mixed = op.dtype.is_float and (
            op.dtype.saturates or op.dtype_of("y") != op.dtype or not op.product_type.is_float
        )
        self._widened = mixed or (folds and op.dtype.is_narrow_float and op.sum_type != op.dtype)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def model(self, inputs: Arrays) -> onnx.ModelProto:
        op, laid_out = self._op, tensors(self._op).values()
        sources, outputs = [each for each in laid_out if not each.output], [each for each in laid_out if each.output]
        self._values = inputs
        sources = [each for each in sources if not (each.constant and each.bounds)]  # integer weights are packed later
        names = {each.name: self._constant(inputs[each.name]) if each.constant else each.name for each in sources}
        real = {each.name: self._convert("DequantizeLinear", names[each.name], each) for each in sources}
        computed = op.by_output(self._compute(op, real))
        for each in outputs:
            self._rename(self._convert("QuantizeLinear", computed[each.name], each), each.name)
        fed = [_value(each) for each in sources if not each.constant]
        used = {name for node in self._nodes for name in node.input}
        constants = [each for each in self._constants if each.name in used]
        graph = helper.make_graph(self._nodes, "main", fed, [_value(each) for each in outputs], constants)
        later = any(each.op_type in _LATER for each in self._nodes)
        opsets = {"": _LATER_OPSET if later else _OPSET} | {each.domain: 1 for each in self._nodes if each.domain}
        imports = [helper.make_opsetid(*each) for each in opsets.items()]
        made = helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION + later)
        return onnx.shape_inference.infer_shapes(made, data_prop=True)

    def _node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def _rename(self, old: str, new: str) -> None:
        for names in (names for node in self._nodes for names in (node.input, node.output)):
            names[:] = [new if name == old else name for name in names]

    def _constant(self, values: Any, dtype: Any = None) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(onnx.numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def _number(self, value: float) -> str:
        return self._constant(value, self._real_type.numpy)

    @property
    def _real_type(self) -> DType:
        return FLOAT32 if self._op.quantised or self._widened else self._op.dtype

    def _integers(self, values: Iterable[int]) -> str:
        return self._constant(list(values), "int64")

    def _scaled(self, value: str, factor: float) -> str:
        return value if factor == 1 else self._node("Mul", value, self._number(factor))

    def _convert(self, kind: str, value: str, tensor: Tensor) -> str:
        if not tensor.quant:
            if tensor.bounds or (tensor.dtype == self._real_type and not isinstance(self._op, Cast)):
                return value
            return self._node("Cast", value, to=_element(tensor.dtype if tensor.output else self._real_type))
        scales = np.squeeze(tensor.quant.scales)
        zero_points = self._constant(np.full(scales.shape, tensor.quant.zero_point), tensor.dtype)
        axis = {"axis": 0} if scales.ndim else {}
        return self._node(kind, value, self._constant(scales, FLOAT32), zero_points, **axis)

    def _compute(self, op: Op, inputs: dict[str, str]) -> str | dict[str, str]:
        node, given = self._node, list(inputs.values())
        x = given[0]
        match op:
            case Convolution():
                y = node("Conv", *given, group=op.group_count, dilations=op.dilation, **_window(op))
            case Deconv():
                options = {"group": op.groups, "dilations": op.dilation, "output_padding": op.output_pad}
                y = node("ConvTranspose", *given, **options, **_window(op))
            case Dense() if op.scaled_weights:
                y = self._dynamic(op, x) if op.dynamic else self._scaled_weights(op, x, inputs["w_scales"])
                y = node("Add", y, inputs["bias"]) if op.bias else y
            case Dense():
                y = node("Gemm", *given, transB=1)
            case Pool() if op.kernel == (op.height, op.width) and not any(op.pad) and op.mode == "avg":
                y = node("GlobalAveragePool", x)
            case Pool():
                options = {"count_include_pad": int(op.count_pad)} if op.mode == "avg" else {}
                dilated = {"dilations": op.dilation} if op.dilation != (1, 1) else {}
                kind = "MaxPool" if op.mode == "max" else "AveragePool"
                y = node(kind, x, ceil_mode=int(op.ceil), **_window(op), **options, **dilated)
            case Matmul():
                flips = zip(given, (op.transpose_a, op.transpose_b), strict=False)
                a, b = (node("Transpose", each, perm=(0, 2, 1)) if flip else each for each, flip in flips)
                y = self._scaled(node("MatMul", a, b), op.alpha)
                y = node("Add", y, self._scaled(inputs["c"], op.beta)) if op.beta else y
            case Softmax():
                y = node("Softmax", self._scaled(x, op.logit_scale), axis=3 if op.channels_last else 1)
            case Elementwise():
                y = self._elementwise(op, *given)
            case Reshape():
                y = node("Reshape", x, self._constant(op.output().shape, "int64"))
            case Resize():
                sizes, mode = self._constant(op.output().shape, "int64"), op.interpolation.removeprefix("bi")
                y = node("Resize", x, "", "", sizes, mode=mode, coordinate_transformation_mode=op.coords)
            case Norm(form="instance"):
                y = node("InstanceNormalization", *given, epsilon=op.epsilon)
            case Norm(form="group"):
                y = self._groups(op, *given)
            case Norm(form="layer"):
                y = node("LayerNormalization", *given, epsilon=op.epsilon)
            case Norm():
                y = self._rms(op, x, inputs["scale"])
            case Lstm():
                y = self._lstm(op, inputs)
            case Attention():
                y = self._attention(op, *given)
            case Rope():
                y = node("RotaryEmbedding", *given, interleaved=int(op.interleaved))
            case ShapedOp():
                y = self._shaped(op, *given)
            case _:
                raise Unsupported(f"nnbench has no ONNX form of {op.name}")
        return self._function(op.activation, y) if isinstance(op, Weighted) and op.activation != "none" else y

    def _elementwise(self, op: Elementwise, x: str, *others: str) -> str:
        if op.fn == "clip":
            return self._node("Clip", x, *map(self._number, op.bounds))
        if op.fn in GATES:
            return self._node("Mul", self._function(GATES[op.fn], x), *others)
        if op.fn == "scale_shift":
            shape = self._integers([-1] if op.channels_last else [-1, 1, 1])
            scale, bias = (self._node("Reshape", each, shape) for each in others)
            return self._node("Add", self._node("Mul", x, scale), bias)
        return self._function(op.fn, x, *others)

    def _shaped(self, op: ShapedOp, x: str, *others: str) -> str:
        node, integers = self._node, self._integers
        match op:
            case Transpose():
                return node("Transpose", x, perm=op.order)
            case Concat():
                return node("Concat", x, *others, axis=op.axis)
            case Slice():
                starts, ends, steps = zip(*((each.start, each.stop, each.step) for each in op.index), strict=True)
                return node("Slice", x, *map(integers, (starts, ends, range(len(op.shape)), steps)))
            case Pad():
                return node("Pad", x, integers(op.pads), mode=op.pad_mode.replace("zeros", "constant"))
            case Gather():
                return node("Gather", x, *others, axis=op.axis)
            case Reduce():
                return node(f"Reduce{op.fn.capitalize()}", x, integers(op.row_axes))
        return x  # a cast is all in the conversions

    def _attention(self, op: Attention, q: str, k: str, v: str, *masks: str) -> str:
        """ONNX's causal mask starts at the first key, and it takes the root of the scale."""
        causal = op.causal and not op.window and op.queries == op.key_count
        if not causal and (hidden := op.hidden(slice(0, op.queries), slice(0, op.key_count))).any():
            limit = self._constant(np.where(hidden, -np.inf, 0), self._real_type.numpy)
            masks = (self._node("Add", *masks, limit) if masks else limit,)
        if op.factor <= 0:
            return self._node("Attention", self._scaled(q, op.factor), k, v, *masks, is_causal=int(causal), scale=1.0)
        return self._node("Attention", q, k, v, *masks, is_causal=int(causal), scale=op.factor)

    def _groups(self, op: Norm, x: str, scale: str, bias: str) -> str:
        """As exporters write it."""
        node, count = self._node, op.group_count
        plain = (self._constant(np.full(count, each), self._real_type.numpy) for each in (1, 0))
        y = node("Reshape", x, self._integers([op.batch, count, -1]))
        y = node(
            "Reshape", node("InstanceNormalization", y, *plain, epsilon=op.epsilon), self._integers(op.output().shape)
        )
        scale, bias = (node("Reshape", each, self._integers([-1, 1, 1])) for each in (scale, bias))
        return node("Add", node("Mul", y, scale), bias)

    def _scaled_weights(self, op: Dense, x: str, scales: str) -> str:
        length, bits = op.group_length, op.dtype_of("w").bits
        if not self._contrib or length < 16 or length > 256 or length & (length - 1):
            who = "ONNX Runtime's MatMulNBits needs groups of 16, 32, 64, 128 or 256 weights"
            raise Unsupported(who if self._contrib else "nnbench has only ONNX Runtime's form of scaled weights")
        codes = (self._values["w"].astype(np.int16) - op.w_offset + 2 ** (bits - 1)).astype(np.uint8)
        codes = codes[:, ::2] | codes[:, 1::2] << 4 if bits == 4 else codes
        w = self._constant(codes.reshape(op.out_channels, op.channels // length, -1))
        sizes = {"K": op.channels, "N": op.out_channels, "bits": bits, "block_size": length}
        return self._node("MatMulNBits", x, w, scales, **sizes, domain="com.microsoft")

    def _dynamic(self, op: Dense, x: str) -> str:
        """As ONNX Runtime's quantiser writes it."""
        node, w = self._node, self._values["w"]
        steps, step, zero_point = names = [f"dynamic{number}" for number in range(3)]
        self._nodes.append(helper.make_node("DynamicQuantizeLinear", [x], names))
        sums = node("MatMulInteger", steps, self._constant(w.T), zero_point, self._constant(op.w_offset, w.dtype))
        scales = self._constant(self._values["w_scales"][:, 0].astype(np.float32))
        return node("Mul", node("Cast", sums, to=_element(FLOAT32)), node("Mul", step, scales))

    def _function(self, fn: str, x: str, *others: str) -> str:
        if fn in SLOPES:
            return self._node(fn.title().replace("_", ""), x, alpha=float(self._op.parameters()["slope"]))
        if fn == "relu6":
            return self._node("Clip", x, self._number(0), self._number(6))
        if fn == "silu":
            return self._node("Mul", x, self._node("Sigmoid", x))
        if fn == "gelu_tanh":
            return self._node("Gelu", x, approximate="tanh")
        return self._node(fn.title().replace("_", ""), x, *others)

    def _rms(self, op: Norm, x: str, scale: str) -> str:
        """As exporters write it."""
        node = self._node
        mean = node("ReduceMean", node("Pow", x, self._number(2)), self._constant([-1], "int64"))
        return node("Mul", node("Div", x, node("Sqrt", node("Add", mean, self._number(op.epsilon)))), scale)

    def _lstm(self, op: Lstm, inputs: dict[str, str]) -> str:
        y = inputs["x"]
        for constant in self._constants:
            constant.dims.insert(0, 1)  # the one direction
        for layer in range(op.layers):
            weights = (inputs[f"{name}{layer}"] for name in ("w", "r", "bias"))
            y = self._node("LSTM", y, *weights, hidden_size=op.hidden_size)
            y = self._node("Squeeze", y, self._constant([1], "int64"))
        return y


def _window(op: Convolution | Deconv | Pool) -> dict[str, Any]:
    return {"kernel_shape": op.kernel, "strides": op.stride, "pads": op.pad}


def _value(tensor: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(tensor.name, _element(tensor.dtype), tensor.device_shape)


def _element(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype.numpy))

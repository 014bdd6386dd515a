"""One case as an ONNX model, for the runtimes that read ONNX. 8-bit types take the QDQ form, which they fuse."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from nnbench.errors import Unsupported
from nnbench.ops import Dense, Elementwise, Lstm, Matmul, Norm, Op, Pool, Reshape, Resize, Softmax
from nnbench.ops.conv import Convolution
from nnbench.ops.dtypes import FLOAT32, DType
from nnbench.ops.tensor import Arrays, Tensor
from nnbench.ops.weighted import Weighted

_OPSET, _IR_VERSION = 20, 9


def tensors(op: Op) -> dict[str, Tensor]:
    """As the model lays them out. ONNX has only NCHW, though the axis of a softmax is free."""
    keep = isinstance(op, Softmax | Elementwise)
    return {each.name: each if keep else replace(each, channels_last=False) for each in op.all_tensors()}


def settings(op: Op) -> str:
    return "layout=NCHW" if op.output() != tensors(op)["y"] else ""


def model(op: Op, inputs: Arrays) -> onnx.ModelProto:
    return _Graph(op).model(inputs)


class _Graph:
    def __init__(self, op: Op) -> None:
        self._op = op
        # ONNX leaves it open in what type these ops sum halves, so the model says it with casts.
        folds = isinstance(op, Norm | Softmax | Resize | Pool) and not op.only_selects()
        self._widened = folds and op.dtype.is_narrow_float and op.sum_type != op.dtype
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def model(self, inputs: Arrays) -> onnx.ModelProto:
        op, laid_out = self._op, tensors(self._op).values()
        sources, outputs = [each for each in laid_out if not each.output], [each for each in laid_out if each.output]
        names = {each.name: self._constant(inputs[each.name]) if each.constant else each.name for each in sources}
        real = {each.name: self._convert("DequantizeLinear", names[each.name], each) for each in sources}
        computed = op.by_output(self._compute(op, real))
        for each in outputs:
            self._rename(self._convert("QuantizeLinear", computed[each.name], each), each.name)
        fed = [_value(each) for each in sources if not each.constant]
        graph = helper.make_graph(self._nodes, "main", fed, [_value(each) for each in outputs], self._constants)
        made = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
        return onnx.shape_inference.infer_shapes(made, data_prop=True)

    def _node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def _rename(self, old: str, new: str) -> None:
        for names in (names for node in self._nodes for names in (node.input, node.output)):
            names[:] = [new if name == old else name for name in names]

    def _constant(self, values: Any, dtype: str | None = None) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(onnx.numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def _number(self, value: float) -> str:
        return self._constant(value, FLOAT32 if self._op.quantised or self._widened else self._op.dtype)

    def _scaled(self, value: str, factor: float) -> str:
        return value if factor == 1 else self._node("Mul", value, self._number(factor))

    def _convert(self, kind: str, value: str, tensor: Tensor) -> str:
        if self._widened:
            return self._node("Cast", value, to=_element(tensor.dtype if tensor.output else FLOAT32))
        if not tensor.quant:
            return value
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
                y = self._function(op.fn, *given)
            case Reshape():
                y = node("Reshape", x, self._constant(op.output().shape, "int64"))
            case Resize():
                sizes, mode = self._constant(op.output().shape, "int64"), op.interpolation.removeprefix("bi")
                y = node("Resize", x, "", "", sizes, mode=mode, coordinate_transformation_mode=op.coords)
            case Norm(form="layer"):
                y = node("LayerNormalization", *given, epsilon=op.epsilon)
            case Norm():
                y = self._rms(op, x, inputs["scale"])
            case Lstm():
                y = self._lstm(op, inputs)
            case _:
                raise Unsupported(f"nnbench has no ONNX form of {op.name}")
        return self._function(op.activation, y) if isinstance(op, Weighted) and op.activation != "none" else y

    def _function(self, fn: str, x: str, *others: str) -> str:
        if fn == "relu6":
            return self._node("Clip", x, self._number(0), self._number(6))
        if fn == "silu":
            return self._node("Mul", x, self._node("Sigmoid", x))
        if fn == "gelu_tanh":
            return self._node("Gelu", x, approximate="tanh")
        return self._node(fn.capitalize(), x, *others)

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


def _window(op: Convolution | Pool) -> dict[str, Any]:
    return {"kernel_shape": op.kernel, "strides": op.stride, "pads": op.pad}


def _value(tensor: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(tensor.name, _element(tensor.dtype), tensor.device_shape)


def _element(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype.numpy))

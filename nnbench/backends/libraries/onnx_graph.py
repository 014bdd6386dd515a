"""One case as an ONNX model, for the runtimes that read ONNX. 8-bit types take the QDQ form, which they fuse."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx import helper

from nnbench.backends.libraries.base import Lowerings, in_nchw
from nnbench.problems import ops
from nnbench.problems.ops import Op
from nnbench.problems.ops.activations import SLOPES
from nnbench.problems.ops.conv import Convolution
from nnbench.problems.ops.elementwise import GATES
from nnbench.problems.ops.weighted import Weighted
from nnbench.support.errors import Unsupported
from nnbench.tensors.block_format import BlockFormat
from nnbench.tensors.dtypes import FLOAT32, DType
from nnbench.tensors.formats.gguf import Q4_0, Q8_0
from nnbench.tensors.tensor import Array, Arrays, Tensor

_OPSET, _IR_VERSION = 20, 9
_LATER_OPSET, _LATER = 23, ("Attention", "RotaryEmbedding")
N_BITS_FORMATS = (Q4_0, Q8_0)
"""ONNX Runtime's MatMulNBits holds these exactly."""

lowerings = Lowerings[str | dict[str, str]]("nnbench has no ONNX form of {op}")


def tensors(op: Op) -> dict[str, Tensor]:
    """Returns them as the model lays them out. ONNX has only NCHW, though the axis of a softmax is free."""
    return {x.name: x for x in op.all_tensors()} if isinstance(op, ops.Softmax | ops.Elementwise) else in_nchw(op)


def model(op: Op, inputs: Arrays, contrib: bool = False) -> onnx.ModelProto:
    """With `contrib`, it may use ONNX Runtime's own operators."""
    return _OnnxGraph(op, inputs, contrib).model()


class _OnnxGraph:
    """A lowering takes the names of the op's inputs, as real numbers, and returns the name of each output."""

    def __init__(self, op: Op, inputs: Arrays, contrib: bool) -> None:
        self._op, self._values, self._contrib = op, inputs, contrib
        # ONNX leaves it open in what type these ops sum halves, so the model says it with casts.
        folds = (
            isinstance(op, ops.Norm | ops.Softmax | ops.Resize | ops.Pool | ops.Reduce | ops.Attention | ops.Cumsum)
            and not op.only_selects()
        )
        mixed = op.dtype.is_float and (
            op.dtype.saturates or op.dtype_of("y") != op.dtype or not op.product_type.is_float
        )
        self._widened = mixed or (folds and op.dtype.is_narrow_float and op.sum_type != op.dtype)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def model(self) -> onnx.ModelProto:
        op, inputs, laid_out = self._op, self._values, tensors(self._op).values()
        sources, outputs = [each for each in laid_out if not each.output], [each for each in laid_out if each.output]
        sources = [each for each in sources if not _is_packed(each)]
        names = {each.name: self._constant(inputs[each.name]) if each.constant else each.name for each in sources}
        real = [self._convert("DequantizeLinear", names[each.name], each) for each in sources]
        computed = op.by_output(lowerings.find(op)(self, op, *real))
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
            if tensor.bounds or (tensor.dtype == self._real_type and not isinstance(self._op, ops.Cast)):
                return value
            return self._node("Cast", value, to=_element(tensor.dtype if tensor.output else self._real_type))
        scales = np.squeeze(tensor.quant.scales)
        zero_points = self._constant(np.full(scales.shape, tensor.quant.zero_point), tensor.dtype)
        axis = {"axis": 0} if scales.ndim else {}
        return self._node(kind, value, self._constant(scales, FLOAT32), zero_points, **axis)

    def _activated(self, op: Weighted, y: str) -> str:
        return y if op.activation == "none" else self._function(op.activation, y)

    @lowerings.register_with("depth")
    def _convolution(self, op: ops.Conv | ops.Depthwise, *given: str) -> str:
        return self._activated(op, self._node("Conv", *given, group=op.group_count, **_window(op)))

    @lowerings.register_with("depth")
    def _deconv(self, op: ops.Deconv, *given: str) -> str:
        y = self._node("ConvTranspose", *given, group=op.groups, output_padding=op.output_pad, **_window(op))
        return self._activated(op, y)

    @lowerings.register
    def _dense(self, op: ops.Dense, x: str, *constants: str) -> str:
        if not op.compressed_weights:
            return self._activated(op, self._node("Gemm", x, *constants, transB=1))
        if op.w_format:
            y = self._blocks(op, x, op.w_format)
        else:
            codes = (self._values["w"].astype(np.int16) - op.dtype_of("w").limits[0]).astype(np.uint8)
            grouped = codes.reshape(op.out_channels, -1, op.group_length)
            y = (
                self._dynamic(op, x)
                if op.dynamic
                else self._n_bits(op, x, grouped, op.dtype_of("w").bits, constants[0])
            )
        return self._activated(op, self._node("Add", y, constants[-1]) if op.bias else y)

    @lowerings.register_with("depth")
    def _pool(self, op: ops.Pool, x: str) -> str:
        if op.mode == "max":
            return self._node("MaxPool", x, ceil_mode=int(op.ceil), **_window(op))
        if op.kernel == op.in_size and not any(op.pad):
            return self._node("GlobalAveragePool", x)
        return self._node("AveragePool", x, ceil_mode=int(op.ceil), count_include_pad=int(op.count_pad), **_window(op))

    @lowerings.register
    def _matmul(self, op: ops.Matmul, a: str, b: str, c: str = "") -> str:
        flips = (a, op.transpose_a), (b, op.transpose_b)
        a, b = (self._node("Transpose", each, perm=(0, 2, 1)) if flip else each for each, flip in flips)
        y = self._scaled(self._node("MatMul", a, b), op.alpha)
        return self._node("Add", y, self._scaled(c, op.beta)) if op.beta else y

    @lowerings.register
    def _softmax(self, op: ops.Softmax, x: str) -> str:
        return self._node("Softmax", self._scaled(x, op.logit_scale), axis=op.output().logical_axes[1])

    @lowerings.register
    def _reshape(self, op: ops.Reshape, x: str) -> str:
        return self._node("Reshape", x, self._integers(op.output().shape))

    @lowerings.register
    def _resize(self, op: ops.Resize, x: str) -> str:
        sizes, mode = self._integers(op.output().shape), op.interpolation.removeprefix("bi")
        return self._node("Resize", x, "", "", sizes, mode=mode, coordinate_transformation_mode=op.coords)

    @lowerings.register
    def _norm(self, op: ops.Norm, *given: str) -> str:
        if op.form in ("instance", "layer"):
            return self._node(f"{op.form.title()}Normalization", *given, epsilon=op.epsilon)
        return self._groups(op, *given) if op.form == "group" else self._rms(op, *given)

    @lowerings.register_with("rotary_size")
    def _rope(self, op: ops.Rope, *given: str) -> str:
        return self._node(
            "RotaryEmbedding", *given, interleaved=int(op.interleaved), rotary_embedding_dim=op.rotary_size
        )

    @lowerings.register
    def _elementwise(self, op: ops.Elementwise, x: str, *others: str) -> str:
        if op.fn == "clip":
            return self._node("Clip", x, *map(self._number, op.bounds))
        if op.fn in GATES:
            return self._node("Mul", self._function(GATES[op.fn], x), *others)
        if op.fn == "scale_shift":
            shape = self._integers([-1] if op.channels_last else [-1, 1, 1])
            scale, bias = (self._node("Reshape", each, shape) for each in others)
            return self._node("Add", self._node("Mul", x, scale), bias)
        return self._function(op.fn, x, *others)

    @lowerings.register
    def _transpose(self, op: ops.Transpose, x: str) -> str:
        return self._node("Transpose", x, perm=op.order)

    @lowerings.register
    def _along_axis(self, op: ops.Concat | ops.Gather, *given: str) -> str:
        return self._node(op.name.title(), *given, axis=op.axis)

    @lowerings.register
    def _slice(self, op: ops.Slice, x: str) -> str:
        starts, ends, steps = zip(*((each.start, each.stop, each.step) for each in op.index), strict=True)
        return self._node("Slice", x, *map(self._integers, (starts, ends, range(len(op.shape)), steps)))

    @lowerings.register
    def _pad(self, op: ops.Pad, x: str) -> str:
        return self._node("Pad", x, self._integers(op.pads), mode=op.pad_mode.replace("zeros", "constant"))

    @lowerings.register
    def _reduce(self, op: ops.Reduce, x: str) -> str:
        return self._node(f"Reduce{op.fn.capitalize()}", x, self._integers(op.row_axes))

    @lowerings.register
    def _cast(self, op: ops.Cast, x: str) -> str:
        return x  # it is all in the conversions

    @lowerings.register_with("value_size", "softcap")
    def _attention(self, op: ops.Attention, q: str, k: str, v: str, *masks: str) -> str:
        """ONNX's causal mask starts at the first key, and it takes the root of the scale."""
        causal = op.causal and not op.window and op.queries == op.key_count
        if (seen := op.seen(0, op.queries)).start:  # the keys before every window must not be read
            k, v = (self._from(each, seen, 2) for each in (k, v))
            masks = tuple(self._from(each, seen, 3) for each in masks)
        if not causal and (hidden := op.hidden(slice(0, op.queries), seen)).any():
            limit = self._constant(np.where(hidden, -np.inf, 0), self._real_type.numpy)
            masks = (self._node("Add", *masks, limit) if masks else limit,)
        q, scale = (self._scaled(q, op.factor), 1.0) if op.factor <= 0 else (q, op.factor)
        return self._node("Attention", q, k, v, *masks, is_causal=int(causal), scale=scale, softcap=op.softcap)

    @lowerings.register
    def _topk(self, op: ops.TopK, x: str) -> dict[str, str]:
        names = [f"largest_{name}" for name in op.output_names]
        self._nodes.append(helper.make_node("TopK", [x, self._integers([op.k])], names))
        return dict(zip(op.output_names, names, strict=True))

    @lowerings.register
    def _cumsum(self, op: ops.Cumsum, x: str) -> str:
        return self._node("CumSum", x, self._constant(op.row_axes[0], "int64"))

    def _from(self, x: str, part: slice, axis: int) -> str:
        return self._node("Slice", x, *map(self._integers, ([part.start], [part.stop], [axis])))

    def _groups(self, op: ops.Norm, x: str, scale: str, bias: str) -> str:
        """It takes the form that exporters write."""
        node, count = self._node, op.group_count
        plain = (self._constant(np.full(count, each), self._real_type.numpy) for each in (1, 0))
        y = node("Reshape", x, self._integers([op.batch, count, -1]))
        y = node("InstanceNormalization", y, *plain, epsilon=op.epsilon)
        y = node("Reshape", y, self._integers(op.output().shape))
        scale, bias = (node("Reshape", each, self._integers([-1, 1, 1])) for each in (scale, bias))
        return node("Add", node("Mul", y, scale), bias)

    def _blocks(self, op: ops.Dense, x: str, format: BlockFormat) -> str:
        blocks = self._values["w"].reshape(-1, format.block_bytes)
        scales = format.scales.type.values[format.scales.codes(blocks)].reshape(op.out_channels, -1)
        codes = format.unpack(blocks).codes.reshape(*scales.shape, -1)
        return self._n_bits(op, x, codes, format.code_bits, self._constant(scales, self._real_type.numpy))

    def _n_bits(self, op: ops.Dense, x: str, codes: Array, bits: int, scales: str) -> str:
        """The codes are by row and by group, and the one in the middle of their range stands for zero."""
        length = codes.shape[2]
        if not self._contrib or length < 16 or length > 256 or length & (length - 1):
            who = "ONNX Runtime's MatMulNBits needs groups of 16, 32, 64, 128 or 256 weights"
            raise Unsupported(who if self._contrib else "nnbench has only ONNX Runtime's form of scaled weights")
        w = self._constant(codes[..., ::2] | codes[..., 1::2] << 4 if bits == 4 else codes)
        sizes = {"K": op.channels, "N": op.out_channels, "bits": bits, "block_size": length}
        return self._node("MatMulNBits", x, w, scales, **sizes, domain="com.microsoft")

    def _dynamic(self, op: ops.Dense, x: str) -> str:
        """It takes the form that ONNX Runtime's quantiser writes."""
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

    def _rms(self, op: ops.Norm, x: str, scale: str) -> str:
        """It takes the form that exporters write."""
        node = self._node
        mean = node("ReduceMean", node("Pow", x, self._number(2)), self._integers([-1]))
        return node("Mul", node("Div", x, node("Sqrt", node("Add", mean, self._number(op.epsilon)))), scale)

    @lowerings.register
    def _lstm(self, op: ops.Lstm, y: str, *weights: str) -> str:
        for constant in self._constants:
            constant.dims.insert(0, 1)  # the one direction
        for layer in range(op.layers):
            y = self._node("LSTM", y, *weights[3 * layer : 3 * layer + 3], hidden_size=op.hidden_size)
            y = self._node("Squeeze", y, self._integers([1]))
        return y


def _is_packed(tensor: Tensor) -> bool:
    """Compressed weights are packed by their op's lowering."""
    return tensor.constant and (bool(tensor.bounds) or tensor.dtype in N_BITS_FORMATS)


def _window(op: Convolution | ops.Deconv | ops.Pool) -> dict[str, Any]:
    dilations = None if isinstance(op, ops.Pool) and max(op.dilation) == 1 else op.dilation
    return {"kernel_shape": op.kernel, "strides": op.stride, "pads": op.pad, "dilations": dilations}


def _value(tensor: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(tensor.name, _element(tensor.dtype), tensor.device_shape)


def _element(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype.numpy))

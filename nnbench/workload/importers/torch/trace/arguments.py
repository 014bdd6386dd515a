"""Gives names and values to a call's arguments, which a trace lists by position and as text."""

from dataclasses import dataclass
from typing import Any

from nnbench.support.errors import Unsupported
from nnbench.workload.importers.mapping.graph import Edge
from nnbench.workload.importers.torch.trace.events import Inputs

_CONVOLUTION = "input weight bias stride padding dilation transposed output_padding groups"
_ATTENTION = "query key value attn_mask dropout_p is_causal scale"
_OVERLOADS = {
    "relu relu6 sigmoid tanh silu hardswish hardsigmoid exp log sqrt rsqrt neg abs reciprocal square selu": ["self"],
    "add sub": ["self other alpha"],
    "mul div maximum minimum matmul": ["self other"],
    "gelu": ["self approximate"],
    "elu": ["self alpha scale input_scale"],
    "leaky_relu": ["self negative_slope"],
    "hardtanh": ["self min_val max_val"],
    "clamp": ["self min max"],
    "clamp_min": ["self min"],
    "linear": ["input weight bias"],
    "mm bmm": ["self mat2"],
    "addmm": ["self mat1 mat2 beta alpha"],
    "_addmm_activation": ["self mat1 mat2 beta alpha use_gelu"],
    "convolution": [_CONVOLUTION],
    "_convolution": [f"{_CONVOLUTION} _ _ _ _"],
    "max_pool1d max_pool2d max_pool2d_with_indices": ["self kernel_size stride padding dilation ceil_mode"],
    "max_pool3d max_pool3d_with_indices": ["self kernel_size stride padding dilation ceil_mode"],
    "avg_pool1d": ["self kernel_size stride padding ceil_mode count_include_pad"],
    "avg_pool2d avg_pool3d": ["self kernel_size stride padding ceil_mode count_include_pad divisor_override"],
    "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_max_pool2d": ["self output_size"],
    "adaptive_avg_pool3d adaptive_max_pool3d": ["self output_size"],
    "upsample_nearest2d": ["self output_size scales_h scales_w"],
    "upsample_bilinear2d": ["self output_size align_corners scales_h scales_w"],
    "batch_norm": ["input weight bias running_mean running_var training momentum eps cudnn_enabled"],
    "instance_norm": ["input weight bias running_mean running_var use_input_stats momentum eps cudnn_enabled"],
    "group_norm": ["input num_groups weight bias eps cudnn_enabled"],
    "layer_norm": ["input normalized_shape weight bias eps cudnn_enable"],
    "native_layer_norm": ["input normalized_shape weight bias eps"],
    "rms_norm": ["input normalized_shape weight eps"],
    "_softmax": ["self dim half_to_float"],
    "scaled_dot_product_attention": [f"{_ATTENTION} enable_gqa", _ATTENTION],
    "_scaled_dot_product_flash_attention_for_cpu": ["query key value dropout_p is_causal attn_mask scale"],
    "lstm": ["input hx params has_biases num_layers dropout train bidirectional batch_first"],
    "sum mean": ["self dim keepdim dtype", "self dtype"],
    "amax": ["self dim keepdim"],
    "cumsum": ["self dim dtype"],
    "topk": ["self k dim largest sorted"],
    "cat": ["tensors dim"],
    "embedding": ["weight indices padding_idx scale_grad_by_freq sparse"],
    "index_select": ["self dim index"],
    "constant_pad_nd": ["self pad value"],
    "reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d": ["self padding"],
    "copy": ["self src _"],
}
SIGNATURES = {name: [each.split() for each in forms] for names, forms in _OVERLOADS.items() for name in names.split()}
"""Each operator has the names of its overloads' arguments, as in ATen's schemas. One named `_` changes no result."""

_DTYPES = {"float": "float32", "double": "float64", "c10::Half": "float16", "c10::BFloat16": "bfloat16"}
_DTYPES |= {"signed char": "int8", "unsigned char": "uint8", "short int": "int16", "short": "int16", "int": "int32"}
_DTYPES |= dict.fromkeys(("long int", "long", "long long", "__int64"), "int64") | {"c10::Float8_e4m3fn": "float8_e4m3"}
_NO_TENSORS = ("", "Scalar", "ScalarList", "TensorList")


@dataclass(eq=False)
class StridedEdge(Edge):
    strides: tuple[int, ...] | None = None
    """They are None if the trace has none."""


def operator(name: str) -> str:
    """Returns the name without its namespace, and without the mark of a call in place."""
    return name.removeprefix("aten::").removesuffix("_")


def names(name: str, inputs: Inputs) -> list[str] | None:
    """Returns those of the overload that has this many arguments. A further tensor at the end is `out`."""
    for form in SIGNATURES.get(operator(name), ()):
        if len(inputs.types) == len(form):
            return form
        if len(inputs.types) == len(form) + 1 and inputs.types[-1] not in _NO_TENSORS:
            return [*form, "out"]
    return None


def were_cast(outer: Inputs, inner: Inputs) -> bool:
    pairs = zip(outer.types, inner.types, strict=False)
    return any(before != after and before not in _NO_TENSORS and after not in _NO_TENSORS for before, after in pairs)


def named(name: str, inputs: Inputs | None) -> dict[str, Any]:
    """A string is None here, since a trace has neither its value nor its type."""
    if operator(name) not in SIGNATURES:
        raise Unsupported("nnbench has no such op")
    if not inputs or inputs.values is None:
        raise Unsupported("the trace lacks its arguments")
    if not (keys := names(name, inputs)):
        raise Unsupported("nnbench does not read this overload, or the trace lacks one of its arguments")
    stated = zip(keys, inputs.types, inputs.dims, inputs.strides or [None] * len(keys), inputs.values, strict=True)
    found = {key: _value(key, *rest) for key, *rest in stated if key != "_"}
    if found[keys[0]] is None:
        raise Unsupported("the trace has no shape for its input, which may be a nested tensor")
    return found


def _value(key: str, kind: str, dims: Any, strides: Any, text: str) -> Any:
    if not kind:
        return None
    if kind == "TensorList":
        if not dims:
            raise Unsupported("the trace has no shapes for so long a list of tensors")
        return [_tensor(key, "", *each) for each in zip(dims, strides or [None] * len(dims), strict=True)]
    if kind not in _NO_TENSORS:
        return _tensor(key, _DTYPES.get(kind, kind.removeprefix("c10::")), dims, strides)
    if not text:
        raise Unsupported(f"the trace lacks its `{key}`")
    return _number(text) if kind == "Scalar" else [_number(each) for each in text.strip("[]").split(",") if each]


def _tensor(key: str, dtype: str, dims: Any, strides: Any) -> StridedEdge:
    if not all(type(each) is int and 0 <= each < 2**63 for each in (*dims, *(strides or ()))):
        raise ValueError(f"the sizes of its `{key}` are not whole numbers")
    if strides is not None and len(strides) != len(dims):
        raise Unsupported("it has a sparse or opaque tensor")
    return StridedEdge(key, dtype, tuple(dims), strides=None if strides is None else tuple(strides))


def _number(text: str) -> bool | int | float:
    if (text := text.strip()) in ("True", "False"):
        return text == "True"
    return int(text) if text.removeprefix("-").isdigit() else float(text)


def float_type(inputs: Inputs | None) -> str:
    """Returns the type of the call's first input, or "" unless that is a tensor of floats with an axis."""
    dtype = _DTYPES.get(inputs.types[0], "") if inputs and inputs.types and inputs.dims[0] else ""
    return dtype if "float" in dtype else ""

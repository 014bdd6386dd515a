"""What oneDNN prints under ONEDNN_VERBOSE=1."""

import re

from nnbench.problems.ops import Matmul
from nnbench.support.errors import Unsupported
from nnbench.workload.importers.benchdnn import descriptors
from nnbench.workload.importers.fields import Fields, ignored
from nnbench.workload.importers.mapping.specs import OpSpec

SIGN = re.compile(r"dnnl?_verbose,", re.I)
CALL = re.compile(
    r"dnnl?_verbose,(?:v\d+,)?(?:[\d.]+,)?(?:primitive,)?(?=exec|graph,exec|ukernel,exec)"
    r"(?:exec(?::external)?,(?:(?:cpu|gpu)[:\d]*,)?)?(?P<call>(?P<kind>\w+).*?)(?:(?<=,)\d[\d.e+-]*\s*)?$",
    re.I,
)
"""A call ends with the comma before its time. One that was cut short matches too, so that it is reported."""

_KINDS = ("convolution", "inner_product", "matmul", "pooling", "pooling_v2", "softmax", "softmax_v2")
_TENSOR = re.compile(r"(src|wei|bia|dst)[_:](\w+):\w*:(\w*):(\w*)")
_OPTION = re.compile(r"(?:attr-)?([\w-]+):?('[^']*'|[^\s;,]*)")
_PLAIN = tuple("abcdefghijkl"[:rank] for rank in range(13))
_CHANNELS_LAST = ("acb", "acdb", "acdeb")
_TRANSPOSED = ("ba", "acb", "abdc")
_IRRELEVANT = "scratchpad*, fpmath=strict, acc-mode=strict, deterministic"


def parse(call: str) -> OpSpec:
    kind, *fields = call.removesuffix(",").split(",")
    if kind not in _KINDS:
        raise Unsupported(f"nnbench reads no {kind} calls")
    if len(fields) < 5 or not call.endswith(","):
        raise ValueError("the line was cut short, or other output broke into it")
    if fields[1].startswith("backward"):
        raise Unsupported("nnbench has only forward passes")
    options = Fields({key.replace("_", "-"): text for key, text in _OPTION.findall(" ".join(fields[3:-1]))})
    options["alg"] = re.sub("^(convolution|softmax)_", "", options.get("alg", "direct"))
    spec = descriptors.parse(fields[-1].partition(" ")[0], "", options)
    _follow_tensors(spec, fields[2])
    if post_ops := options.get("post-ops", "").strip("';"):
        if re.fullmatch(r"eltwise_relu(:0)?", post_ops) and "activation" in spec.op.model_fields:
            spec.values["activation"] = "relu"
        else:
            spec.approximate("its post-ops are not run")
    spec.approximate(*ignored(options.unread(_IRRELEVANT)))
    return spec


def _follow_tensors(spec: OpSpec, text: str) -> None:
    tensors = _TENSOR.findall(text)
    dtypes, orders = ({each[0]: each[at] for each in tensors} for at in (1, 3))
    spec.set_dtype(dtype := dtypes.get("src", "f32"))
    if {each for name, each in dtypes.items() if name != "bia"} - {dtype}:
        spec.approximate("all its tensors have the type of its input")
    if any("sparse" in storage for _, _, storage, _ in tensors):
        spec.approximate("none of its tensors is sparse")
    has_bias, followed = dtypes.get("bia", "undef") != "undef", [orders.get(name, "") for name in ("src", "dst")]
    if spec.op is Matmul:
        spec.values |= {"transpose_a": followed[0] in _TRANSPOSED, "transpose_b": orders.get("wei") in _TRANSPOSED}
        followed = [each for each in (followed[0], orders.get("wei", "")) if each not in _TRANSPOSED] + followed[1:]
        if has_bias:
            spec.approximate("its bias is not added")
    elif "bias" in spec.op.model_fields:
        spec.values["bias"] = has_bias
    layouts = _PLAIN
    if "kernel" in spec.values and followed[0] in _CHANNELS_LAST:
        spec.values["layout"], layouts = "NHWC", ("", *_CHANNELS_LAST)
    if others := [each for each in followed if each not in layouts]:
        spec.approximate(f"its tensors are not in oneDNN's layout {others[0]}")

"""What oneDNN prints under ONEDNN_VERBOSE=1."""

import re
from pathlib import Path

from nnbench.errors import Unsupported
from nnbench.importers.benchdnn import descriptors
from nnbench.importers.logs.lines import give_type, read_calls
from nnbench.importers.mapping.findings import Findings
from nnbench.importers.mapping.forms import Form
from nnbench.ops import Matmul

SIGN = re.compile(rb"(?:one|mkl)?dnnl?_verbose,", re.I)

_CALL = re.compile(
    r"dnnl?_verbose,(?:v\d+,)?(?:[\d.]+,)?(?:primitive,)?exec(?::external)?,(?:(?:cpu|gpu)[:\d]*,)?"
    r"(?P<call>(?P<kind>\w+),.*),[\d.e+-]*\s*$",
    re.I,
)
_KINDS = ("convolution", "inner_product", "matmul", "pooling", "pooling_v2", "softmax", "softmax_v2")
_TENSOR = re.compile(r"(src|wei|bia|dst)[_:](\w+):\w*:\w*:(\w*)")
_CHANNELS_LAST = ("acb", "acdb")
_TRANSPOSED = ("ba", "acb", "abdc")


def read(path: Path) -> Findings:
    return read_calls(path, "oneDNN", _CALL, _parse)


def _parse(call: str) -> Form:
    kind, *fields = call.split(",")
    if kind not in _KINDS:
        raise Unsupported(f"nnbench reads no {kind} calls")
    if len(fields) < 5:
        raise ValueError("the line was cut short")
    if fields[1].startswith("backward"):
        raise Unsupported("nnbench has only forward passes")
    options = dict(re.findall(r"(alg|axis):(\w+)", fields[-2]))
    options["alg"] = re.sub("^(convolution|softmax)_", "", options.get("alg", "direct"))
    form = descriptors.parse(fields[-1].partition(" ")[0], "", options)
    tensors = {name: (dtype, order) for name, dtype, order in _TENSOR.findall(fields[2])}
    dtype, order = tensors.get("src", ("f32", ""))
    give_type(form, dtype)
    if {each for name, (each, _) in tensors.items() if name != "bia"} - {dtype}:
        form.approximate("all its tensors have the type of its input")
    has_bias = tensors.get("bia", ("undef",))[0] != "undef"
    if form.op is Matmul:
        form.values["transpose_b"] = tensors.get("wei", ("", ""))[1] in _TRANSPOSED
        if has_bias:
            form.approximate("its bias is not added")
    elif "bias" in form.op.model_fields:
        form.values["bias"] = has_bias
    if "kernel" in form.values and order in _CHANNELS_LAST:
        form.values["layout"] = "NHWC"
    if any(map(str.isupper, order)):
        form.approximate("its tensors are not in oneDNN's blocked layout")
    _follow_post_ops(form, ",".join(fields[3:-2]))
    return form


def _follow_post_ops(form: Form, attributes: str) -> None:
    if not (found := re.search(r"post[-_]ops:'?([^\s';]+)", attributes)):
        return
    if re.fullmatch(r"eltwise_relu(:0)?", found[1]) and "activation" in form.op.model_fields:
        form.values["activation"] = "relu"
    else:
        form.approximate("its post-ops are not run")

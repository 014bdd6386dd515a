"""The cases that ggml's test-backend-ops prints, as text or as CSV. Its shapes begin with the contiguous axis."""

import math
import re
from collections.abc import Callable

from nnbench.problems import ops
from nnbench.support import schema
from nnbench.support.errors import Unsupported
from nnbench.tensors.formats import block_formats
from nnbench.workload.importers.fields import Fields, ignored
from nnbench.workload.importers.mapping import specs
from nnbench.workload.importers.mapping.specs import OpSpec, Values

CALL = re.compile(r"""(?P<call>\b(?P<kind>[A-Z][A-Z0-9_]{2,30})(?:\(|",")(?:type\w*|hsk|ne_input)=[^()"]*+)[)"]""")
_PARAMETER = re.compile(r"(\w+)=(\[[^]]*]|[^,]*)")
_FUNCTIONS = {name.upper(): name for name in ("add", "sub", "mul", "div", "relu", "silu", "sigmoid", "tanh", "exp")}
_FUNCTIONS |= {"GELU": "gelu_tanh", "GELU_ERF": "gelu", "HARDSWISH": "hard_swish", "HARDSIGMOID": "hard_sigmoid"}
_FUNCTIONS |= {"SWIGLU": "swiglu", "GEGLU": "geglu_tanh", "GEGLU_ERF": "geglu"}
_IRRELEVANT = (
    # A feature that is off, or axes in their own order.
    "*=0, *=0.000000, *=[[]0?1?2?3], o=1, nf=1, K=1, mask_heads=1, nr23=[[]1?1], "
    # Which values are drawn, and what the types imply.
    "ties, correlated, weak_decay, g_min, prec, m_prec, weights, kv_view"
)


class _CaseParameters(Fields):
    def sizes(self, key: str, default: str | None = None) -> list[int]:
        if (text := self.get(key, default)) is None:
            raise ValueError(f"it has no {key}, so the line may have been cut short")
        sizes = [schema.integer(each) for each in text.strip("[]").split(",")]
        if not all(sizes) and not key.startswith("padding"):
            raise Unsupported("it has no elements")
        return sizes

    def size(self, key: str, default: str | None = None) -> int:
        return math.prod(self.sizes(key, default))

    def named(self, **keys: str) -> Values:
        return {ours: self.size(theirs) for ours, theirs in keys.items()}

    def number(self, key: str) -> float:
        return schema.number(self.get(key, 0))


def parse(call: str) -> OpSpec:
    kind, text = re.split(r'\(|","', call, maxsplit=1)
    if kind not in (*_READERS, *_FUNCTIONS):
        raise Unsupported(f"nnbench reads no {kind} cases")
    given = _CaseParameters(dict(_PARAMETER.findall(text)))
    spec = _READERS[kind](given) if kind not in _FUNCTIONS else _elementwise(given, _FUNCTIONS[kind])
    if "dtype" not in spec.values:
        spec.set_dtype(given.get("type", "f32"))
    spec.approximate(*ignored(given.unread(_IRRELEVANT)))
    return spec


def _weighted(spec: OpSpec, given: _CaseParameters) -> OpSpec:
    """ggml multiplies float32 by 16-bit weights once it has rounded the former to their type."""
    weights, x = given.get("type_a", "f32").lower(), given.get("type_b", "f32")
    if weights in block_formats() and spec.op is not ops.Matmul:
        spec.values["w_dtype"] = weights
    spec.set_dtype(x if "w_dtype" in spec.values else weights)
    return spec


def _mul_mat(given: _CaseParameters) -> OpSpec:
    """Its a is the weights, and `nr` matrices of b share each of its `bs`."""
    sets, rows = given.size("bs", "1"), given.size("n") * given.size("nr", "1")
    if sets == 1:
        spec = OpSpec(ops.Dense, given.named(channels="k", out_channels="m") | {"batch": rows, "bias": False})
    elif given.get("type_a", "").lower() in block_formats():
        routed = {"experts": sets, "tokens": sets * rows, "top_k": 1}
        spec = OpSpec(ops.MoeDense, given.named(channels="k", out_channels="m") | routed)
        spec.approximate("each of its matrices is an expert, whose rows are not neighbours")
    else:
        spec = OpSpec(ops.Matmul, given.named(n="m", k="k") | {"batch": sets, "m": rows, "transpose_b": True})
    return _weighted(spec, given)


def _mul_mat_id(given: _CaseParameters) -> OpSpec:
    """Unless `b` is set, each of a token's experts has an input of its own."""
    values = given.named(experts="n_mats", top_k="n_used", tokens="n", channels="k", out_channels="m")
    own = {} if given.number("b") else {"tokens": values["tokens"] * values["top_k"], "top_k": 1}
    return _weighted(OpSpec(ops.MoeDense, values | own), given)


def _attention(given: _CaseParameters) -> OpSpec:
    sharers, *batch = given.sizes("nr23", given.get("nr", "1"))
    values = given.named(head_size="hsk", value_size="hsv", kv_heads="nh", keys="kv", queries="nb")
    values |= {
        "heads": values["kv_heads"] * sharers,
        "batch": math.prod(batch),
        "softcap": given.number("logit_softcap"),
    }
    spec = OpSpec(ops.Attention, values | {key: bool(given.number(key)) for key in ("mask", "sinks")})
    spec.set_dtype(cache := given.get("type_K", given.get("type_KV", "f16")))
    given.mark_read(["type_V"] * (given.data.get("type_V") == cache))
    return spec


def _rows(given: _CaseParameters) -> Values:
    channels, *rest = given.sizes("ne")
    return {"batch": math.prod(rest), "channels": channels}


def _elementwise(given: _CaseParameters, fn: str) -> OpSpec:
    if "swapped" in given:
        raise Unsupported("nnbench's gates take two tensors, and not the halves of one")
    small = given.sizes("ne" if "ne" in given else "ne_a")[::-1]
    shape = [size * times for size, times in zip(small, given.sizes("nr", "1,1,1,1")[::-1], strict=True)]
    if any(own not in (1, size) for own, size in zip(small, shape, strict=True)):
        raise Unsupported("nnbench repeats an operand only along axes where it has one element")
    values = specs.image((math.prod(shape[:-1]), shape[-1]), False) | specs.broadcast(shape, small, False)
    return OpSpec(ops.Elementwise, values | {"fn": fn})


def _norm(given: _CaseParameters, form: str) -> OpSpec:
    spec = OpSpec(ops.Norm, _rows(given) | {"form": form, "epsilon": given.number("eps") or 1e-30})
    spec.approximate("it also applies the norm's weights")
    return spec


def _conv(given: _CaseParameters) -> OpSpec:
    (width, height, channels, batch), (columns, rows, _, filters) = given.sizes("ne_input"), given.sizes("ne_kernel")
    values: Values = {"batch": batch, "channels": channels, "height": height, "width": width, "kernel": (rows, columns)}
    for ours, key in (("stride", "stride"), ("pad", "padding"), ("dilation", "dilation")):
        values[ours] = given.size(key) if key in given else (given.size(f"{key}1"), given.size(f"{key}0"))
    values |= {"layout": "NHWC" if given.number("cwhn") else "NCHW", "bias": False}
    spec = specs.convolution(
        values, filters, channels if "stride" in given else 1
    )  # only the depthwise one has that key
    spec.set_dtype(given.get("type_kernel", "f32"))
    return spec


def _gated_delta(given: _CaseParameters) -> OpSpec:
    values = given.named(batch="n_seqs", steps="n_seq_tokens", key_heads="head_count", head_size="head_size")
    return OpSpec(ops.GatedDelta, values | {"heads": values["key_heads"] * given.size("v_repeat", "1")})


def _selective_scan(given: _CaseParameters) -> OpSpec:
    values = given.named(batch="n_seqs", steps="n_seq_tokens", d_state="d_state", groups="n_group")
    size = given.size("head_dim")
    return OpSpec(ops.SelectiveScan, values | {"channels": given.size("n_head") * size, "head_size": size * (size > 1)})


_READERS: dict[str, Callable[[_CaseParameters], OpSpec]] = {
    "MUL_MAT": _mul_mat,
    "MUL_MAT_ID": _mul_mat_id,
    "FLASH_ATTN_EXT": _attention,
    "CONV_2D": _conv,
    "CONV_2D_DW": _conv,
    "GATED_DELTA_NET": _gated_delta,
    "SSM_SCAN": _selective_scan,
    "NORM": lambda given: _norm(given, "layer"),
    "RMS_NORM": lambda given: _norm(given, "rms"),
    "SOFT_MAX": lambda given: OpSpec(ops.Softmax, _rows(given) | {"logit_scale": given.number("scale")}),
    "CUMSUM": lambda given: OpSpec(ops.Cumsum, {"shape": tuple(_rows(given).values())}),
    "TOP_K": lambda given: OpSpec(ops.TopK, {"shape": tuple(_rows(given).values()), "k": given.size("k")}),
}

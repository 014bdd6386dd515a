"""ck-nntest's `CK_*` variables. No other module spells one."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from nnbench.problems.base import Problem
from nnbench.problems.ops import Dense, Op, Pool
from nnbench.support import schema
from nnbench.support.errors import InputError, shown
from nnbench.workload.faults import reported_at

PREFIX = "CK_"
OPTIONS = {"CK_SEED": "seed", "CK_ABS_DIFF_THRESHOLD": "atol"}
LABELS = ("CK_PRINT_IN_TENSOR", "CK_PRINT_OUT_TENSOR", "CK_LSTM_OP_ID", "CK_LSTM_SAMPLE_ID")
"""These change nothing that is computed."""
OUT_SHAPE = {"CK_OUT_SHAPE_C": "out_channels", "CK_OUT_SHAPE_H": "out_height", "CK_OUT_SHAPE_W": "out_width"}

Values = dict[str, tuple[str, str]]
"""For each parameter that a variable sets, it holds the variable, and the value as text."""

_ROWS = {"CK_IN_SHAPE_N": "batch", "CK_IN_SHAPE_C": "channels"}
_IMAGE = _ROWS | {"CK_IN_SHAPE_H": "height", "CK_IN_SHAPE_W": "width", "CK_DATA_LAYOUT": "layout"}
_FLATTENED = {"channels": "CK_IN_SHAPE_", "out_channels": "CK_OUT_SHAPE_"}


def _named(prefix: str, *keys: str) -> dict[str, str]:
    return {f"CK_{prefix}_{key.upper()}": key for key in keys}


_PARAMETERS: dict[str, dict[str, str]] = {
    "conv": _IMAGE | {"CK_OUT_SHAPE_C": "out_channels"} | _named("CONV", "kernel", "stride", "pad"),
    "depthwise": _IMAGE
    | _named("DEPTHWISE", "kernel", "stride", "pad")
    | {"CK_DEPTHWISE_DEPTH_MULTIPLIER": "multiplier"},
    "pool": _IMAGE
    | _named("POOL", "kernel", "stride", "pad")
    | {"CK_POOL_PAD_SCHEME": "pad", "CK_EXCLUDE_PADDING": "count_pad"},
    "matmul": _named("GEMM", "m", "n", "k", "alpha", "beta"),
    "dense": {"CK_IN_SHAPE_N": "batch"} | {prefix + axis: key for key, prefix in _FLATTENED.items() for axis in "CHW"},
    "softmax": _IMAGE | {"CK_BETA": "logit_scale"},
    "elementwise": _IMAGE,
    "reshape": _IMAGE | OUT_SHAPE,
    "resize": _IMAGE | {"CK_OUT_SHAPE_H": "out_height", "CK_OUT_SHAPE_W": "out_width"},
    "norm": _ROWS,
    "lstm": {
        "CK_LSTM_BATCH_SIZE": "batch",
        "CK_LSTM_LOGIT_COUNT": "steps",
        "CK_LSTM_INPUT_WIDTH": "input_size",
        "CK_LSTM_HIDDEN_WIDTH": "hidden_size",
        "CK_LSTM_LAYERS": "layers",
    },
}

_TUNER = "CK_LWS_TUNER_TYPE"
_TUNERS: dict[str, tuple[dict[str, Any], str]] = {
    "NONE": ({"tune": False, "settings": {}}, ""),
    "DEFAULT": ({"tune": True}, ""),
    "CUSTOM": ({"tune": False}, ""),
    "BIFROST": (
        {"tune": False, "settings": {}},
        " (nnbench has no rules for Mali alone, so its general ones apply, and armcl uses its library's)",
    ),
}


class TunerRequest(NamedTuple):
    options: dict[str, Any]
    source: str
    needs_settings: bool


def tuner(environ: Mapping[str, str]) -> TunerRequest | None:
    if not (kind := environ.get(_TUNER, "").strip().upper()):
        return None
    if kind not in _TUNERS:
        raise InputError(f"{_TUNER}: {shown(kind)} is not one of {', '.join(_TUNERS)}")
    options, remark = _TUNERS[kind]
    return TunerRequest(options, f"{_TUNER}={kind}{remark}", kind == "CUSTOM")


def variables(op: type[Problem]) -> dict[str, str]:
    """Returns the parameter that each variable sets."""
    return _PARAMETERS.get(op.name, {})


def read(op: type[Problem], environ: Mapping[str, str]) -> Values:
    values = {key: (name, environ[name]) for name, key in variables(op).items() if name in environ}
    if op is Dense:
        return {key: value for key, value in values.items() if key not in _FLATTENED} | _flattened(environ)
    return values | _pool_padding(environ) if op is Pool else values


def write(op: Op, seed: int) -> dict[str, str]:
    """Writes the case as ck-nntest's variables. Each holds one number, so a pair goes in only if both are equal."""
    values = {name: getattr(op, key) for name, key in variables(type(op)).items()}
    members = {name: set(value) if isinstance(value, tuple) else {value} for name, value in values.items()}
    texts = {name: str(each.pop()) for name, each in members.items() if len(each) == 1}
    if isinstance(op, Dense):
        texts |= {prefix + axis: "1" for prefix in _FLATTENED.values() for axis in "HW"}
    if isinstance(op, Pool):
        texts |= {"CK_POOL_PAD_SCHEME": "2", "CK_EXCLUDE_PADDING": str(int(not op.count_pad))}
    return texts | {"CK_SEED": str(seed)}


def _flattened(environ: Mapping[str, str]) -> Values:
    """ck-nntest gives a dense layer a shape. A height or width without channels is meant for another op."""
    values = {}
    for key, prefix in _FLATTENED.items():
        if prefix + "C" in environ:
            pixels = math.prod(_size(environ, prefix + axis) for axis in "HW")
            text = environ[prefix + "C"] if pixels == 1 else str(pixels * _size(environ, prefix + "C"))
            values[key] = prefix + "C", text
    return values


def _size(environ: Mapping[str, str], variable: str) -> int:
    with reported_at(variable, " (dense multiplies it into its channels)"):
        return schema.integer(environ.get(variable, 1), 1)


def _pool_padding(environ: Mapping[str, str]) -> Values:
    values = {}
    if (scheme := environ.get("CK_POOL_PAD_SCHEME")) is not None:
        if scheme not in ("1", "2"):
            raise InputError(f"CK_POOL_PAD_SCHEME: expected 1 (same) or 2 (valid), got {shown(scheme)}")
        values["pad"] = "CK_POOL_PAD_SCHEME", "same" if scheme == "1" else "valid"
        if scheme == "2" and "CK_POOL_PAD" in environ:
            values["pad"] = "CK_POOL_PAD", environ["CK_POOL_PAD"]
    if (exclude := environ.get("CK_EXCLUDE_PADDING")) is not None:
        with reported_at("CK_EXCLUDE_PADDING"):
            values["count_pad"] = "CK_EXCLUDE_PADDING", schema.spell(not schema.boolean(exclude))
    return values

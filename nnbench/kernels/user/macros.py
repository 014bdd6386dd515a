"""A case's parameters as a user's kernel sees them: names in expressions, and macros in source."""

from typing import Any

from nnbench.kernels.core.templates import literal
from nnbench.ops import Op
from nnbench.ops.base import ImageOp
from nnbench.ops.weighted import Weighted

_WINDOW_KEYS = ("kernel", "stride", "dilation", "pad", "output_pad")
_MEMBERS = {2: ("h", "w"), 4: ("top", "left", "bottom", "right")}


def names(op: Op) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in op.parameters().items():
        if not isinstance(value, tuple):
            values[key] = value
        elif key in _WINDOW_KEYS and len(value) in _MEMBERS:
            values |= {f"{key}_{member}": part for member, part in zip(_MEMBERS[len(value)], value, strict=True)}
        elif not key.endswith("_scale"):
            values |= {f"{key}_{index}": part for index, part in enumerate(value)} | {f"{key}_length": len(value)}
    if isinstance(op, ImageOp):
        values |= zip(("out_channels", "out_height", "out_width"), op.output().shape[1:], strict=True)
    return values | {f"{tensor.name}_size": tensor.size for tensor in op.all_tensors()}


def macros(op: Op) -> dict[str, str]:
    """A choice defines one macro, for its value: `NN_LAYOUT_NHWC` is 1, or is not defined."""
    defined = {}
    for key, value in names(op).items():
        if isinstance(value, str):
            defined[f"NN_{key}_{value}".upper()] = "1"
        else:
            defined[f"NN_{key}".upper()] = constant(value)
    defined.pop("NN_MATH_STRICT", None)  # users have stored the digests of sources without it
    return defined


def constant(value: float) -> str:
    text = literal(value) if isinstance(value, float) else str(int(value))
    return f"({text})" if value < 0 else text


def channel_scales(op: Op) -> tuple[float, ...]:
    """For int8 weights, each output channel's scale: too many for macros, so they come in a buffer."""
    if not isinstance(op, Weighted) or not op.per_channel:
        return ()
    scales = op.quant("w").scales
    return scales * (op.output().shape[1] // len(scales))

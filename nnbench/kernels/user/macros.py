"""A case's parameters as a user's kernel sees them: names in expressions, and macros in source."""

from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from nnbench.kernels.builtin.core.templates import literal
from nnbench.kernels.language import Language
from nnbench.problems.ops import Op
from nnbench.problems.ops.base import ImageOp
from nnbench.problems.ops.weighted import Weighted
from nnbench.tensors.dtypes import DTYPES

_WINDOW_KEYS = ("kernel", "stride", "dilation", "pad", "output_pad")
_MEMBERS = {2: ("h", "w"), 4: ("top", "left", "bottom", "right")}
_MEMBERS |= {3: ("d", "h", "w"), 6: ("front", "top", "left", "back", "bottom", "right")}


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
        _, values["out_channels"], *size = op.output().shape
        values |= zip(("out_depth", "out_height", "out_width")[-len(size) :], size, strict=True)
    return values | {f"{tensor.name}_size": tensor.size for tensor in op.all_tensors()}


def macros(op: Op, language: Language) -> dict[str, str]:
    """A choice defines one macro, for its value: `NN_LAYOUT_NHWC` is 1, or is not defined.

    A language with no preprocessor cannot ask whether a name is defined, so there the other choices are 0.
    """
    defined = dict.fromkeys(_choices(op), "0") if language.from_glsl else {}
    for key, value in names(op).items():
        if isinstance(value, str):
            defined[f"NN_{key}_{value}".upper()] = "1"
        else:
            defined[f"NN_{key}".upper()] = constant(value)
    return defined


def _choices(op: Op) -> Iterator[str]:
    for key, field in type(op).model_fields.items():
        literals = (each for each in (field.annotation, *get_args(field.annotation)) if get_origin(each) is Literal)
        words = DTYPES if key.endswith("dtype") else [word for each in literals for word in get_args(each)]
        yield from (f"NN_{key}_{word}".upper() for word in words)


def constant(value: float) -> str:
    text = literal(value) if isinstance(value, float) else str(int(value))
    return f"({text})" if value < 0 else text


def channel_scales(op: Op) -> tuple[float, ...]:
    """Returns each output channel's scale for int8 weights. They are too many for macros, so come in a buffer."""
    if not isinstance(op, Weighted) or not op.per_channel:
        return ()
    scales = op.quant("w").scales
    return scales * (op.output().shape[1] // len(scales))

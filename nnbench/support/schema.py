"""Field types that turn text, as typed in YAML, a flag or a variable, into values."""

import math
import os
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict
from pydantic_core import ErrorDetails

from nnbench.support.errors import shown, suggest

MAX_SIZE = 2**40
"""Far beyond any memory, and small enough that shape arithmetic stays within 64 bits."""

_INTEGER = re.compile(r"[+-]?[0-9]{1,30}(\.0{0,2})?")  # 1.000 may be a thousand
_SEPARATOR = re.compile(r"\s*[xX\N{MULTIPLICATION SIGN},:]\s*|\s+")
_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


class Schema(BaseModel):
    """An immutable record that refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, protected_namespaces=())


class Conflict(ValueError):
    """Values that are each valid, but not together. `keys` lets the reader say where each was set."""

    def __init__(self, message: str, *keys: str) -> None:
        super().__init__(message)
        self.keys = keys


def integer(value: object, low: int = 0, high: int = MAX_SIZE) -> int:
    text = str(value).strip()
    if not _INTEGER.fullmatch(text):
        raise ValueError(f"expected a whole number, got {shown(value)}")
    result = int(text.partition(".")[0])
    if result < low:
        raise ValueError(f"must be at least {low}, got {result}")
    if result > high:
        raise ValueError(f"must be at most {high}, got {result}")
    return result


def number(value: object, low: float = -3e38, high: float = 3e38) -> float:
    """The default bounds are float32's, which is what kernels receive."""
    try:
        result = float(str(value))
    except ValueError:
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"expected a number such as 0.5 or 1e-5, got {shown(value)}")
    if not low <= result <= high:
        raise ValueError(f"must be between {low:g} and {high:g}, got {result:g}")
    return result + 0.0  # -0 and 0 are one value


def boolean(value: object) -> bool:
    if (result := _TRUTH.get(word(value))) is None:
        raise ValueError(f"expected true or false, got {shown(value)}")
    return result


def text(value: object) -> str:
    if isinstance(value, list | dict):
        raise ValueError("expected text; put it in quotes if it starts with [ or {, or holds a colon")
    return str(value)


def word(value: object) -> str:
    """A keyword or key, whatever its letter case and separator."""
    return str(value).strip().lower().replace("-", "_").replace(" ", "_")


def parts(value: object) -> list[object]:
    """The members of `3`, `3x1` or `[3, 1]`."""
    if isinstance(value, list | tuple):
        return list(value)
    return list(_SEPARATOR.split(str(value).strip(" []()")))


def listed(value: object) -> list[object]:
    """A list, where one member may be written without brackets."""
    return list(value) if isinstance(value, list | tuple) else [value]


def pair(value: object, low: int = 1) -> tuple[int, int]:
    members = parts(value)
    if len(members) not in (1, 2):
        raise ValueError(f"expected one number or a pair such as 3x1 (height first), got {shown(value)}")
    return integer(members[0], low), integer(members[-1], low)


def choice(literal: Any) -> BeforeValidator:
    """Accept the members of a `Literal` in any letter case."""
    spelling = {word(member): member for member in get_args(literal)}

    def parse(value: object) -> object:
        if word(value) not in spelling:
            choices = ", ".join(spelling.values())
            raise ValueError(f"{shown(value)} is not one of {choices}")
        return spelling[word(value)]

    return BeforeValidator(parse)


def optional(parse: Callable[[object], object]) -> BeforeValidator:
    return BeforeValidator(lambda value: None if value is None else parse(value))


def spell(value: object) -> str:
    """Write a value the way its parser reads it back."""
    if isinstance(value, tuple):
        return "x".join(map(spell, value))
    if isinstance(value, type):  # such as numpy.float16
        return value.__name__
    return str(value).lower() if isinstance(value, bool) else str(value)


def spell_pairs(values: Mapping[str, object]) -> str:
    return " ".join(f"{key}={spell(each)}" for key, each in values.items())


def explain(error: ErrorDetails, model: type[BaseModel]) -> tuple[str, tuple[str, ...]]:
    """One of pydantic's errors in the user's terms, and the keys it concerns."""
    keys = tuple(str(part) for part in error["loc"][:1])
    name = ".".join(str(part) for part in error["loc"] if isinstance(part, str) and part != "[key]")
    cause = error.get("ctx", {}).get("error")
    if error["type"] == "missing":
        return f"{name} is missing; add it", keys
    if error["type"] == "extra_forbidden":
        return f"unknown key {shown(name)}; {suggest(str(error['loc'][-1]), model.model_fields)}", keys
    if isinstance(cause, Conflict):
        return str(cause), cause.keys
    message = str(cause or error["msg"])
    return f"{name}: {message}" if name else message, keys


Size = Annotated[int, BeforeValidator(lambda value: integer(value, 1))]
Number = Annotated[float, BeforeValidator(number)]
Flag = Annotated[bool, BeforeValidator(boolean)]
OptionalFlag = Annotated[bool | None, optional(lambda value: boolean(value) or None)]
OptionalSize = Annotated[int | None, optional(lambda value: integer(value) or None)]
"""These two are for features that are off by default. False and 0 become None, and so change no `case_id`."""
Text = Annotated[str, BeforeValidator(text)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(listed)]
File = Annotated[str, BeforeValidator(lambda value: os.path.expanduser(text(value)))]
"""A file or folder. No shell expands the `~` in `--output=~/a.csv`, in a config or in a call from Python."""
Files = Annotated[tuple[File, ...], BeforeValidator(listed)]

"""Renders the Jinja templates in `source/`."""

import math
from functools import cache
from typing import Any

import jinja2
import numpy as np


def render(template: str, **context: Any) -> str:
    return _environment().get_template(f"{template}.j2").render(**context)


def literal(value: float) -> str:
    if math.isinf(value) or abs(value) > 3.4e38:
        return "INFINITY" if value > 0 else "(-INFINITY)"
    return f"{float(np.float32(value))!r}f"


def _lane(vector: str, index: int, width: int) -> str:
    return vector if width == 1 else f"{vector}.{'xyzw'[index]}" if width == 4 else f"{vector}.s{index:x}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nnbench.kernels", "source"),
        undefined=jinja2.StrictUndefined,
        line_statement_prefix="%",
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["literal"] = literal
    environment.globals.update(lane=_lane)
    return environment

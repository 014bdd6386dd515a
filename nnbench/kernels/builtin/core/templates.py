"""Renders a kernel's Jinja template, and gives templates their few helpers for writing C."""

import marshal
import math
import re
import sys
from collections.abc import Collection, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from nnbench.kernels.builtin.core.frame import Frame, Kernel
from nnbench.kernels.language import Language
from nnbench.kernels.launch import WGMMA_PREFIX, Feature
from nnbench.kernels.sizes import ceil_div
from nnbench.problems.ops.activations import GELU_CUBIC
from nnbench.support.disk_cache import cached
from nnbench.tensors.block_format import FP4_LEVELS


def render(kernel: Kernel, frame: Frame) -> str:
    prelude = _module("core/kernel.j2").prelude(frame)
    source = prelude + "\n" + _module(kernel.template).source(frame, *kernel.arguments, **kernel.keywords)
    return frame.limits.language.translated(re.sub(r"\n\s*\n", "\n\n", source).strip() + "\n", frame.entry)


def literal(value: float) -> str:
    if abs(value) > 3.4e38:
        return "FLT_MAX" if value > 0 else "(-FLT_MAX)"
    return f"{float(np.float32(value))!r}f"


def _each(pattern: str, values: Iterable[object], **names: object) -> list[str]:
    """`"sum{}" | each(range(2))` is sum0 and sum1."""
    return [pattern.format(value, **names) for value in values]


def _lane(vector: str, index: int, width: int) -> str:
    return vector if width == 1 else f"{vector}.{'xyzw'[index]}" if width == 4 else f"{vector}.s{index:x}"


def _lanes(vectors: Iterable[str], width: int) -> list[str]:
    """Returns every lane of the first vector, then of the second, and so on."""
    return [_lane(vector, index, width) for vector in vectors for index in range(width)]


def _weighted_sum(factors: Iterable[float], values: Iterable[str]) -> str:
    terms = ((factor, value) for factor, value in zip(factors, values, strict=True) if factor)
    return " + ".join(value if factor == 1 else f"{literal(factor)} * {value}" for factor, value in terms)


class _CachingEnvironment(jinja2.Environment):
    """Every worker would otherwise spend a fifth of a second on compiling the same templates."""

    def compile(self, *arguments: Any, **keywords: Any) -> Any:
        key = repr((sys.version, jinja2.__version__, arguments, keywords)).encode() + Path(__file__).read_bytes()
        make = partial(super().compile, *arguments, **keywords)
        return marshal.loads(cached("templates", key, lambda: marshal.dumps(make())))


@cache
def environment() -> jinja2.Environment:
    made = _CachingEnvironment(
        loader=jinja2.PackageLoader("nnbench.kernels.builtin", "."),
        undefined=jinja2.StrictUndefined,
        extensions=["jinja2.ext.do"],
        line_statement_prefix="%",
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.filters.update(literal=literal, each=_each, zip=zip)
    made.globals.update(ceil_div=ceil_div, gcd=math.gcd, prod=math.prod)
    made.globals.update(lane=_lane, lanes=_lanes, weighted_sum=_weighted_sum)
    made.globals.update(Feature=Feature, GELU_CUBIC=GELU_CUBIC, WGMMA_PREFIX=WGMMA_PREFIX)
    made.globals.update(FP4_NIBBLES="0x" + "".join(f"{each:x}" for each in reversed(FP4_LEVELS)))
    return made


def types_of(language: Language) -> Collection[str]:
    """Returns the types for which that language's prelude has loads."""
    return set(_module(language.prelude).TYPES)


def _module(template: str) -> Any:
    return environment().get_template(template).module

"""The least precise arithmetic that a case allows, and how long sums err in it."""

import math
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator

from nnbench.support.errors import shown
from nnbench.support.schema import choice
from nnbench.tensors.array_api import namespace
from nnbench.tensors.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType, usual_name
from nnbench.tensors.tensor import Array

Math = Literal["strict", "tf32", "float16", "bfloat16"]
MathName = Annotated[Math, choice(Math), BeforeValidator(usual_name)]
MATHS: tuple[Math, ...] = get_args(Math)
"""They go from the strictest to the loosest."""
STRICT: Math = "strict"
SUM_TYPES: dict[Math, DType] = {"strict": FLOAT32, "tf32": FLOAT32, "float16": FLOAT16, "bfloat16": BFLOAT16}

SUM_ERROR = 12.0
"""It is the allowance for generated data, in unit roundoffs times the sum of the terms' absolute values.

Zero-mean terms keep partial sums small, so the error does not grow with their number: summed in the worst
order, one element in a billion passes 7. Inputs rounded to TF32 give 314 at 4096 terms, and 24 at 500,000.
"""
FLOAT8_AMPLIFICATION, FLOAT8_REASON = 64.0, "float8 sums"
"""Hopper's matrix cores keep about 14 bits of a sum of float8 products, until a kernel moves it to float32."""
FLOAT8_TURN = 128
"""A kernel does that after so many terms. The cores cut each of them off, so on hard inputs all may err one way."""


def parse_math(value: object) -> Math:
    if (name := usual_name(value)) not in MATHS:
        raise ValueError(f"{shown(value)} is not one of {', '.join(MATHS)}")
    return MATHS[MATHS.index(name)]


def loosest(*maths: Math) -> Math:
    return max(maths, key=MATHS.index)


def positive_sum_growth(terms: Array, axis: int, dtype: DType) -> Array:
    """Returns how many roundings a sum of positive terms may be off by, when they are added one after another.

    Terms that are large beside the sum's last place round either way, so their errors add up as a square root.
    A term near that place rounds one way more often than the other, and a smaller one is lost whole.
    """
    xp, last_place = namespace(terms), dtype.unit_roundoff * terms.sum(axis, keepdims=True)
    share = terms / xp.where(last_place > 0, last_place, math.inf)
    one_way = xp.sum(xp.minimum(share, 0.5 / xp.clip(share, min=0.5)), axis=axis, keepdims=True)
    return xp.where(last_place > 0, one_way, 0.0) + math.sqrt(terms.shape[axis]) / 2


def usual_sum_growth(terms: int, roundoff: float) -> float:
    """Returns about what `positive_sum_growth` would, where only the number of terms is known."""
    return math.sqrt(terms) / 2 + terms**2 * roundoff

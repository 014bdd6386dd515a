"""What happens to a sum before it is stored: bias, scale, activation, and the added matrix."""

import math
from dataclasses import dataclass, replace

import numpy as np

from nnbench.kernels.builtin.core.binding import Binding, bind, bind_output
from nnbench.kernels.builtin.core.builder import Builder
from nnbench.problems.ops.activations import CLAMPS
from nnbench.problems.ops.weighted import Weighted
from nnbench.tensors.tensor import Array, Arrays, Tensor

SPARE_CHANNELS = 256
"""A tile's unused columns read their terms too."""


@dataclass(frozen=True)
class Epilogue:
    """y = activation((sum + bias) * factor) + beta * c. See `epilogue.j2`."""

    y: Tensor
    factor: float = 1.0
    bias: bool = False
    scales_at: int | None = None
    """It is where each channel's own factor starts in the `terms` buffer, after the biases."""
    low: float = -math.inf
    high: float = math.inf
    ordered: bool = False
    """It says whether the sums are integers that stand for floats, by the kernel's own function `ordered`."""
    activation: str = ""
    """It is empty for a clamp, which `low` and `high` give."""
    slope: float | None = None
    beta: float = 0.0
    c: Tensor | None = None
    terms: Tensor | None = None

    def bindings(self, width: int) -> list[Binding]:
        terms = [bind(self.terms, 1, "terms")] if self.terms else []
        return [*terms, *([bind(self.c, width, "c")] if self.c else []), bind_output(self.y, width, "y")]


def weighted_epilogue(builder: Builder, op: Weighted) -> Epilogue:
    low, high = CLAMPS.get(op.activation, CLAMPS["none"])
    y, room = op.output(), op.filters + SPARE_CHANNELS
    step, activation = op.scale("y"), "" if op.activation in CLAMPS else op.activation
    plain = Epilogue(y, low=low / step, high=high / step, activation=activation, slope=op.parameters().get("slope"))
    if not op.bias and not op.quantised:
        return plain

    def make(inputs: Arrays) -> Array:
        terms = np.zeros((2, room), builder.sum_dtype)
        terms[0, : op.filters] = inputs["bias"] if op.bias else 0
        if op.quantised:
            terms[1, : op.filters] = op.multipliers().astype(np.float32).view(np.int32)
        return terms

    terms = builder.pack("terms", builder.sum_dtype, 2 * room, make)
    return replace(plain, bias=op.bias, scales_at=room if op.quantised else None, terms=terms)

"""Finds rounding to 8 or 16 bits that errs one way, which each element's allowance lets through."""

from functools import partial
from operator import itemgetter

import numpy as np

from nnbench.checking.comparator import Leeway
from nnbench.checking.expected import Expected, ExpectedBlock
from nnbench.tensors.array_api import namespace, on_host
from nnbench.tensors.tensor import Array, Arrays, Tensor

_LEAN = 0.6
"""Rounding down leans by 1. Rounding twice to nearest, as gemmlowp does, leans by 0.5 at the most."""
_TIE = 0.02
"""Values this near a tie, or a whole step, say nothing: any rule for ties is right."""
_FEWEST, _MOST = 12, 2**16
_BLOCKS_ELEMENTS = 2**19
"""The values are drawn from blocks that have about this many."""
_DEVIATIONS = 4.5
"""This many deviations are beyond what a coarser rounding on the way sends wrong by chance among few values."""


def bias(outputs: Arrays, expected: Expected, leeway: Leeway) -> str:
    """Says which way the rounding leans, if it does."""
    op = expected.op
    for tensor in op.outputs():
        if tensor.quant and not op.copies:
            steps = partial(_quantised_steps, outputs[tensor.name], tensor)
        elif tensor.dtype.is_narrow_float and not (
            op.sum_type.is_narrow_float or op.only_selects() or expected.tolerance
        ):
            steps = partial(_float_steps, outputs[tensor.name], tensor, leeway)
        else:
            continue
        exact, got = map(np.concatenate, zip(*map(steps, expected.sample(tensor, _BLOCKS_ELEMENTS)), strict=True))
        if found := _rounding_direction(exact, got):
            return f"{tensor.name} is rounded {found}, and not to nearest"
    return ""


def _quantised_steps(output: Array, tensor: Tensor, expected: ExpectedBlock) -> tuple[Array, Array]:
    assert tensor.quant
    exact, got = _sample(expected.unrounded(tensor)), _sample(output[expected.parts[tensor.name]])
    low, high = tensor.dtype.limits
    inside = (exact > low) & (exact < high)
    return exact[inside] - tensor.quant.zero_point, got[inside] - tensor.quant.zero_point


def _float_steps(output: Array, tensor: Tensor, leeway: Leeway, expected: ExpectedBlock) -> tuple[Array, Array]:
    dtype, exact, got = tensor.dtype, _sample(expected.unrounded(tensor)), _sample(output[expected.parts[tensor.name]])
    noise = expected.summing_error(tensor, leeway, expected.op.sum_type)
    noise = _sample(namespace(noise).broadcast_to(noise, expected.values[tensor.name].shape))
    step = np.ldexp(dtype.unit_roundoff, np.frexp(exact)[1])
    clear = (np.abs(exact) > dtype.smallest_normal) & (np.abs(exact) < dtype.largest) & (noise < step / 4)
    return exact[clear] / step[clear], got[clear] / step[clear]


def _rounding_direction(exact: Array, got: Array) -> str:
    """Sets the share of values that were wrongly rounded up against that rounded down. Both arrays are in steps."""
    leans = []
    for sign, ways in ((np.sign(exact), ("toward zero", "away from zero")), (1, ("down", "up"))):
        rest, error = (exact * sign) % 1, (got - exact) * sign
        low, high = (np.abs(rest - centre) < 0.25 - _TIE for centre in (0.25, 0.75))
        wrongly = error[low] > 0, error[high] < 0
        up, down = (float(np.mean(each)) if each.size >= _FEWEST else 0.0 for each in wrongly)
        beyond_chance = (2 * max(up, down) - 1) * np.sqrt(wrongly[down > up].size) > _DEVIATIONS
        if abs(up - down) > _LEAN and beyond_chance:
            share = f"{max(up, down):.0%} of the values that lie nearer the other way"
            leans.append((abs(up - down), f"{ways[up > down]} ({share})"))
    # Values of one sign fit two rules equally. Toward zero then wins, since a device may be allowed to round so.
    return max(leans, key=itemgetter(0), default=(0.0, ""))[1]


def _sample(values: Array) -> Array:
    flat = values.reshape(-1)
    return on_host(flat[:: -(-len(flat) // _MOST) | 1]).astype(np.float64)

"""Compares every element of the outputs with what was expected."""

from dataclasses import dataclass, field

import numpy as np

from nnbench import host
from nnbench.measure.expected import Expected, Leeway
from nnbench.measure.places import where
from nnbench.ops import Op, hard
from nnbench.ops.data import Pass
from nnbench.ops.tensor import Array, Arrays, Tensor

_BLOCK = 2**15
"""Small enough that its temporary arrays stay in a cache."""
_BLOCKS_A_THREAD = 32
_PASS_NAMES = {"integer": "integer inputs", "real": "real-valued inputs", "tensors": "the given tensors"}


@dataclass(frozen=True)
class Verdict:
    max_abs_err: float
    err_ratio: float
    """The worst error over its allowance."""
    message: str = ""
    """Empty if the outputs are right."""
    wrong: Arrays = field(default_factory=dict)
    """For each output that has wrong elements, which they are."""


def check(outputs: Array | Arrays, expected: Expected, amplification: float = 0.0, truncates: bool = False) -> Verdict:
    got: Arrays = expected.op.by_output(outputs)
    leeway = Leeway(amplification, truncates)
    verdicts = [_check(got[each.name], each, expected, leeway) for each in expected.op.outputs()]
    return Verdict(
        max(each.max_abs_err for each in verdicts),
        max(each.err_ratio for each in verdicts),
        "; ".join(each.message for each in verdicts if each.message),
        {name: wrong for each in verdicts for name, wrong in each.wrong.items()},
    )


def zeros_pass(expected: Expected) -> bool:
    zeros = {
        each.name: np.full(each.shape, each.quant.zero_point if each.quant else 0) for each in expected.op.outputs()
    }
    return not check(zeros, expected).message and any(
        (zeros[name] != each).any() for name, each in expected.values.items()
    )


def pass_name(op: Op, which: Pass) -> str:
    if hard.is_hard(which):
        return hard.describe(op, which)
    return "extreme inputs" if which == "integer" and op.quantised else _PASS_NAMES[which]


def _check(output: Array, tensor: Tensor, expected: Expected, leeway: Leeway) -> Verdict:
    name, want, op = tensor.name, expected.values[tensor.name], expected.op
    if output.shape != want.shape:
        return Verdict(np.inf, np.inf, f"the output {name} has shape {output.shape}, not {want.shape}")
    got, wanted, wrong = output.reshape(-1), want.reshape(-1), np.empty(want.size, bool)
    with np.errstate(all="ignore"):
        allowed = np.broadcast_to(expected.allowance(tensor, leeway), want.shape).reshape(-1)

    def judge(start: int) -> tuple[float, float]:
        block = slice(start, start + _BLOCK)
        with np.errstate(all="ignore"):
            error, ratio = _errors(got[block], wanted[block], allowed[block])
        np.greater(ratio, 1, out=wrong[block])
        return float(error.max()), float(ratio.max())

    starts = range(0, got.size, _BLOCK)
    shares = [starts[at : at + _BLOCKS_A_THREAD] for at in range(0, len(starts), _BLOCKS_A_THREAD)]
    worst_error, worst_ratio = map(
        float, np.vstack(host.on_every_core(lambda share: list(map(judge, share)), shares)).max(0)
    )
    if not (count := np.count_nonzero(wrong)):
        return Verdict(worst_error, worst_ratio)
    first, mask = int(wrong.argmax()), wrong.reshape(want.shape)
    index = ", ".join(map(str, np.unravel_index(first, want.shape)))
    which = pass_name(op, expected.which)
    places = where(mask, op.axis_names if name == "y" else ())
    source = " by the file" if name in expected.from_file else ""
    message = (
        f"{count:,} of {got.size:,} elements differ on {which}{f' ({places})' if places else ''}; "
        f"first {name}[{index}] is {float(got[first]):.9g}, "
        f"expected {wanted[first]:.9g}{source} within {allowed[first]:.3g}"
    )
    return Verdict(worst_error, worst_ratio, message, {name: mask})


def _errors(got: Array, want: Array, allowed: Array) -> tuple[Array, Array]:
    error = np.abs(got - want)
    if np.isfinite(error.max()):
        return error, np.fmax(error / allowed, 0.0)  # no error is within no allowance
    # An infinity or a NaN is right only where the reference has the same, and is otherwise infinitely wrong.
    same = (got == want) | (np.isnan(got) & np.isnan(want))
    error = np.where(same, 0.0, np.where(np.isnan(error), np.inf, error))
    return error, np.where(np.isinf(error), np.inf, np.where(error > 0, error / allowed, 0.0))

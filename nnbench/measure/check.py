"""Compares every element of the outputs with what was expected."""

from dataclasses import dataclass

import numpy as np

from nnbench import host
from nnbench.measure.expected import Expected
from nnbench.ops import Op
from nnbench.ops.data import Pass
from nnbench.ops.tensor import Array, Arrays, Tensor

_BLOCK = 2**18
_PASS_NAMES = {"integer": "integer inputs", "real": "real-valued inputs", "tensors": "the given tensors"}


@dataclass(frozen=True)
class Verdict:
    max_abs_err: float
    err_ratio: float
    """The worst error over its allowance."""
    message: str = ""
    """Empty if the output is right."""


def poison_byte(op: Op, which: Pass) -> int:
    """A NaN for floats. Any byte may be a right 8-bit result, so there it differs between passes."""
    if not any(each.quant for each in op.outputs()):
        return 0xFF
    return 0x55 if which == "integer" else 0xAA


def check(outputs: Array | Arrays, expected: Expected, amplification: float = 0.0) -> Verdict:
    got: Arrays = expected.op.by_output(outputs)
    verdicts = [_check(got[each.name], each, expected, amplification) for each in expected.op.outputs()]
    return Verdict(
        max(each.max_abs_err for each in verdicts),
        max(each.err_ratio for each in verdicts),
        "; ".join(each.message for each in verdicts if each.message),
    )


def _check(output: Array, tensor: Tensor, expected: Expected, amplification: float) -> Verdict:
    name, want, which = tensor.name, expected.values[tensor.name], expected.which
    if output.shape != want.shape:
        return Verdict(np.inf, np.inf, f"the output {name} has shape {output.shape}, not {want.shape}")
    got, wanted = output.reshape(-1), want.reshape(-1)
    with np.errstate(all="ignore"):
        allowed = np.broadcast_to(expected.allowance(tensor, amplification), want.shape).reshape(-1)

    def judge(start: int) -> tuple[float, float, int, int]:
        block = slice(start, start + _BLOCK)
        with np.errstate(all="ignore"):
            error, ratio = _errors(got[block], wanted[block], allowed[block])
        bad = ratio > 1
        return float(error.max()), float(ratio.max()), int(np.count_nonzero(bad)), start + int(bad.argmax())

    errors, ratios, counts, firsts = zip(*host.on_every_core(judge, range(0, got.size, _BLOCK)), strict=True)
    worst_error, worst_ratio = max(errors), max(ratios)
    if not (wrong := sum(counts)):
        return Verdict(worst_error, worst_ratio)
    first = next(at for at, count in zip(firsts, counts, strict=True) if count)
    index = ", ".join(map(str, np.unravel_index(first, want.shape)))
    note = " (never written)" if _unwritten(got[first : first + 1])[0] else ""
    inputs = "extreme inputs" if which == "integer" and tensor.quant else _PASS_NAMES[which]
    source = " by the file" if name in expected.from_file else ""
    message = (
        f"{wrong:,} of {got.size:,} elements differ on {inputs}; "
        f"first {name}[{index}] is {float(got[first]):.9g}{note}, "
        f"expected {wanted[first]:.9g}{source} within {allowed[first]:.3g}"
    )
    return Verdict(worst_error, worst_ratio, message)


def _errors(got: Array, want: Array, allowed: Array) -> tuple[Array, Array]:
    error = np.abs(got - want)
    if np.isfinite(error.max()):
        return error, np.where(error > 0, error / allowed, 0.0)
    # An infinity or a NaN is right only where the reference has the same, and is otherwise infinitely wrong.
    same = (got == want) | (np.isnan(got) & np.isnan(want) & ~_unwritten(got))
    error = np.where(same, 0.0, np.where(np.isnan(error), np.inf, error))
    return error, np.where(np.isinf(error), np.inf, np.where(error > 0, error / allowed, 0.0))


def _unwritten(got: Array) -> Array:
    return np.asarray((got.view(f"i{got.itemsize}") == -1) & np.isnan(got))

"""Experiments on a loaded program that tell why it failed, or catch what no single output shows."""

import random
import statistics
from collections.abc import Callable, Iterator

import numpy as np

from nnbench.backends.base import Backend, Program
from nnbench.backends.capabilities import CountsHostSteps, Fillable
from nnbench.checking.steps import HIGH, LOW, NAN, Region
from nnbench.problems.arithmetic import Math
from nnbench.problems.base import Problem
from nnbench.problems.ops import Elementwise
from nnbench.tensors.array_api import as_bits, namespace, on_host
from nnbench.tensors.bitwise import digest
from nnbench.tensors.dtypes import DType
from nnbench.tensors.tensor import Array, Arrays

NONDETERMINISTIC = "its result changes from one run to the next, as a race would make it"

_PAIRS, _COUNTED_PAIRS = 32, 16
_OUTVOTING_PAIRS = 3
"""The fewest whose median one stall cannot move."""
_TINY = 0x01
"""A fill that an addition changes. The others are so large that an output added to them looks unwritten."""
_SLOWER = 2.0
_CPU_SECONDS, _GPU_SECONDS = 1e-4, 3e-6
"""A difference in time that no wake-up or cache explains."""


def dependences(program: Program, op: Problem, fill: int, turns: int, alive: Callable[[], None]) -> list[str]:
    """What the outputs depend on besides the inputs. It changes the fill of one region at a time.

    A region counts only if the outputs follow its fill for `turns` changes there and back, which chance rarely does.
    """
    regions = program.regions() if isinstance(program, Fillable) else []
    usual, others = dict.fromkeys(regions, fill), [byte for byte in (NAN, HIGH, LOW, _TINY) if byte != fill]

    def run(region: Region | None, byte: int) -> Arrays:
        alive()
        if regions and isinstance(program, Fillable):
            program.fill(usual | {region: byte} if region else usual)
        else:
            program.poison(byte)
        program.run_plainly()
        return op.by_output(program.download())

    first, causes = run(None, fill), []
    for region in regions or [Region(op.output_names[0], outside=False)]:
        varied = {byte: run(region, byte) for byte in others}
        if not (byte := next((byte for byte, each in varied.items() if digest(each) != digest(first)), 0)):
            continue
        for _ in range(turns):
            if digest(run(region, fill)) != digest(first) or digest(run(region, byte)) != digest(varied[byte]):
                return [NONDETERMINISTIC]
        causes += _causes(region, varied | {fill: first})
    return causes


def _causes(region: Region, outputs: dict[int, Arrays]) -> list[str]:
    name, first = region.buffer, next(iter(outputs.values()))
    if region.outside:
        return [f"it is computed from a read outside {name}"]
    depends = [f"it depends on what {name} held before the run"]
    if name not in first:
        return depends
    bits = {
        byte: np.ascontiguousarray(on_host(each[name])).view(np.uint8).reshape(-1, first[name].itemsize)
        for byte, each in outputs.items()
    }
    unwritten = np.all([(each == byte).all(1) for byte, each in bits.items()], 0)
    varies = np.any([(each != bits[NAN]).any(1) for each in bits.values()], 0)
    count = int(np.count_nonzero(unwritten))
    never = f"{count:,} element{'s' * (count > 1)} of {name} {'were' if count > 1 else 'was'} never written"
    return [never] * bool(count) + depends * bool((varies & ~unwritten).any() or not count)


def shortcut(program: Program, op: Problem, inputs: Arrays, cpu: bool, alive: Callable[[], None]) -> str:
    """Whether it is much faster on the operands of the run before than on the same values in another order."""
    shift, coin = 0, random.Random(0)

    def pairs(count: int, cost: Callable[[], float]) -> Iterator[tuple[float, float]]:
        """The costs on unseen operands and on repeated ones.

        A scheduler's stalls can keep step with a fixed order, or with the host's work. So chance orders each pair
        after the first, and the host works alike before every run.
        """
        nonlocal shift
        for number in range(count):
            costs = {}
            for unseen in (False, True) if number and coin.getrandbits(1) else (True, False):
                alive()
                shift += unseen  # it never goes back, since a cache may hold more than the last result
                varied = (each.name for each in op.inputs() if each.may_be_shuffled)
                program.feed(inputs | {name: _rolled(inputs[name], shift) for name in varied})
                costs[unseen] = cost()
            yield costs[True], costs[False]

    def seconds() -> float:
        span = program.run(1)
        return span.device or span.wall

    steps = program.host_steps if isinstance(program, CountsHostSteps) else int
    if steps() and all(new > old for new, old in pairs(_COUNTED_PAIRS, steps)):
        return "it runs less of its code when its operands are those of the run before"
    changed, same, floor = list[float](), list[float](), _CPU_SECONDS if cpu else _GPU_SECONDS
    for new, old in pairs(_PAIRS, seconds):
        changed.append(new)
        same.append(old)
        stalled = len(same) < _OUTVOTING_PAIRS and max(same) > _SLOWER * min(changed) + floor
        if min(changed) < _SLOWER * statistics.median(same) + floor and not stalled:
            return ""
    ratio = statistics.median(changed) / statistics.median(same)
    return f"it runs {ratio:.3g} times as fast when its operands are those of the run before"


def _rolled(values: Array, shift: int) -> Array:
    return namespace(values).roll(as_bits(values), shift).view(values.dtype)


def truncates(device: Backend, dtype: DType, math: Math) -> bool:
    """Whether the device rounds a sum toward zero in that type. Vulkan allows it."""
    op = Elementwise(fn="add", channels=2, dtype=dtype, math=math)
    ones = np.array([1, -1], dtype.numpy).reshape(op.output().shape)
    nudges = (ones.astype(np.float32) * 1.5 * dtype.unit_roundoff).astype(dtype.numpy)
    program = device.build(op, None)
    try:
        program.upload({"x": ones, "x2": nudges})
        program.run_plainly()
        return np.array_equal(op.by_output(program.download())["y"], ones)
    finally:
        program.close()

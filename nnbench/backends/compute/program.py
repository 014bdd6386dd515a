"""One plan of launches on a thin device, with its buffers."""

import math
import time
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnbench.backends.base import GUARD_BYTES, Program
from nnbench.backends.common.guarded import GuardedBuffer, GuardedProgram
from nnbench.backends.common.quirks import least_grid
from nnbench.checking.steps import Region
from nnbench.kernels.launch import Launch, Limits, Plan
from nnbench.measure.resources import Resources
from nnbench.measure.sampling import Span
from nnbench.problems.ops import Op
from nnbench.support import host
from nnbench.support.errors import Unsupported
from nnbench.tensors.tensor import Arrays

if TYPE_CHECKING:
    from nnbench.backends.compute.device import ComputeDevice


class Call(NamedTuple):
    launch: Launch
    kernel: Any
    buffers: tuple[Any, ...]


class Repeated:
    """It presents a list of calls to the sampler."""

    def __init__(self, device: "ComputeDevice[Any, Any]", calls: Sequence[Call]) -> None:
        self._device, self._calls = device, calls
        self.max_batch = max(1, device.most_launches // len(calls))

    def run(self, count: int) -> Span:
        return self._device.measure(self._calls, count, cold=False)

    def run_plainly(self) -> float | None:
        span = self._device.launch(self._calls, 1)
        return span.wall if self._device.remote else None

    def run_cold(self) -> Span:
        return self._device.measure(self._calls, 1, cold=True)


def buffer_sizes(op: Op, plan: Plan) -> dict[str, int]:
    """Returns the bytes of each buffer that some launch binds."""
    used = {name for launch in (*plan.prepare, *plan.launches) for name in launch.buffers}
    sizes = {tensor.name: tensor.nbytes for tensor in op.all_tensors()}
    sizes |= plan.scratch | {name: packed.nbytes for name, packed in plan.packed.items()}
    return {name: size for name, size in sizes.items() if name in used}


def contents(op: Op, plan: Plan, inputs: Arrays, constant: bool) -> Arrays:
    """Returns the bytes of each buffer that the host fills: those that are constant, or the others."""
    used = buffer_sizes(op, plan)
    given = (each for each in op.inputs() if each.constant == constant and each.name in used)
    packed = {name: each for name, each in plan.packed.items() if constant and name in used}
    return {each.name: each.to_bytes(inputs[each.name]) for each in given} | {
        name: each.make(inputs).reshape(-1).view(np.uint8) for name, each in packed.items()
    }


class GroupTooLarge(Unsupported):
    def __init__(self, launch: Launch, most: int) -> None:
        size = math.prod(launch.local or ())
        super().__init__(f"the driver allows {launch.entry} work groups of only {most} items, and it has {size}")
        self.most = most


class PlanProgram(Repeated, GuardedProgram):
    def __init__(
        self,
        device: "ComputeDevice[Any, Any]",
        op: Op,
        plan: Plan,
        borrowed: Mapping[Launch, Any] | None = None,
        shared: Mapping[str, GuardedBuffer] | None = None,
    ) -> None:
        """`borrowed` are another program's kernels for the same plan, and `shared` some of its buffers."""
        self._device, self._op, self._plan, self._sizes = device, op, plan, buffer_sizes(op, plan)
        launches = [*plan.prepare, *plan.launches]
        _require_room(self._sizes, device)
        for launch in launches:
            _require_fit(launch, device.limits)

        self._kernels, self._owns_kernels = dict(borrowed or {}), not borrowed
        self._cycle: list[Call] = []
        for launch in () if borrowed else dict.fromkeys(map(_code, launches)):
            if device.compiling:
                device.compiling(launch)
            self._kernels[launch], log = device.compile(launch)
            self.log += log
            if launch.local and math.prod(launch.local) > (most := device.largest_group(self._kernels[launch])):
                device.release([], list(self._kernels.values()))
                raise GroupTooLarge(launch, most)
        self.variant, self.settings, self.kernel_hash = plan.variant, plan.describe(), plan.digest()
        if taken := list(filter(None, map(device.resources, self._kernels.values()))):
            self.resources = Resources(*map(max, zip(*taken, strict=True)))
        self.amplification, self.tolerance_reason = plan.amplification, plan.tolerance_reason

        # A sanitizer can see a read past a tensor's end only if the buffer ends there.
        guard, step, written = device.guard_bytes, 1 if device.sanitize else 16, {*op.output_names, *plan.scratch}
        self._shared = shared or {}
        self._buffers = {
            name: self._shared.get(name) or GuardedBuffer(device, name, size, name in written, guard, step)
            for name, size in self._sizes.items()
        }
        super().__init__(device, self._bind(plan.launches))
        self._untimed: list[Call] | None = None if plan.prepare else []
        self._constants: Arrays = {}
        self._rearranged: set[str] = set()

    def launch_count(self) -> int:
        return len(self._calls)

    def launch_cost(self) -> float | None:
        return self._device.launch_cost()

    def includes_launch_overhead(self) -> bool:
        return self._device.host_bound is (self._cycle or self._calls)

    def precompile(self, passes: Iterable[Arrays]) -> float:
        """The software drivers compile a kernel to machine code when it is first launched."""
        if not self._device.limits.cpu:
            return 0.0
        self._write({name: np.zeros(size, np.uint8) for name, size in self._sizes.items()})
        calls = {_code(call.launch): call for call in self._bind([*self._plan.prepare, *self._plan.launches])}
        start = time.perf_counter()
        self._device.launch([call._replace(launch=least_grid(call.launch)) for call in calls.values()], 1)
        return time.perf_counter() - start

    def clone(self, shared: Collection[str] = ()) -> Program:
        """Scratch is shared with the activations, unless a `prepare` launch may have put weights in it."""
        names = {*shared, *(self._plan.scratch if shared and not self._plan.prepare else ())}
        buffers = {name: each for name, each in self._buffers.items() if name in names}
        return PlanProgram(self._device, self._op, self._plan, self._kernels, buffers)

    def run_in_turn(self, others: Sequence["PlanProgram"], cold: bool) -> Span:
        self._cycle = self._cycle or [call for each in (self, *others) for call in each._calls]
        return self._device.measure(self._cycle, 1, cold)

    def upload(self, inputs: Arrays) -> None:
        constants = contents(self._op, self._plan, inputs, constant=True)
        if self._untimed is None:
            self._sort_prepare(constants, contents(self._op, self._plan, inputs, constant=False))
        self._constants = constants if self._untimed else {}
        self.feed(inputs)
        self._prepare(constants)

    def feed(self, inputs: Arrays) -> None:
        self._write(contents(self._op, self._plan, inputs, constant=False))

    def read_inputs(self) -> Arrays:
        """A `prepare` launch may rearrange a constant where it lies."""
        return {
            each.name: each.from_bytes(self._buffers[each.name].read())
            for each in self._op.inputs()
            if each.name in self._buffers and each.name not in self._rearranged
        }

    def fill(self, fills: Mapping[Region, int]) -> None:
        """The untimed `prepare` launches then run again, as they may have made what the scratch buffers held."""
        super().fill(fills)
        if self._untimed:
            self._prepare(self._constants)
            for name in self._op.output_names:
                self._buffers[name].fill(fills[Region(name, outside=False)])

    def download(self) -> Arrays:
        return {each.name: each.from_bytes(self._buffers[each.name].read()) for each in self._op.outputs()}

    def close(self) -> None:
        handles = [each.handle for name, each in self._buffers.items() if name not in self._shared]
        self._device.release(handles, list(self._kernels.values()) * self._owns_kernels)

    def _prepare(self, data: Arrays) -> None:
        self._write(data)
        if self._untimed:
            self._device.launch(self._untimed, 1)

    def _sort_prepare(self, constants: Arrays, operands: Arrays) -> None:
        """Moves into the timed launches each `prepare` launch whose results depend on an operand.

        A launch is often given buffers that it never reads, so this runs it on the operands and on zeros, and compares.
        """
        calls = self._bind(self._plan.prepare)
        zeros = {name: np.zeros(size, np.uint8) for name, size in self._sizes.items()}
        with_them, without = (self._effects(calls, zeros | constants | each) for each in (operands, {}))
        moved = {name for one, other in zip(with_them, without, strict=True) if one != other for name in one | other}
        # So does one that clears what such a launch adds to.
        timed = [
            call for call, *effects in zip(calls, with_them, without, strict=True) if moved & {*effects[0], *effects[1]}
        ]
        self._untimed = [call for call in calls if not any(call is each for each in timed)]
        self._rearranged = {name for effects in with_them for name in effects if name in constants} - moved
        if timed:
            Repeated.__init__(self, self._device, [*timed, *self._calls])
            entries = ", ".join(dict.fromkeys(call.launch.entry for call in timed))
            self.note = f"its prepare launch {entries} is timed, since it reads an operand that is not constant"

    def _effects(self, calls: Sequence[Call], data: Arrays) -> list[dict[str, int]]:
        """Returns, for each call, a checksum of each buffer that it changed."""
        self._write(data)
        sums, effects = {name: zlib.crc32(each.data) for name, each in data.items()}, []
        for call in calls:
            self._device.launch([call], 1)
            now = {name: zlib.crc32(self._buffers[name].read().data) for name in call.launch.buffers}
            effects.append({name: each for name, each in now.items() if each != sums[name]})
            sums |= now
        return effects

    def _bind(self, launches: list[Launch]) -> list[Call]:
        return [
            Call(launch, self._kernels[_code(launch)], tuple(self._buffers[name].handle for name in launch.buffers))
            for launch in launches
        ]

    def _write(self, data: Arrays) -> None:
        for name, each in data.items():
            self._buffers[name].write(each)


def _code(launch: Launch) -> Launch:
    """Returns the launch without what may vary between the calls of one compiled kernel."""
    return replace(launch, step=None if launch.step is None else 0)


def _require_room(sizes: dict[str, int], device: "ComputeDevice[Any, Any]") -> None:
    limits = device.limits
    for name, size in sizes.items():
        if size + 2 * GUARD_BYTES + 16 > limits.buffer_bytes:
            raise Unsupported(
                f"{name} needs {host.size_text(size)} and its guard bands, and the device's largest buffer is "
                f"{host.size_text(limits.buffer_bytes)}"
            )
    total = sum(sizes.values())
    if limits.cpu or (device.remote and not limits.nvidia):  # a phone's GPU has no memory of its own
        device.require_memory(total)
    if limits.memory_bytes and total > limits.memory_bytes:
        raise Unsupported(
            f"the case needs {host.size_text(total)}; the device has {host.size_text(limits.memory_bytes)}"
        )


def _require_fit(launch: Launch, limits: Limits) -> None:
    if limits.buffer_count and len(launch.buffers) > limits.buffer_count:
        raise Unsupported(f"{len(launch.buffers)} buffers in one launch are beyond the device's {limits.buffer_count}")
    if not launch.local:
        return
    if math.prod(launch.local) > limits.group_size or any(map(int.__gt__, launch.local, limits.group_shape)):
        raise Unsupported(f"a work group of {launch.local} is beyond the device's {limits.group_size} items")
    if any(map(int.__gt__, launch.groups, limits.group_counts)):
        raise Unsupported(f"{launch.groups} work groups are beyond the device's {limits.group_counts}")

"""Runs plans of launches on a thin device. Every compute API shares all of this."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, Generic, TypeVar

import numpy as np

from nnbench.backends.base import GUARD_BYTES, Backend, Program
from nnbench.backends.common.eviction import eviction_bytes
from nnbench.backends.compute.program import Call, GroupTooLarge, PlanProgram
from nnbench.backends.compute.reproducer import plan_reproducer
from nnbench.backends.reproducer import FailingRun, Reproducer
from nnbench.kernels import planning
from nnbench.kernels.builtin.probes.evict import eviction_launch
from nnbench.kernels.launch import DEFAULTS, Launch, Limits, Settings
from nnbench.kernels.user.file import UserKernel
from nnbench.measure.resources import Resources
from nnbench.measure.sampling import Span
from nnbench.problems.ops import Op
from nnbench.tensors.dtypes import DType
from nnbench.tensors.tensor import Array

Buffer = TypeVar("Buffer")
Kernel = TypeVar("Kernel")


class ComputeDevice(Backend, Generic[Buffer, Kernel]):
    """A device that compiles and launches kernels, and knows nothing about ops."""

    limits: Limits
    repro: ClassVar[str]
    """The template of a stand-alone program that runs a plan on this API."""
    remote: ClassVar[bool] = False
    """Whether an agent does its work."""
    compiling: Callable[[Launch], None] | None = None
    """It is told of each launch of a plan before it is compiled, since a compiler may crash."""
    host_bound: Sequence[Call] | None = None
    """The latest calls for which `measure` could not keep the host's cost of launching out of the span."""

    @abstractmethod
    def allocate(self, nbytes: int) -> Buffer:
        """`nbytes` includes both guard bands. Kernels see the buffer from the end of the first.

        They see the second, or a driver that checks bounds would hide a stray write.
        """

    @property
    def guard_bytes(self) -> int:
        """They lie on each side of a tensor. Under a sanitizer there are none, as it sees no stray access in them."""
        return 0 if self.sanitize else GUARD_BYTES

    @property
    def most_launches(self) -> int:
        """It is the limit for one batch."""
        return 256

    def device_memory(self) -> int | None:
        return self.limits.memory_bytes

    @abstractmethod
    def write(self, buffer: Buffer, offset: int, data: Array) -> None: ...

    @abstractmethod
    def read(self, buffer: Buffer, offset: int, nbytes: int) -> Array: ...

    @abstractmethod
    def compile(self, launch: Launch) -> tuple[Kernel, str]:
        """Returns the kernel and the compiler's log."""

    @abstractmethod
    def launch(self, calls: Sequence[Call], count: int) -> Span:
        """Makes the calls `count` times over, each after the one before, and waits."""

    def measure(self, calls: Sequence[Call], count: int, cold: bool) -> Span:
        """Does as `launch` does, and keeps the host's share of launching out of the span where it can."""
        if cold:
            self.launch(self.eviction, 1)
        return self.launch(calls, count)

    @abstractmethod
    def release(self, buffers: Sequence[Buffer], kernels: Sequence[Kernel]) -> None: ...

    def takes(self, dtype: DType) -> bool:
        """The planner refuses a type that the language's prelude lacks."""
        return True

    def build(self, op: Op, kernel: UserKernel | None, wanted: Settings = DEFAULTS) -> Program:
        """A compiled kernel may allow smaller groups than its device does. nnbench's own are then planned again."""
        limits = self.limits
        while True:
            try:
                program = PlanProgram(self, op, planning.plan(op, kernel, limits, wanted))
            except GroupTooLarge as error:
                if kernel or error.most >= limits.group_size:
                    raise
                limits = replace(limits, group_size=error.most)
            else:
                program.group_limit = limits.group_size
                return program

    def launch_cost(self) -> float | None:
        """Returns the seconds that an empty launch takes in a batch, where that differs between contexts."""
        return None

    def largest_group(self, kernel: Kernel) -> int:
        """Returns how many work items a group of this kernel may have, given the registers that it takes."""
        return self.limits.group_size

    def resources(self, kernel: Kernel) -> Resources | None:
        return None

    def reproducer(self, failing: FailingRun) -> Reproducer | None:
        limits = replace(self.limits, group_size=failing.group_limit or self.limits.group_size)
        plan = planning.plan(failing.op, failing.kernel, limits, failing.wanted)
        return plan_reproducer(self.repro, plan, failing, self.limits.language, self.guard_bytes, self.binary)

    def binary(self, launch: Launch) -> bytes:
        """Returns what the driver is given, where that is not the launch's source."""
        return b""

    def warm_up(self, ops: Collection[str]) -> None:
        if self.config.cache != "warm" and not (self.config.check_only or self.limits.cpu):
            _ = self.eviction

    @cached_property
    def eviction(self) -> list[Call]:
        """These launches read more memory than the device's caches hold."""
        total = eviction_bytes(self.limits.cpu, self.machine)
        each = min(total, self.limits.buffer_bytes // 2)
        launch = eviction_launch(each, self.limits)
        kernel, _ = self.compile(launch)
        calls = [Call(launch, kernel, (self.allocate(each + 2 * GUARD_BYTES),)) for _ in range(-(-total // each))]
        for call in calls:
            self.write(call.buffers[0], GUARD_BYTES, np.ones(each, np.uint8))
        return calls

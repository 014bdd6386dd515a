"""What a worker does for its parent: it opens one device, and builds, checks and times programs on it."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from nnbench.backends import registry
from nnbench.backends.base import Backend, Program
from nnbench.backends.capabilities import Clones, Guarded, Precompiles, ReadsInputs
from nnbench.backends.common.eviction import eviction_bytes
from nnbench.backends.common.rotation import Rotation, all_cold, cold_run, keeps_activations_warm, weights_cold
from nnbench.backends.compute.device import ComputeDevice
from nnbench.backends.reproducer import FailingRun, rendered
from nnbench.checking.comparator import Comparator, Leeway
from nnbench.checking.hard import HardPass, hard_passes, hardened
from nnbench.checking.inputs import Pass, make_inputs, passes
from nnbench.checking.oracle import Oracle
from nnbench.checking.steps import NAN, Step, first_step
from nnbench.kernels.launch import DEFAULTS, Limits, Settings
from nnbench.kernels.user import planner as user
from nnbench.kernels.user.file import UserKernel
from nnbench.measure import meters
from nnbench.measure.resources import Resources
from nnbench.measure.sampling import Samples, sample
from nnbench.options import Cache, Config
from nnbench.problems.base import Part
from nnbench.problems.case import Case
from nnbench.problems.models.model import Model
from nnbench.problems.ops import Matmul, Op
from nnbench.runner.workers import diagnosis
from nnbench.runner.workers.timers import Timers
from nnbench.support import host
from nnbench.support.device import Device
from nnbench.support.errors import CompileError, Unsupported, WrongOutput
from nnbench.tensors.array_api import device_of
from nnbench.tensors.bitwise import digest, equal
from nnbench.tensors.dtypes import DType
from nnbench.tensors.gpu_memory import Shared, received, shared
from nnbench.tensors.tensor import Arrays


class Built(NamedTuple):
    variant: str
    settings: str
    kernel_hash: str
    leeway: Leeway
    """It is what the program declares."""
    log: str
    seconds: float
    note: str
    group_limit: int
    tolerance_reason: str
    resources: Resources | None
    placement: tuple[int, int] | None


class Output(NamedTuple):
    values: Arrays
    """Those on a GPU must be `received` before the worker's next call."""
    violation: str
    """A write outside a buffer, or to an input."""
    built: Built
    digest: bytes
    upload_seconds: float = 0.0
    run_seconds: float = 0.0
    download_seconds: float = 0.0


def _each_set_of_constants(case: Case, seed: int) -> Iterator[Arrays]:
    """Yields the inputs of the ordinary passes, and of one hard pass for each change to the constants."""
    hard = {which.of_constants(case): which for which in hard_passes(case, seed) if which.of_constants(case)}
    for which in (*passes(case), *hard.values()):
        yield make_inputs(case, which, seed)


def _copies(inputs: Arrays) -> Arrays:
    """A program may keep an array of the host's. One on a device it copies into its own buffer."""
    return {name: each if device_of(each) else each.copy() for name, each in inputs.items()}


class Service:
    _device: Backend
    _program: Program
    _build: Callable[[], Program]
    _case: Case

    def __init__(self, send: Callable[[object], None]) -> None:
        """`send` sends the parent news during a call, and None is just a sign of life."""
        self._send, self._alive = send, partial(send, None)
        self._checked = b""
        self._handed: Arrays = {}
        """Copies of the inputs, which a program may keep and must not change."""
        self._sent: Arrays = {}
        self._generated: tuple[object, Arrays] = None, {}
        self._truncates: dict[DType, bool] = {}

    def devices(self, backend: str, config: Config) -> list[Device]:
        self._backend = registry.load(backend, config.remote)
        watched = config.sanitize and bool(registry.registered()[backend].sanitizer)
        self._backend.configure(config.model_copy(update={"sanitize": watched}))
        return self._backend.devices()

    def open(self, device: Device, config: Config) -> None:
        if device not in self.devices(device.backend, config):
            raise RuntimeError(f"{device.name} is no longer device {device.index} of {device.backend}")
        self._device, self._described, self._timers = self._backend(device), device, Timers()
        self._meters = cache(lambda: [kind(device, self._device, config) for kind in meters.installed()])
        if isinstance(self._device, ComputeDevice):
            self._device.compiling = self._send

    def device_memory(self) -> int | None:
        return self._device.device_memory()

    def declares(self, ops: Sequence[Op]) -> list[bool]:
        return list(map(self._device.declares, ops))

    def warm_up(self, ops: Collection[str]) -> None:
        self._device.warm_up(ops)
        self._meters()
        host.settle()

    def reference(self, oracle: Oracle, which: Pass) -> Comparator:
        return oracle.compute(which)

    def derive(self, model: Model, file: Path) -> None:
        model.make(file)

    def limits(self) -> Limits | None:
        return self._device.limits if isinstance(self._device, ComputeDevice) else None

    def probe(self) -> None:
        """Some drivers list a device and then cannot compile for it."""
        if not self._device.probed:
            return
        with suppress(Unsupported):
            self._case, self._build_seconds = Case("probe", "probe", Matmul(m=1, n=1, k=1)), 0.0
            self._program = self._device.build_probe(self._case.op)
            self.check(first_step("integer"), 0)
            self.unload()

    def precompile(self, orders: Sequence[tuple[Case, Settings]], seed: int) -> list[tuple[float, float]]:
        """Fills the driver's cache. For each order, it returns the seconds of the build and of the first launch."""
        times = []
        for case, wanted in orders:
            start, seconds = time.perf_counter(), (0.0, 0.0)
            with (
                suppress(Unsupported, CompileError),
                closing(self._device.program_for(case.problem, None, wanted)) as program,
            ):
                built, inputs = time.perf_counter() - start, _each_set_of_constants(case, seed)
                launched = program.precompile(inputs) if isinstance(program, Precompiles) else 0.0
                if launched and isinstance(program, Guarded) and (damage := program.guard_violation()):
                    raise WrongOutput(damage)  # which ends this worker, since its memory may be spoilt
                seconds = built + program.compile_seconds, launched
            times.append(seconds)
            self._alive()
        host.settle()
        return times

    def build(self, case: Case, kernel: UserKernel | None, wanted: Settings = DEFAULTS) -> Built:
        """Its news is each launch that is about to be compiled."""
        start, self._case = time.perf_counter(), case
        if kernel and kernel.function:
            self._send(user.plan(kernel, case.op, wanted).launches[0])
        self._build = partial(self._device.program_for, case.problem, kernel, wanted)
        self._program = self._build()
        # A model is loaded by its upload, and building it only imports what that takes.
        self._build_seconds = 0.0 if case.problem.model_format else time.perf_counter() - start
        return self._built()

    def _built(self) -> Built:
        """A runtime that compiles weights in knows some of this only after an upload."""
        program = self._program
        return Built(
            variant=program.variant,
            settings=program.settings,
            kernel_hash=program.kernel_hash,
            leeway=Leeway(program.amplification, x_block=program.x_block),
            log=program.log,
            seconds=self._build_seconds + program.compile_seconds,
            note=program.note,
            group_limit=program.group_limit,
            tolerance_reason=program.tolerance_reason,
            resources=program.resources,
            placement=program.placement,
        )

    def takes(self, sample: Shared) -> bool:
        """Says whether its program works on arrays where these are, and whether they can be passed to it there."""
        if all(self._program.array_device == each.device for each in sample.values()):
            with suppress(ConnectionError):
                return bool(received(sample))
        return False

    def check(self, step: Step, seed: int, known: Collection[bytes] = (), inputs: Shared | None = None) -> Output:
        """It makes the `inputs` itself unless it is given them. It leaves out the values if their digest is `known`."""
        program, compiled, upload, self._sent = self._program, self._program.compile_seconds, 0.0, {}
        for meter in self._meters() if self._case.problem.model_format and not step.after else ():
            meter.loading()
        if step.after != step.which:
            kept = {each.name for each in self._case.problem.inputs() if step.after and each.constant}
            self._given = received(inputs) if inputs else self._inputs(step.which, seed)
            self._handed = self._handed | _copies({name: x for name, x in self._given.items() if name not in kept})
            upload, _ = self._timed(lambda: (program.feed if step.after else program.upload)(self._handed))
            compiled = 0.0 if step.after else program.compile_seconds
        if step.fill is not None:
            program.poison(step.fill)
        upload_seconds = max(0.0, upload - compiled)
        run = self._launch_once()
        download, values = self._timed(self._download)
        self._checked = digest(values)
        values = {} if self._checked in known else self._sendable(values)
        return Output(values, self._violation(), self._built(), self._checked, upload_seconds, run, download)

    def _launch_once(self) -> float:
        """The seconds that it took, without those of any link to the device."""
        here, there = self._timed(self._program.run_plainly)
        return float(there or here)

    def parts(self) -> list[Part]:
        return self._case.problem.parts()

    def dependences(self, fill: int, turns: int) -> list[str]:
        return diagnosis.dependences(self._program, self._case.problem, fill, turns, self._alive)

    def shortcut(self) -> str:
        """Looks for a shortcut on the inputs of the last check. The next check must hand over its own."""
        if not self._program.resident:
            return ""
        cpu = self._described.kind == "cpu"
        return diagnosis.shortcut(self._program, self._case.problem, self._handed, cpu, self._alive)

    def truncates(self, dtype: DType) -> bool:
        """A library that truncates what it stores has no excuse, so only a compute device is asked about that."""
        if dtype not in self._truncates:
            self._truncates[dtype] = False
            if isinstance(self._device, ComputeDevice) or (self._device.probed and not dtype.is_narrow_float):
                with suppress(Unsupported, CompileError):
                    self._truncates[dtype] = diagnosis.truncates(self._device, dtype, self._case.problem.math)
        return self._truncates[dtype]

    def reproducer(self, failing: FailingRun) -> dict[str, bytes]:
        """The files of a stand-alone program, if the backend can write one."""
        reproducer = self._device.reproducer(failing)
        return rendered(reproducer, failing, self._described) if reproducer else {}

    def sample(self, config: Config) -> tuple[Samples, Output | None]:
        """Also returns the output after the last timed run, unless it is the one that was checked."""
        program, machine = self._program, self._device.machine
        state, rotation = self._rotation(config.cache)
        config = config.model_copy(update={"cache": "cold" if rotation or state == "cold" else "warm"})
        alive_seconds = min(1.0, config.timeout / 10)
        with meters.metering(self._meters(), program, self._alive, alive_seconds) as (between, readings):
            if rotation:
                with closing(rotation):
                    samples = sample(rotation, config, between)
                    outputs = (self._case.problem.by_output(each.download()) for each in rotation.others)
                    values = next((x for x in outputs if digest(x) != self._checked), self._download())
            else:
                if state == "cold":
                    cold_run(program)
                samples = sample(program, config, between)
                values = self._download()
        readings |= {"emulated": True} if machine.emulated else {}
        after = Output({}, self._violation(), self._built(), digest(values))
        changed = (
            after._replace(values=self._sendable(values)) if after.violation or after.digest != self._checked else None
        )
        return samples.model_copy(update={"readings": readings, "cache": state}), changed

    def _rotation(self, wanted: Cache) -> tuple[Cache, Rotation | None]:
        """Returns the state of the caches that the program can be timed in, and any copies that it takes."""
        program, cpu = self._program, self._described.kind == "cpu"
        if wanted in ("warm", "cold") or self._case.problem.fills_caches:
            return wanted, None
        problem, needed = self._case.tensor_problem, eviction_bytes(cpu, self._device.machine)
        if wanted == "rotate":
            return wanted, all_cold(program, problem, needed, self._copy)
        if problem.weights() and not keeps_activations_warm(program, cpu):
            return "warm", None
        return wanted, weights_cold(program, problem, needed, self._copy, cpu)

    def _copy(self, shared: Collection[str]) -> Program:
        self._alive()
        copy = self._program.clone(shared) if isinstance(self._program, Clones) else self._build()
        copy.upload(_copies(self._given))
        if not (shared and isinstance(self._program, Clones)):  # or its outputs are those that were checked
            copy.poison(NAN)
        return copy

    def unload(self, settle: bool = False) -> None:
        """With `settle`, this worker's threads are idle afterwards, so that another worker can be timed."""
        self._checked, self._given, self._handed, self._sent = b"", {}, {}, {}
        self._program.close()
        del self._program
        if settle:
            self.settle()

    def settle(self) -> None:
        host.settle()

    def forget_inputs(self) -> None:
        self._generated = None, {}

    def _download(self) -> Arrays:
        return self._case.problem.by_output(self._program.download())

    def _sendable(self, values: Arrays) -> Any:
        """Those on a GPU are kept until the parent has had time to copy them."""
        self._sent = {name: each for name, each in values.items() if device_of(each)}
        return shared(values)

    def _violation(self) -> str:
        program = self._program
        now = self._handed | (program.read_inputs() if isinstance(program, ReadsInputs) else {})
        changed = [name for name, each in self._given.items() if not equal(now[name], each)]
        damage = program.guard_violation() if isinstance(program, Guarded) else ""
        faults = self._timers.replaced(), damage, changed and f"it changed its input {' and '.join(changed)}"
        return "; ".join(fault for fault in faults if fault)

    def _inputs(self, which: Pass, seed: int) -> Arrays:
        """The last that were generated are kept, for the hard passes and for a tuner's next candidate."""
        if isinstance(which, HardPass):
            return hardened(self._case, which, self._inputs("real", seed))
        if self._generated[0] != (key := (self._case.id, self._case.problem, which, seed)):
            self._generated = None, {}  # which frees the last ones first
            self._generated = key, make_inputs(self._case, which, seed)
        return self._generated[1]

    def _timed(self, step: Callable[[], Any]) -> tuple[float, Any]:
        self._alive()
        start = time.perf_counter()
        result = step()
        return time.perf_counter() - start, result

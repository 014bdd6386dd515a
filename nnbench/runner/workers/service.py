"""What a worker does for its parent: it opens one device, and builds, checks and times programs on it."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

from nnbench.backends import registry
from nnbench.backends.base import Backend, Program
from nnbench.backends.common.eviction import eviction_bytes
from nnbench.backends.common.rotation import Rotation
from nnbench.backends.compute.device import ComputeDevice
from nnbench.backends.exhibit import Scene, rendered
from nnbench.checking.hard import hardened, is_hard
from nnbench.checking.inputs import Pass, make_inputs, passes
from nnbench.checking.steps import NAN, Step, first_step
from nnbench.kernels.launch import Limits, Resources, Settings
from nnbench.kernels.user import planner as user
from nnbench.kernels.user.file import UserKernel
from nnbench.measure.sampling import Samples, sample
from nnbench.options import Config
from nnbench.problems.case import Case
from nnbench.problems.model import Link, Model
from nnbench.problems.ops import Matmul
from nnbench.runner.workers import diagnosis
from nnbench.support import host
from nnbench.support.device import Device
from nnbench.support.errors import CompileError, Unsupported, WrongOutput
from nnbench.tensors.dtypes import DType
from nnbench.tensors.tensor import Arrays


class Built(NamedTuple):
    variant: str
    settings: str
    kernel_hash: str
    amplification: float
    """Zero unless the program sums in a transformed domain."""
    log: str
    seconds: float
    note: str
    group_limit: int
    excuse: str
    resources: Resources | None


class Output(NamedTuple):
    values: Arrays
    violation: str
    """A write outside a buffer, or to an input."""
    built: Built
    digest: bytes
    """Of the values."""
    upload_seconds: float = 0.0
    run_seconds: float = 0.0
    download_seconds: float = 0.0


class Service:
    """The calls that the parent can make."""

    _device: Backend
    _program: Program
    _build: Callable[[], Program]
    _case: Case

    def __init__(self, tell: Callable[[object], None]) -> None:
        """`tell` sends the parent news during a call, and None is just a sign of life."""
        self._tell, self._alive = tell, partial(tell, None)
        self._checked = b""
        self._handed: Arrays = {}
        """Copies of the inputs, which a program may keep and must not change."""
        self._kept: dict[tuple[str, Pass], Arrays] = {}
        self._truncates: dict[DType, bool] = {}

    def devices(self, backend: str, config: Config) -> list[Device]:
        self._backend = registry.load(backend, config.remote)
        watched = config.sanitize and bool(registry.registered()[backend].sanitizer)
        self._backend.configure(config.model_copy(update={"sanitize": watched}))
        return self._backend.devices()

    def open(self, device: Device, config: Config) -> None:
        if device not in self.devices(device.backend, config):
            raise RuntimeError(f"{device.name} is no longer device {device.index} of {device.backend}")
        self._device, self._described = self._backend(device), device
        if isinstance(self._device, ComputeDevice):
            self._device.compiling = self._tell

    def device_memory(self) -> int | None:
        return self._device.device_memory()

    def preload(self) -> None:
        self._device.preload()
        self._device.watch(self._described)  # the first is slow to make

    def steady(self) -> None:
        self._device.steady()

    def limits(self) -> Limits | None:
        return self._device.limits if isinstance(self._device, ComputeDevice) else None

    @property
    def _compute_device(self) -> ComputeDevice[Any, Any]:
        assert isinstance(self._device, ComputeDevice)
        return self._device

    def probe(self) -> None:
        """Some drivers list a device and then cannot compile for it."""
        if not self._device.probed:
            return
        with suppress(Unsupported):
            self._case, self._build_seconds = Case("probe", "probe", Matmul(m=1, n=1, k=1)), 0.0
            self._program = self._device.build_probe(self._case.op)
            self.check(first_step("integer"), 0)
            self.unload()

    def precompile(self, orders: Mapping[Any, tuple[Case, Settings]], seed: int, whole: bool) -> None:
        """Keeps the code. `whole` adds what is compiled after a build. Its news is each order's key and seconds."""
        for key, (case, wanted) in orders.items():
            with suppress(Unsupported, CompileError):
                start = time.perf_counter()
                with closing(self._device.build_with(case.op, None, wanted)) as program:
                    built = time.perf_counter() - start
                    inputs = (make_inputs(case, which, seed) for which in passes(case))
                    launched = program.precompile(inputs) if whole else 0.0
                    if launched and (damage := program.guard_violation()):
                        raise WrongOutput(damage)  # which ends this worker, since its memory may be spoilt
                    program.keep_code()
                self._tell((key, built + program.compile_seconds, launched))
        host.settle()

    def preload_and_compile(self, orders: Mapping[Any, tuple[Case, Settings]], seed: int) -> None:
        """Side by side, since preloading mostly waits for the driver."""
        with ThreadPoolExecutor(1) as thread:
            preloading = thread.submit(self.preload)
            self.precompile(orders, seed, whole=True)
        preloading.result()

    def generate(self, cases: Sequence[Case], wanted: Sequence[Pass], seed: int) -> None:
        """The inputs of the next checks, unless it has them. A hard pass must come after the real one."""

        def make(case: Case) -> None:
            for which in wanted:
                real = self._kept.get((case.id, "real"), {})
                self._kept[case.id, which] = (
                    hardened(case, which, real) if is_hard(which) else make_inputs(case, which, seed)
                )

        if any((case.id, which) not in self._kept for case in cases for which in wanted):
            self._kept = {}  # frees the last ones first
            host.on_every_core(make, cases)

    def build(self, case: Case, kernel: UserKernel | None, wanted: Settings | None = None) -> Built:
        """Its news is each launch that is about to be compiled."""
        start, self._case = time.perf_counter(), case
        if kernel and kernel.function:
            self._tell(user.plan(kernel, case.op, wanted).launches[0])
        if isinstance(case.op, Model):
            self._build = partial(self._device.build_model, case.op)
        else:
            self._build = partial(self._device.build_with, case.op, kernel, wanted or {})
        self._program = self._build()
        self._build_seconds = time.perf_counter() - start
        return self._built()

    def _built(self) -> Built:
        """A runtime that compiles weights in knows some of this only after an upload."""
        program = self._program
        seconds = self._build_seconds + program.compile_seconds
        amplification = program.amplification if program.transform else 0.0
        names = program.variant, program.settings, program.kernel_hash
        return Built(
            *names,
            amplification,
            program.log,
            seconds,
            program.note,
            program.group_limit,
            program.excuse,
            program.resources,
        )

    def check(self, step: Step, seed: int) -> Output:
        program, compiled = self._program, self._program.compile_seconds
        self._given = self._inputs(step.which, seed)
        upload = 0.0
        if step.after != step.which:
            new = (each.name for each in self._case.op.inputs() if not (step.after and each.constant))
            self._handed = self._handed | {name: self._given[name].copy() for name in new}
            upload, _ = self._timed(lambda: (program.feed if step.after else program.upload)(self._handed))
            compiled = 0.0 if step.after else program.compile_seconds
        if step.fill is not None:
            program.poison(step.fill)
        return self._run(upload - compiled)

    def infer(self, seed: int) -> Output:
        """As `check`, for a whole model."""
        assert isinstance(self._case.op, Model)
        self._given = self._case.op.make_inputs(seed)
        self._handed = {name: each.copy() for name, each in self._given.items()}
        upload, _ = self._timed(partial(self._program.upload, self._handed))
        return self._run(upload - self._program.compile_seconds)

    def layers_of(self, model: Model) -> list[Link]:
        return self._device.layers_of(model)

    def _run(self, upload_seconds: float) -> Output:
        run = self._launch_once()
        download, values = self._timed(self._download)
        self._checked = diagnosis.digest(values)
        return Output(values, self._violation(), self._built(), self._checked, max(0.0, upload_seconds), run, download)

    def _launch_once(self) -> float:
        """The seconds that it took, without those of any link to the device."""
        here, there = self._timed(self._program.run_plainly)
        return float(there or here)

    def dependences(self, fill: int, turns: int) -> list[str]:
        return diagnosis.dependences(self._program, self._case.op, fill, turns, self._alive)

    def shortcut(self) -> str:
        """On the inputs of the last check. The next must hand over its own."""
        cpu, program = self._described.kind == "cpu", self._program
        return diagnosis.shortcut(program, self._case.op, self._handed, cpu, self._alive) if program.resident else ""

    def truncates(self, dtype: DType) -> bool:
        """A library that truncates what it stores has no excuse, so only a compute device is asked about that."""
        if dtype not in self._truncates:
            self._truncates[dtype] = False
            if isinstance(self._device, ComputeDevice) or (self._device.probed and not dtype.is_narrow_float):
                with suppress(Unsupported, CompileError):
                    self._truncates[dtype] = diagnosis.truncates(self._device, dtype, self._case.op.math)
        return self._truncates[dtype]

    def exhibit(self, scene: Scene) -> dict[str, bytes]:
        """The files of a stand-alone program, if the backend can write one."""
        exhibit = self._device.exhibit(scene)
        return rendered(exhibit, scene, self._described) if exhibit else {}

    def sample(self, config: Config) -> tuple[Samples, Output | None]:
        """Also the output after the last timed run, unless it is the one that was checked."""
        clocks, machine = self._device.watch(self._described), self._device.machine
        hot = config.cool_to is not None and not clocks.wait_to_cool(config.cool_to, config.cool_time, self._alive)
        last = time.perf_counter()

        def alive() -> None:
            nonlocal last
            clocks.read()
            if time.perf_counter() - last > min(1.0, config.timeout / 10):
                self._alive()
                last = time.perf_counter()

        program, op = self._program, self._case.op
        if config.cache != "rotate":
            samples, values = sample(program, config, alive), self._download()
        elif isinstance(op, Model):  # its layers displace each other's tensors as they do in use
            samples, values = sample(program, config.model_copy(update={"cache": "warm"}), alive), self._download()
        else:
            needed = eviction_bytes(self._described.kind == "cpu", machine)
            with closing(Rotation(program, op, needed, self._copy)) as rotation:
                samples = sample(rotation, config, alive)
                outputs = (op.by_output(each.download()) for each in rotation.others)
                values = next((each for each in outputs if diagnosis.digest(each) != self._checked), self._download())
        seen = {"clock_mhz": clocks.mhz, "throttled": clocks.throttled, "unheld": program.unheld()}
        seen |= {"temperature_c": clocks.celsius, "hot": hot, "emulated": machine.emulated}
        samples = samples.model_copy(update=seen)
        after = Output(values, self._violation(), self._built(), diagnosis.digest(values))
        return samples, after if after.violation or after.digest != self._checked else None

    def _copy(self) -> Program:
        self._alive()
        copy = self._program.another() or self._build()
        copy.upload({name: each.copy() for name, each in self._given.items()})
        copy.poison(NAN)
        return copy

    def unload(self, settle: bool = False) -> None:
        """With `settle`, this worker's threads are idle afterwards, so that another worker can be timed."""
        self._program.close()
        del self._program
        self._checked, self._given, self._handed = b"", {}, {}
        if settle:
            host.settle()

    def _download(self) -> Arrays:
        return self._case.op.by_output(self._program.download())

    def _violation(self) -> str:
        now = self._handed | self._program.read_inputs()
        changed = [name for name, each in self._given.items() if not diagnosis.equal(now[name], each)]
        faults = self._program.guard_violation(), changed and f"it changed its input {' and '.join(changed)}"
        return "; ".join(fault for fault in faults if fault)

    def _inputs(self, which: Pass, seed: int) -> Arrays:
        """The last that were generated are kept, for the hard passes and for a tuner's next candidate."""
        if (key := (self._case.id, which)) not in self._kept:
            if is_hard(which):
                return hardened(self._case, which, self._inputs("real", seed))
            self.generate([self._case], [which], seed)
        return self._kept[key]

    def _timed(self, step: Callable[[], Any]) -> tuple[float, Any]:
        self._alive()
        start = time.perf_counter()
        result = step()
        return time.perf_counter() - start, result

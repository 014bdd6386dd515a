"""Measures what bounds any kernel on a device: its bandwidth, its arithmetic rates and its launch floor."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, get_args

import numpy as np

from nnbench.backends.compute.device import ComputeDevice
from nnbench.backends.compute.program import PlanProgram
from nnbench.kernels.builtin.probes.arithmetic import multiply_adds
from nnbench.measure.sampling import sample
from nnbench.options import REMOTE, Config
from nnbench.problems.case import Case
from nnbench.problems.ops import Elementwise, Matmul
from nnbench.results.peaks import RATED, Peak
from nnbench.results.rows import table
from nnbench.runner.config import VARIABLES, require_one_thread_count
from nnbench.runner.job import Job, prepare
from nnbench.runner.observer import Observer
from nnbench.runner.rounds import Rounds
from nnbench.runner.targets import Target
from nnbench.runner.workers.pool import WorkerPool
from nnbench.runner.workers.process import Failure
from nnbench.runner.workers.service import Service
from nnbench.support import host
from nnbench.support.device import Device
from nnbench.tensors.dtypes import FLOAT32, INT32, Number
from nnbench.tensors.tensor import Arrays

_SMALLEST_COPY = 2**18
_LARGEST_COPY = 2**28
"""Bytes read and written, unless a CPU's caches call for more."""
_SAMPLING = {"rounds": 1, "warmup": 0.05, "min_time": 0.1, "max_time": 0.5}
"""A peak is the best sample, so it gains from one long round."""


class ArithmeticService(Service):
    _device: ComputeDevice[Any, Any]

    def gflops(self, number: Number, config: Config) -> float:
        probe = multiply_adds(self._device.limits, FLOAT32 if number == "float" else INT32)
        program = PlanProgram(self._device, probe.op, probe.plan)
        program.upload({"x": np.ones(probe.op.output().shape, np.float32)})
        program.poison(0xFF)
        best = min(sample(program, config, self._alive).times_us)
        outputs: Arrays = probe.op.by_output(program.download())
        if (outputs["y"] != probe.result).any():
            raise RuntimeError("the chains of multiply-adds gave a wrong result")
        program.close()
        return probe.operations / best / 1e3


def prepare_peak(flags: Mapping[str, Any], environ: Mapping[str, str]) -> Job:
    """Only the variables that choose devices and threads apply: a ceiling must not depend on the others."""
    kept = {name: text for name, text in environ.items() if VARIABLES.get(name) in ("backend", "threads", *REMOTE)}
    job = prepare(["elementwise"], (), {**flags, **_SAMPLING}, kept)
    require_one_thread_count(job.options, "peak")
    return job


def jobs_by_kind(job: Job, observer: Observer) -> list[tuple[Job, list[Target]]]:
    """CPUs and the other devices get cases of their own sizes."""
    kinds: dict[bool, list[Target]] = {}
    for target in job.targets(observer.note, every=True):
        cpu = target.device.kind == "cpu"
        # On a CPU our own products can only be slower than bare multiply-adds.
        kinds.setdefault(cpu, []).append(
            replace(target, ops=frozenset(["elementwise"])) if cpu and target.has_kernels else target
        )
    return [(replace(job, cases=_cases(cpu, job.machine)), targets) for cpu, targets in kinds.items()]


def measure(job: Job, targets: Sequence[Target], observer: Observer) -> list[Peak]:
    """Copies and products go through the runner, so each is checked before it counts."""
    journal = Rounds(job, targets, observer, peaks=()).run()
    frame, cases = table(journal), {case.name: case.op for case in job.cases}
    peaks = []
    for target in targets:
        device = target.device
        rows = frame[(frame["backend"] == device.backend) & (frame["device_index"] == device.index)]
        for row in rows[~rows["status"].isin(("ok", "unsupported"))].to_dict("records"):
            observer.note(f"{row['case']} on {device.backend}:{device.index}: {row['status']}: {row['message']}")
        best: dict[Any, float] = rows[rows["status"] == "ok"].set_index("case")["min_us"].to_dict()
        rates = _bare_rates(job, device, observer) if target.has_kernels else {}
        for name in best.keys() & set(RATED):
            rates[name] = max(rates.get(name, 0), cases[name].flops() / best[name] / 1e3)
        copies = {cases[name].bytes_moved(): time for name, time in best.items() if name.startswith("copy")}
        peak = Peak(
            host=job.machine.name,
            device=device,
            threads=job.threads,
            measured=datetime.now(UTC).isoformat(timespec="seconds"),
            gb_per_s={size: _rounded(size / time / 1e3) for size, time in copies.items()},
            gflops={name: _rounded(rate) for name, rate in rates.items()},
            launch_us=best.get("launch"),
        )
        peaks.append(peak)
    return peaks


def _cases(cpu: bool, machine: host.Machine) -> list[Case]:
    cases = [Case("peak", "launch", Elementwise(fn="relu", channels=1))]
    size, largest = _SMALLEST_COPY, max(_LARGEST_COPY, 4 * machine.cache_bytes) if cpu else 4 * _LARGEST_COPY
    largest = min(largest, (machine.memory_bytes or 4 * largest) // 4)
    while size <= largest:
        cases.append(Case("peak", f"copy {host.size_text(size)}", Elementwise(fn="relu", channels=size // 8)))
        size *= 4
    side = 1024 if cpu else 4096
    products = (Matmul.model_validate({"m": side, "n": side, "k": side, "dtype": name}) for name in RATED)
    return cases + [Case("peak", op.dtype.name, op) for op in products]


def _bare_rates(job: Job, device: Device, observer: Observer) -> dict[str, float]:
    """Without matrix cores, our kernels multiply float16 as float32, and 8 bits as 32."""
    rates: dict[str, float] = {}
    with WorkerPool(ArithmeticService, job.options, observer.printed) as pool:
        for number in get_args(Number):
            names = (each.name for each in RATED if each.kind == number)
            try:
                rates |= dict.fromkeys(
                    names, pool.worker(0, device).call(ArithmeticService.gflops, number, job.options)
                )
            except Failure as failure:
                observer.note(f"{number} arithmetic on {device.backend}:{device.index}: {failure.line}")
    return rates


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")

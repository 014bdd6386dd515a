"""What `nnbench peak` measured, and the ceilings that it sets for a case."""

import socket
from collections.abc import Sequence

from nnbench.problems.arithmetic import STRICT
from nnbench.problems.base import Problem
from nnbench.results import store
from nnbench.results.records import Ceiling
from nnbench.support.device import Device
from nnbench.tensors.dtypes import DTYPES, DType, named


def rated_as(dtype: DType) -> DType:
    """The type whose arithmetic rate this one is held against. An unsigned type takes its signed twin's."""
    return dtype if dtype.is_float else named(f"int{dtype.bits}")


RATED = tuple(dict.fromkeys(map(rated_as, DTYPES)))

_BEYOND_PEAK = 3.0
_TRANSFORM_SAVING = 8.0
"""Winograd or an FFT may save this factor in multiplications."""
_MATH_GAIN = 16.0
"""Matrix cores on narrow operands may be this many times as fast as float32 arithmetic."""


class Peak(store.Stored):
    host: str
    device: Device
    threads: int
    measured: str
    gb_per_s: dict[int, float]
    """Of a copy, by the bytes that it reads and writes: small ones find their data in a cache."""
    gflops: dict[str, float]
    launch_us: float | None

    @property
    def memory_gb_per_s(self) -> float | None:
        return self.gb_per_s[max(self.gb_per_s)] if self.gb_per_s else None


def stored() -> list[Peak]:
    return store.read_all(store.in_cache_folder("peaks.jsonl"), Peak)


def keep(peaks: Sequence[Peak]) -> None:
    store.append(store.in_cache_folder("peaks.jsonl"), *peaks)


class Roofline:
    """A device's ceilings are the best that any backend reached on it. Only the launch floor is a backend's own."""

    def __init__(self, device: Device, threads: int, peaks: Sequence[Peak], host: str = "") -> None:
        host = host or socket.gethostname()
        here = [each for each in peaks if each.host == host and _same_chip(each, device, threads)]
        latest = {(each.device.backend, each.device.index): each for each in here}
        self._peaks = list(latest.values())
        own = latest.get((device.backend, device.index))
        self._launch_us = own.launch_us if own else None
        self.measured = bool(own)
        """Whether the device's own backend was measured. If not, its code may well beat every stored peak."""

    def ceiling(self, op: Problem, cold: bool) -> Ceiling | None:
        rated = rated_as(op.product_type)
        rates = [each.gflops[rated] for each in self._peaks if rated in each.gflops]
        ladder = [step for each in self._peaks for step in each.gb_per_s.items()]
        if not (rates and ladder and op.bytes_moved()):
            return None
        # The data may lie in any cache that the next smaller copy fitted in.
        reach = max((size for size, _ in ladder if cold or size <= op.bytes_moved()), default=0)
        bandwidth = max(rate for size, rate in ladder if size >= reach)
        return Ceiling(peak_gflops=max(rates), peak_gb_per_s=bandwidth, launch_floor_us=self._launch_us)


def least_us(op: Problem, ceiling: Ceiling, transform: bool) -> float:
    """The time below which a row cannot have done its work. It leaves room for what the peaks did not measure."""
    flops, nbytes = op.least_work()
    gflops = ceiling.peak_gflops * (_TRANSFORM_SAVING if transform else 1) * (1 if op.math == STRICT else _MATH_GAIN)
    return max(flops / gflops, nbytes / ceiling.peak_gb_per_s) / 1e3 / _BEYOND_PEAK


def _same_chip(peak: Peak, device: Device, threads: int) -> bool:
    if "cpu" in (device.kind, peak.device.kind):
        return (peak.device.kind, peak.threads) == (device.kind, threads)
    return peak.device.name.partition("/")[0] == device.name.partition("/")[0]  # OpenGL adds /PCIe/SSE2

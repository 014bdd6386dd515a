"""The meters, which watch a device while it is timed. Every module in this folder is searched for them."""

import pkgutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from nnbench.measure.meters.base import Meter


@cache
def installed() -> tuple[type[Meter], ...]:
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return tuple(sorted(Meter.__subclasses__(), key=lambda each: each.__name__))


def reading_types() -> list[type]:
    return [each.Readings for each in installed()]


@contextmanager
def metering(
    meters: Sequence[Meter], program: object, alive: Callable[[], None], alive_seconds: float
) -> Iterator[tuple[Callable[[], None], dict[str, Any]]]:
    """Yields what to call between launches, which mostly returns at once, and the readings, which come at the end."""
    for meter in meters:
        meter.before(program, alive)
    pauses = {meter.during: meter.pause for meter in meters} | {alive: alive_seconds}
    due, readings = dict.fromkeys(pauses, 0.0), dict[str, Any]()

    def between() -> None:
        for call, pause in pauses.items():
            if time.perf_counter() >= due[call]:
                call()
                due[call] = time.perf_counter() + pause

    due[alive] = time.perf_counter() + alive_seconds
    yield between, readings
    readings |= {
        name: value for meter in meters for name, value in meter.after()._asdict().items() if value is not None
    }

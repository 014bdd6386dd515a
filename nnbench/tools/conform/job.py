"""Everything that a conformance run is asked to do, read and checked before any driver is loaded."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nnbench.backends.registry import languages, reachable
from nnbench.backends.remote.machine import machine_of, threads_of
from nnbench.kernels.language import Language
from nnbench.options import Options
from nnbench.results.records import TargetRecord
from nnbench.runner import config
from nnbench.runner.provenance import run_identity
from nnbench.runner.workers import discovery
from nnbench.support import schema
from nnbench.support.device import Device
from nnbench.support.errors import InputError, NnbenchError
from nnbench.support.redaction import redacted
from nnbench.tools.conform import cases
from nnbench.tools.conform.cases import Row, is_tested
from nnbench.tools.conform.inputs import Depth
from nnbench.tools.conform.journal import ConformStart

DEFAULT_SAMPLES = 2**18
"""As many as the Khronos suite's quick mode takes."""
MOST_SAMPLES = 2**32
_TIMING = {"threads", "cores", "rounds", "cache", "warmup", "min_time", "max_time", "min_samples", "precision"}


@dataclass(frozen=True)
class ConformJob:
    rows: list[Row]
    named: frozenset[str]
    """Conversions that were asked for by their full names."""
    backends: list[discovery.Request]
    options: Options
    overrides: list[str]
    depth: Depth
    ftz: bool
    rounds: int
    """Each row that passes is timed in this many."""

    def rows_on(self, backend: str) -> list[Row]:
        """A row that the backend lacks is kept only where its absence would puzzle."""
        tested = {row for row in self.rows if is_tested(row, _languages()[backend])}
        if not (offered := {row.case for row in tested}):
            return self.rows
        return [row for row in self.rows if row in tested or (row.case in self.named and row.case not in offered)]

    def names(self) -> list[str]:
        asked = [_languages()[each.backend] for each in self.backends]
        return list(dict.fromkeys(row.case for row in self.rows if any(is_tested(row, each) for each in asked)))

    def devices(self, note: Callable[[str], None]) -> list[Device]:
        if not (devices := discovery.select(self.backends, self.options, note)):
            raise NnbenchError(f"none of {', '.join(_languages())} is available; `nnbench devices` says how to get one")
        return devices

    def start_record(self, devices: Sequence[Device]) -> ConformStart:
        options, depth, host = self.options, self.depth, machine_of(self.options).name
        settings: dict[str, object] = {"seed": depth.seed, "samples": depth.samples, "exhaustive": depth.exhaustive}
        settings["ftz"] = self.ftz
        settings |= {"time": self.rounds > 0} | options.model_dump(include=_TIMING if self.rounds else set())
        settings["device_env"] = list(map(redacted, options.device_env))
        return ConformStart(
            **run_identity(options),
            settings=settings,
            overrides=self.overrides,
            targets=[
                TargetRecord(host=host, device=device, implementation="builtin", op=None, digest="")
                for device in devices
            ],
            cases=[],
            conversions=list(dict.fromkeys(row.case for row in self.rows)),
            widths=sorted({row.width for row in self.rows}),
        )


def prepare(
    names: Sequence[str],
    flags: Mapping[str, Any],
    environ: Mapping[str, str],
    *,
    widths: Sequence[str] = (),
    samples: object = None,
    exhaustive: bool = False,
    ftz: bool = False,
    time: bool = False,
) -> ConformJob:
    """`flags` are those that `run` has too."""
    patterns = [name.strip().lower() for name in names]
    rows = cases.select(patterns, cases.parse_widths(widths))
    if not flags.get("config") and not environ.get("NNBENCH_CONFIG", "").strip():
        flags = {**flags, "config": "quick"}  # there are thousands of rows to time
    options, overrides, notes = config.resolve(flags, environ)
    if options.cluster:
        raise InputError("conform runs on this machine only; unset NNBENCH_CLUSTER")
    config.require_one_thread_count(options, "conform")
    options = options.model_copy(update={"threads": threads_of(options)})
    try:
        count = DEFAULT_SAMPLES if samples is None else schema.integer(samples, 0, MOST_SAMPLES)
    except ValueError as error:
        raise InputError(f"--samples: {error}") from None
    backends, others_too = discovery.parse_requests(options.backend)
    if other := next((each.backend for each in backends if each.backend not in _languages()), None):
        raise InputError(f"{other} has no conversions to check; with -b, choose from {', '.join(_languages())}")
    others = reachable(options.remote).keys() - {each.backend for each in backends} if others_too else ()
    backends += [discovery.Request(name, required=False) for name in _languages() if name in others]
    depth, rounds = Depth(count, exhaustive, options.seed), options.rounds if time else 0
    return ConformJob(rows, frozenset(patterns), backends, options, [*overrides, *notes], depth, ftz, rounds)


def _languages() -> dict[str, Language]:
    return {name: each for name, each in languages().items() if each.conversions}

"""The job and the targets that repeat a result's rows, and the reason for each row that they cannot."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from nnbench.backends.registry import reachable, registered
from nnbench.backends.remote.machine import machine_of
from nnbench.kernels.launch import Settings
from nnbench.kernels.variants import MEMORY_FORMAT, PLAIN, VARIANTS
from nnbench.options import REMOTE, Options
from nnbench.problems.models.model import Model
from nnbench.problems.ops import OPS, Catalogue
from nnbench.problems.pytorch.problem import TorchProblem
from nnbench.runner import config
from nnbench.runner.job import Job, prepare
from nnbench.runner.models import whole_entry
from nnbench.runner.provenance import target_record
from nnbench.runner.targets import BUILTIN, UNTUNED, Target, forceable, on_device
from nnbench.runner.workers import discovery
from nnbench.runner.workers.pool import WorkerPool
from nnbench.runner.workers.service import Service
from nnbench.support.device import Device
from nnbench.support.errors import InputError, NnbenchError, shown
from nnbench.tools.replay.recording import CaseKey, RecordedRow, Recording
from nnbench.workload import importers
from nnbench.workload.importers.dims import Dims
from nnbench.workload.reader import Workload
from nnbench.workload.table import read_table

_MOST_NAMED = 3


class Replay:
    def __init__(self, path: str, flags: Mapping[str, Any], environ: Mapping[str, str]) -> None:
        """The `flags` beat what was recorded. Of the variables, only those that say how devices are reached count."""
        flags = {key: value for key, value in flags.items() if value is not None}
        self.recording = Recording(path, flags.pop("only", ()), flags.pop("backend", ()))
        self._reasons: dict[int, str] = {}
        environ = {name: text for name, text in environ.items() if config.VARIABLES.get(name) in REMOTE}
        given = config.resolve(flags, environ).options
        self.notes = list(self.recording.unrepeated(given))
        flags = self._fitted(self.recording.options, given, flags) | flags
        job = (
            self._of_problems(flags, environ)
            if self._has_problems
            else prepare((), (), flags, environ, read=self._read)
        )
        weights = job.options.cache == "weights"
        self.job = replace(job, sources=[str(self.recording.path)], cache_by_default=weights, overrides=[])
        self.job = self.job.with_options(model_time=Options().model_time)
        self._keep_recorded_cases()

    def targets(self, note: Callable[[str], None]) -> list[Target]:
        job, waiting = self.job, self._waiting()
        devices, offered = self._devices({each.backend for each in waiting}), dict[Device, list[Target]]()
        chosen: dict[object, tuple[Target, dict[CaseKey, tuple[Settings, bool]]]] = {}
        cases = {case.key: case for case in job.cases}
        for row in waiting:
            if isinstance(device := _counterpart(row, devices[row.backend]), str):
                self._leave_out(row, device)
                continue
            offered[device] = offered.get(device) or self._offered(device)
            fitting = (x for x in offered[device] if x.implementation == row.implementation and x.runs(cases[row.case]))
            if not (target := next(fitting, None)):
                self._leave_out(row, f"{shown(row.implementation)} is code; give its --kernel-file or --candidate")
                continue
            target = replace(
                target, threads=row.threads if job.options.thread_counts and device.kind == "cpu" else None
            )
            _, own = chosen.setdefault((device, target.implementation, target.ops, target.threads), (target, {}))
            if row.case in own:
                self._leave_out(row, "another host's or device's row has its place here")
            else:
                own[row.case] = _settings(row, target), row.tuned
        if not chosen:
            raise self._nothing_left()
        targets = [replace(target, replayed=rows) for target, rows in chosen.values()]
        for line in self._changed_code(targets):
            note(line)
        return targets

    def shortfalls(self, after: pd.DataFrame) -> list[str]:
        """Returns a sentence for each way in which the replay, as `load` gives it, differed from the recorded run."""
        keys = ["workload", "case", "case_id", "backend", "implementation"]
        pairs, lines = self.recording.frame.merge(after, on=keys, suffixes=("", "_now")), self._left_out()
        for key in ("device", "driver", "variant", "settings"):
            ran = pairs[(pairs[key] != "") & (pairs[f"{key}_now"] != "")]
            same = (ran[key] == ran[f"{key}_now"]).groupby(ran["line"]).transform("any")
            if len(other := ran[~same].drop_duplicates("line")):
                was, now, rows = other[key].iloc[0], other[f"{key}_now"].iloc[0], _counted(len(other))
                lines.append(f"The {key} differed in {rows}, such as {shown(now)} in place of {shown(was)}.")
        return lines

    @property
    def _has_problems(self) -> bool:
        return any(each.op == TorchProblem.name for each in self.recording.rows)

    def _fitted(self, recorded: dict[str, Any], given: Options, flags: Mapping[str, Any]) -> dict[str, Any]:
        """Leaves out the recorded options that this machine cannot have."""
        machine = machine_of(given)
        try:
            machine.cores_for(str(recorded.get("cores", given.cores)))
        except (InputError, ValueError):
            self.notes.append(f"{machine.name} lacks the cores {shown(recorded.pop('cores'))}, and uses its fast ones.")
        counts, elsewhere = recorded.get("threads", []), self.recording.frame["host"].iloc[0] != machine.name
        if elsewhere and "threads" not in flags and isinstance(counts, list) and counts[:1] > [machine.cpus]:
            self.notes.append(f"{machine.name} has too few cores for {recorded.pop('threads')[0]} threads.")
        return {key: value for key, value in recorded.items() if value is not None}

    def _of_problems(self, flags: Mapping[str, Any], environ: Mapping[str, str]) -> Job:
        if not flags.get("problem"):
            raise InputError(f"{self.recording.path}: its rows are of a problem, which is code; name it with --problem")
        typed = self.recording.journal.start.overrides if self.recording.journal else []
        return prepare((), [x.removeprefix("--set ") for x in typed if x.startswith("--set ")], flags, environ)

    def _read(self, ops: Catalogue) -> list[Workload]:
        workloads, lines = [], set[int]()
        models = defaultdict[Any, list[RecordedRow]](list)
        for row in self.recording.rows:
            if row.op == Model.name:
                models[row.case].append(row)
            elif row.op in ops:
                lines.add(row.line)
            else:
                self._leave_out(row, f"the op {shown(row.op)} is code; give its --op-file")
        for rows in models.values():
            try:
                workloads.append(self._model(rows[0]))
            except InputError as error:
                for row in rows:
                    self._leave_out(row, str(error))
        if not (lines or workloads):
            raise self._nothing_left()
        return workloads + ([read_table(self.recording.path, ops, lines)] if lines else [])

    def _model(self, row: RecordedRow) -> Workload:
        if not ((record := self.recording.cases.get(row.case)) and (source := record.model)):
            raise InputError("nothing records where the model is; run it again with `nnbench run`")
        if not (path := Path(source.file)).exists():
            path = self.recording.path.parent / path.name
        if not path.exists():
            raise InputError(f"{source.file} is missing; put it there, or beside the results")
        importers.require_model(path, "the results")
        if not (read := importers.read(path, Dims(source.dim, source.inputs))).model:
            raise InputError(f"{path} is no model that a runtime can load")
        entry = whole_entry(read.model, **{key: record.parameters[key] for key in ("dtype", "math")})
        return Workload(record.workload, "", [entry], step=record.step)

    def _keep_recorded_cases(self) -> None:
        made = {case.key for case in self.job.cases}
        for row in self._waiting():
            if row.case not in made:
                self._leave_out(row, "the model's or the problem's files are not those that were run")
        if not (wanted := {row.case for row in self._waiting()}):
            raise self._nothing_left()
        self.job = replace(self.job, cases=[case for case in self.job.cases if case.key in wanted])

    def _devices(self, backends: set[str]) -> dict[str, list[Device] | str]:
        options = self.job.options
        able = sorted(backends & reachable(options.remote).keys())
        with WorkerPool(Service, options) as pool:
            found = discovery.Lister(pool, able, options).all()
        return dict.fromkeys(backends, "nnbench has no such backend there") | found

    def _offered(self, device: Device) -> list[Target]:
        names = {row.implementation for row in self.recording.rows} & forceable(device.backend).keys()
        ops = frozenset(OPS) | {case.problem.name for case in self.job.cases}
        return list(on_device(device, ops, [BUILTIN, UNTUNED, *sorted(names)], self.job.kernels))

    def _changed_code(self, targets: Sequence[Target]) -> Iterator[str]:
        earlier = self.recording.journal.targets if self.recording.journal else []
        for now in (target_record(each, self.job.options) for each in targets):
            alike = [
                x for x in earlier if (x.device.backend, x.implementation) == (now.device.backend, now.implementation)
            ]
            if now.digest and alike and all(each.digest != now.digest for each in alike):
                name = now.device.name if registered()[now.device.backend].devices_option else now.implementation
                yield f"{name} has changed since it was measured."

    def _waiting(self) -> list[RecordedRow]:
        return [row for row in self.recording.rows if row.line not in self._reasons]

    def _leave_out(self, row: RecordedRow, reason: str) -> None:
        self._reasons[row.line] = reason

    def _left_out(self) -> list[str]:
        labels = defaultdict[str, list[str]](list)
        for row in self.recording.rows:
            if reason := self._reasons.get(row.line):
                labels[reason].append(row.label)
        return [f"{_counted(len(x))} could not be replayed ({_some(x)}): {reason}." for reason, x in labels.items()]

    def _nothing_left(self) -> NnbenchError:
        return InputError(f"{self.recording.path}: {' '.join(self._left_out())}")


def _counted(rows: int) -> str:
    return f"{rows:,} row{'s' * (rows != 1)}"


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + " and more" * (len(names) > _MOST_NAMED)


def _counterpart(row: RecordedRow, devices: list[Device] | str) -> Device | str:
    """Returns the device of that name, or else one of that kind, or why there is none. A program must have the name."""
    if isinstance(devices, str):
        return f"{row.backend} is not available: {devices}"
    alike = [each for each in devices if each.name == row.device]
    if not registered()[row.backend].devices_option:
        alike = alike or [each for each in devices if each.kind == row.device_kind]
    nearest = min(alike, key=lambda each: each.index != row.device_index, default=None)
    return nearest or f"{row.backend} has no device like {shown(row.device)}"


def _settings(row: RecordedRow, target: Target) -> Settings:
    """A library's `variant` is its own choice, unless it was forced."""
    names = target.setting_names
    settings = {MEMORY_FORMAT: PLAIN} if MEMORY_FORMAT in names and not target.kernel else {}
    settings |= {name: value for name, value in row.settings.items() if name in names}
    if target.variant in forceable(target.device.backend):
        return settings | {"variant": target.variant}
    own = target.has_kernels and not target.kernel and row.variant in VARIANTS
    return settings | ({"variant": row.variant} if own else {})

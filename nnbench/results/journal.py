"""The append-only record of a run."""

import io
import json
import os
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

from pydantic import Field, TypeAdapter

from nnbench.results import migrations
from nnbench.results.packed import PackedRounds
from nnbench.results.records import PASSING, Dropped, End, HostRecord, Record, Retried, Round, RunEntry, Start
from nnbench.support import document
from nnbench.support.errors import InputError, StorageError, os_errors, shown

First = TypeVar("First", bound=Start)
Entry = TypeVar("Entry", bound=Record)

_UNCOMPARED = {"tensors", "parameters", "model"}


class BaseJournal(ABC, Generic[First, Entry]):
    """Any command's journal. It keeps its records in memory too; with no path, only there."""

    command: ClassVar[str]
    """The first line names it, unless it is `run`."""
    lines: ClassVar[TypeAdapter[Any]]

    def __init__(self, start: First, csv: Path | None = None) -> None:
        self.start, self.csv = start, csv

    @abstractmethod
    def remember(self, record: Entry) -> None:
        """Raise ValueError for a record that is outside the plan."""

    @abstractmethod
    def other_cases(self, new: First) -> str:
        """What the run was begun with, if `new` has other cases."""

    def add(self, record: Entry) -> None:
        self.append(record)
        self.remember(record)

    def append(self, record: First | Entry) -> None:
        if self.csv:
            path = self.csv.with_suffix(".jsonl")
            with storing(path), path.open("ab") as file:
                file.write(record.model_dump_json().encode() + b"\n")

    @classmethod
    def create(cls, start: First, csv: Path | None) -> Self:
        for path in (csv, csv.with_suffix(".jsonl")) if csv else ():
            with storing(path):
                path.unlink(missing_ok=True)
        journal = cls(start, csv)
        journal.append(start)
        return journal

    @classmethod
    def read(cls, csv: Path) -> Self:
        if not (whole := _whole_lines(path := csv.with_suffix(".jsonl"))).strip():
            raise InputError(f"the journal {path} is missing or empty; restore it")
        return cls._parse(whole, path, csv)

    @classmethod
    def resume(cls, start: First, csv: Path) -> Self:
        """Continue an earlier run of the same plan, or begin one if there is none."""
        if not (whole := _whole_lines(path := csv.with_suffix(".jsonl"))).strip():
            if csv.exists():
                raise InputError(f"{csv} cannot be resumed without its journal, {path}; restore that, or use --force")
            return cls.create(start, csv)
        journal = cls._parse(whole, path, csv)
        if difference := _difference(journal.start, start) or journal.other_cases(start):
            raise InputError(f"{csv} was begun with {difference}; repeat its command, or choose another -o")
        with storing(path):
            os.truncate(path, len(whole))
        journal.append(start.model_copy(update={"run_id": journal.start.run_id, "cases": []}))
        return journal

    @classmethod
    def _parse(cls, data: bytes, path: Path, csv: Path) -> Self:
        journal = None
        for number, line in enumerate(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace", "\n"), 1):
            if not line.strip():
                continue
            try:
                if not journal:
                    cls._require_own(first := json.loads(line), path)
                    upgrade = migrations.JournalUpgrade(first)
                record: Any = cls.lines.validate_json(upgrade.line(line))
                if record.type == "start":
                    journal = journal or cls(record, csv)
                elif journal:
                    journal.remember(record)
                else:
                    raise ValueError(record)
            except (ValueError, AttributeError):
                fix = "remove it, or start again with --force"
                raise InputError(f"{path}:{number}: not a journal's line; {fix}") from None
        assert journal
        for line in upgrade.last_lines():
            journal.remember(cls.lines.validate_json(line))
        return journal

    @classmethod
    def _require_own(cls, first: dict[str, Any], path: Path) -> None:
        migrations.require_known(first.get("format"), path)
        if first.get("type") == "start" and (command := first.get("command", "run")) != cls.command:
            raise InputError(f"{path} was written by `nnbench {command}`; resume it with that, or choose another -o")


class Journal(BaseJournal[Start, RunEntry]):
    command, lines = "run", TypeAdapter(Annotated[Start | RunEntry, Field(discriminator="type")])

    def __init__(self, start: Start, csv: Path | None = None) -> None:
        super().__init__(start, csv)
        self.rounds = PackedRounds()
        self.targets = list(start.targets)
        self.hosts: dict[str, HostRecord] = {}
        self.targets_by_host: dict[str, range] = {}
        self.finished = False

    def never_ran(self) -> list[str]:
        """A line for each kernel or program of the user's whose rows are all unsupported."""
        reasons, ran = dict[str, str](), set[str]()
        for case, index in sorted(self.rounds):
            if (target := self.targets[index]).digest:
                name, last = target.implementation if target.op else target.device.name, self.rounds[case, index][-1]
                reasons.setdefault(label := f"{name} on {target.device.backend}", last.message)
                ran.update([label] * (last.status != "unsupported"))
        return [f"{label} ran on no case: {reason}" for label, reason in reasons.items() if label not in ran]

    def retry_failed(self) -> None:
        for (case, target), rounds in list(self.rounds.items()):
            if rounds[-1].status not in PASSING:
                self.add(Retried(case=case, target=target))

    def remember(self, record: RunEntry) -> None:
        self.finished = isinstance(record, End)
        match record:
            case End():
                pass
            case Retried():
                self.rounds.discard((record.case, record.target))
            case Round() if record.case < len(self.start.cases) and record.target < len(self.targets):
                self.rounds.add(record)
            case HostRecord() if record.name not in self.hosts:
                self.hosts[record.name] = record
                self.targets_by_host[record.name] = range(len(self.targets), len(self.targets) + len(record.targets))
                self.targets += record.targets
            case Dropped() if record.host in self.hosts:
                for target in self.targets_by_host[record.host]:
                    self.rounds.discard((record.case, target))
            case _:
                raise ValueError(record)

    def other_cases(self, new: Start) -> str:
        old = self.start
        if len(old.cases) != len(new.cases):
            return f"{len(old.cases)} cases, not {len(new.cases)}"
        for before, now in zip(old.cases, new.cases, strict=True):
            # The id stands for the parameters, to which a later release may add one with a default.
            if before.model_dump(exclude=_UNCOMPARED) != now.model_dump(exclude=_UNCOMPARED):
                return f"other cases ({before.case} was {before.case_id}, with a count of {before.count})"
        return ""


def storing(path: Path) -> AbstractContextManager[None]:
    fix = ". Finished measurements are kept; mend that, then run the same command with -o and --resume"
    return os_errors(f"{path}: cannot be written", fix, StorageError)


def _whole_lines(path: Path) -> bytes:
    document.require_regular(path)
    with os_errors(f"{path}: cannot be read"):
        data = path.read_bytes() if path.exists() else b""
    return data[: data.rfind(b"\n") + 1]  # a kill or a full disk may have torn the last line


def _difference(old: Start, new: Start) -> str:
    if old.nnbench_version != new.nnbench_version:
        return f"nnbench {old.nnbench_version}"
    if old.label != new.label:
        return f"the label {shown(old.label)}" if old.label else "no label"
    if old.cluster != new.cluster:
        return {"": "no --cluster", "whole": "--cluster and no --split", "split": "--cluster and --split"}[old.cluster]
    for key, value in old.settings.items():
        if key != "timeout" and value != new.settings.get(key):  # a longer time-out changes no measurement
            return f"{key} {value}, not {new.settings.get(key)}"
    if old.targets != new.targets:
        names = (
            f"{each.implementation} on {each.device.backend}:{each.device.index} of {each.host}" for each in old.targets
        )
        return f"other backends, drivers, kernels or builds of a program ({', '.join(names)})"
    return ""

"""Keeps each host busy with a chunk of cases, and journals what comes back. A chunk's thread only passes messages."""

import queue
import shutil
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from nnbench.options import FOLDERS
from nnbench.results.journal import Journal, storing
from nnbench.results.records import End, Round
from nnbench.results.tuning_cache import TuningCache
from nnbench.runner.job import Job
from nnbench.runner.observer import Observer
from nnbench.support import atomic
from nnbench.support.errors import NnbenchError, StorageError
from nnbench.tools.cluster import calls, remote_call
from nnbench.tools.cluster.assignment import Assignment
from nnbench.tools.cluster.connection import Cluster, Host, Lost
from nnbench.tools.cluster.members import Member, admit
from nnbench.tools.cluster.runner import PIECE_BYTES

_MOST_TRIES = 3
"""A host is given up after this many tries in a row that bring no round."""
_STOP_SECONDS = 2.0


@dataclass
class _Chunk:
    member: Member
    cases: list[int]
    started: float = field(default_factory=time.monotonic)


class Dispatch:
    def __init__(self, cluster: Cluster, job: Job, members: list[Member], journal: Journal, observer: Observer) -> None:
        self._cluster, self._job, self._journal, self._observer = cluster, job, journal, observer
        self._members = {member.host.name: member for member in members}
        admit([member.record for member in members], journal)
        self._assignment = Assignment(job, journal, self._members)
        self._cache = TuningCache(job.options.tune_cache) if job.options.tune and job.options.tune_cache else None
        self._inbox: queue.SimpleQueue[tuple[_Chunk, str, tuple[Any, ...]]] = queue.SimpleQueue()
        self._busy: dict[str, threading.Thread] = {}
        self._pace: dict[str, float] = {}
        self._tries: Counter[str] = Counter()
        self._noted: set[str] = set()
        self._stop = threading.Event()

    def run(self, after_record: Callable[[], None]) -> None:
        self._announce_hosts()
        try:
            self._hand_out()
            while self._busy:
                chunk, kind, values = self._inbox.get()
                self._receive(chunk, kind, values)
                if self._inbox.empty():
                    after_record()
        finally:
            self._stop.set()
            deadline = time.monotonic() + _STOP_SECONDS
            for thread in self._busy.values():
                thread.join(max(0, deadline - time.monotonic()))
        self._conclude()

    def _announce_hosts(self) -> None:
        for name, member in self._members.items():
            for device in dict.fromkeys(target.device for target in member.targets):
                self._observer.note(f"{name}: {device.backend}:{device.index} is {device.name} ({device.driver})")
        for group in self._assignment.groups if self._job.options.split else ():
            if present := [name for name in group.hosts if name in self._members]:
                how = "share the cases" if present[1:] else "has no equal here, so it runs every case"
                self._observer.note(f"{', '.join(present)} {how}")
        self._observer.begin([], *self._assignment.steps())

    def _conclude(self) -> None:
        left = {", ".join(group.hosts): len(self._assignment.unfinished(group)) for group in self._assignment.groups}
        if not any(left.values()):
            self._journal.add(End())
        csv, total = self._journal.csv, len(self._job.cases)
        fix = f"; to go on, bring it back and run the same command with: -o {csv} --resume" if csv else ""
        for hosts, count in left.items():
            if count:
                self._observer.note(f"{count:,} of {total:,} cases are unfinished on {hosts}{fix}")

    def _hand_out(self) -> None:
        for name, member in self._members.items():
            if name not in self._busy and (cases := self._assignment.take(name, self._pace.get(name))):
                chunk = _Chunk(member, cases)
                thread = threading.Thread(target=self._run_chunk, args=(chunk, self._arguments(chunk)), daemon=True)
                thread.start()
                self._busy[name] = thread

    def _arguments(self, chunk: _Chunk) -> tuple[Any, ...]:
        """A host sees a job of the chunk's cases alone, and numbers them and its targets from 0."""
        record, cases = chunk.member.record, [self._job.cases[case] for case in chunk.cases]
        job = replace(self._job, cases=cases).with_options(threads=record.threads)
        earlier = [
            each.model_copy(update={"case": own_case, "target": own_target})
            for own_case, case in enumerate(chunk.cases)
            for own_target, target in enumerate(self._journal.targets_by_host[record.name])
            for each in self._journal.rounds.get((case, target), [])
        ]
        ids, known = {case.id for case in cases}, self._cache.winners.values() if self._cache else ()
        return job, chunk.member.targets, earlier, [each for each in known if each.key.case_id in ids]

    def _run_chunk(self, chunk: _Chunk, arguments: tuple[Any, ...]) -> None:
        host = chunk.member.host
        ending: remote_call.Message = "ended", ()
        try:
            with tempfile.TemporaryDirectory(prefix="nnbench-") as spool:
                for kind, values in remote_call.run(self._cluster, host, self._stop, calls.measure, *arguments):
                    if kind == "piece":  # not through the inbox, where tensors could pile up
                        self._save(host, spool, *values)
                    else:
                        self._inbox.put((chunk, kind, values))
        except Lost as lost:
            ending = "lost", self._find_again(host, lost)
        except StorageError as error:
            ending = "fatal", (error,)
        except NnbenchError as error:
            ending = "lost", (error, None)
        except Exception as error:
            ending = "fatal", (error,)
        self._inbox.put((chunk, *ending))

    def _find_again(self, host: Host, lost: Lost) -> tuple[Lost, Host | None]:
        try:
            return lost, None if self._stop.is_set() else self._cluster.find_again(host)
        except Lost as scheduler:
            return scheduler, None

    def _save(self, host: Host, spool: str, option: str, file: str, offset: int, data: bytes) -> None:
        """A file's last piece is a short one. Until then, its pieces wait in the folder `spool`."""
        stem, _, suffix = quote(file, safe="+").rpartition(".")
        if option not in FOLDERS or not (folder := getattr(self._job.options, option)):
            raise NnbenchError(f"it sent {stem}.{suffix}, which nobody asked for")
        path = Path(folder, f"{stem}.{quote(host.name, safe='')}.{suffix}")
        pieces = Path(spool, path.name)
        with storing(path):
            with pieces.open("ab" if offset else "wb") as saved:
                saved.write(data)
            if len(data) < PIECE_BYTES:
                with pieces.open("rb") as whole, atomic.replacing(path) as saved:
                    shutil.copyfileobj(whole, saved)
                pieces.unlink()

    def _receive(self, chunk: _Chunk, kind: str, values: tuple[Any, ...]) -> None:
        name, observer = chunk.member.host.name, self._observer
        match kind, values:
            case "round", (line,):
                record = Round.model_validate_json(line)
                record.case, record.target = (
                    chunk.cases[record.case],
                    self._journal.targets_by_host[name][record.target],
                )
                observer.advance(self._assignment.add(name, record))
                self._tries[name] = 0
            case "working", (case, target, round_):
                observer.working(self._job.cases[chunk.cases[case]], chunk.member.targets[target], round_)
            case "tuned", (case, target, winner):
                observer.tuned(self._job.cases[chunk.cases[case]], chunk.member.targets[target], winner)
                if self._cache:
                    self._cache.keep(winner, observer.note)
            case "note", (text,) if (line := f"{name}: {text}") not in self._noted:
                self._noted.add(line)
                observer.note(line)
            case "printed", (text,):
                observer.printed(text)
            case "tensor", (title, array):
                observer.tensor(title, array)
            case "ended", ():
                self._pace[name] = (time.monotonic() - chunk.started) / len(chunk.cases)
            case "lost", (error, found):
                self._lose(chunk, error, found)
            case "fatal", (error,):
                raise error
        if kind in ("ended", "lost"):
            del self._busy[name]
            self._hand_out()

    def _lose(self, chunk: _Chunk, error: Exception, found: Host | None) -> None:
        name = chunk.member.host.name
        self._assignment.give_back(name, chunk.cases)
        self._tries[name] += 1
        if found and self._tries[name] < _MOST_TRIES:
            chunk.member.host = found
            self._observer.note(f"{name} was cut off ({error}), and goes on through {found.worker}")
        else:
            successors = ", ".join(self._assignment.leave(name))
            del self._members[name]
            self._observer.note(f"{name} is lost: {error}{f'; its cases go to {successors}' if successors else ''}")

"""What a host can be asked to do. Each runs in a runner of its own, and is the local code with its output passed on."""

import re
import shutil
import tempfile
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from nnbench.backends.registry import registered
from nnbench.options import FOLDERS
from nnbench.problems.case import Case
from nnbench.results.records import HostRecord, Round
from nnbench.results.tuning_cache import TuningCache, Winner
from nnbench.runner.job import Job
from nnbench.runner.observer import Observer
from nnbench.runner.rounds import Rounds
from nnbench.runner.targets import Target
from nnbench.runner.workers import survey as surveys
from nnbench.support import host
from nnbench.support.errors import InputError
from nnbench.tensors.tensor import Array
from nnbench.tools.cluster.runner import PIECE_BYTES, Send


def survey(send: Send) -> list[surveys.Finding]:
    return surveys.survey(partial(send, "note"))


def describe(send: Send, job: Job, name: str) -> tuple[HostRecord, list[Target]]:
    job = job.here()
    targets = [replace(target, host=name) for target in job.targets(partial(send, "note"))]
    for device in (target.device for target in targets):
        listed = registered()[device.backend].devices_option
        if listed and not shutil.which(command := getattr(job.options, listed)[device.name][0]):
            raise InputError(f"{command} is no executable there, and programs do not travel; install it at that path")
    start = replace(job, cases=[]).start_record(targets)
    record = HostRecord(
        name=name,
        threads=job.threads,
        processor=_processor(),
        provenance=start.provenance,
        targets=start.targets,
        ops=[sorted(target.ops) for target in targets],
    )
    return record, targets


def measure(send: Send, job: Job, targets: list[Target], earlier: list[Round], winners: list[Winner]) -> None:
    """`winners` are those of the client's `tune_cache`, if it names one."""
    saved = Path(tempfile.mkdtemp())
    own = {option: str(saved / option) for option in (*FOLDERS, "tune_cache")}
    for option in FOLDERS:
        (saved / option).mkdir()
    job = job.with_options(**{key: path for key, path in own.items() if getattr(job.options, key)})
    if job.options.tune_cache:
        TuningCache(job.options.tune_cache).add(*winners)
    rounds = Rounds(job, targets, _Relay(send, job, targets))
    for record in earlier:
        rounds.journal.add(record)
    with closing(rounds.trials()) as trials:
        for trial in trials:
            for path in saved.glob("*/*"):  # the files go first, so that a round in the client's journal has them
                with path.open("rb") as file:
                    for offset in range(0, path.stat().st_size + 1, PIECE_BYTES):
                        send("piece", path.parent.name, path.name, offset, file.read(PIECE_BYTES))
                path.unlink()
            send("round", trial.record.model_dump_json())


class _Relay(Observer):
    def __init__(self, send: Send, job: Job, targets: list[Target]) -> None:
        self._send, self._verbose, self._targets = send, job.options.verbose, targets
        self._cases = {id(case): index for index, case in enumerate(job.cases)}

    def note(self, text: str) -> None:
        self._send("note", text)

    def working(self, case: Case, target: Target, round_: int) -> None:
        self._send("working", self._cases[id(case)], self._targets.index(target), round_)

    def tuned(self, case: Case, target: Target, winner: Winner) -> None:
        self._send("tuned", self._cases[id(case)], self._targets.index(target), winner)

    def printed(self, text: str) -> None:
        if self._verbose and text:
            self._send("printed", text)

    def tensor(self, name: str, values: Array) -> None:
        self._send("tensor", name, values)


def _processor() -> str:
    """Linux gives most Arm processors no name but aarch64, so their cores' part numbers tell them apart."""
    parts: list[str] = []
    with suppress(OSError):
        parts = re.findall(r"^CPU part\s*: (\S+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return " ".join([host.cpu_name(), *sorted(set(parts))])

"""The append-only record of a run, and the lock that keeps a second run out of it."""

import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from nnbench.errors import InputError, StorageError
from nnbench.results.records import FORMAT, LINE, Round, Start


class Journal:
    """Keeps its records in memory too. With no path, only there."""

    def __init__(self, start: Start, csv: Path | None = None) -> None:
        self.start, self.csv = start, csv
        self.rounds: dict[tuple[int, int], list[Round]] = {}
        """By case and target."""

    def add(self, record: Round) -> None:
        self.append(record)
        self.remember(record)

    def remember(self, record: Round) -> None:
        self.rounds.setdefault((record.case, record.target), []).append(record)

    def append(self, record: Start | Round) -> None:
        if self.csv:
            path = self.csv.with_suffix(".jsonl")
            with storing(path), path.open("ab") as file:
                file.write(record.model_dump_json().encode() + b"\n")


@contextmanager
def storing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"{path}: cannot be written: {error.strerror}. Finished measurements are kept; "
            "mend that, then run the same command with -o and --resume"
        ) from None


def file_name(text: str) -> str:
    """The user's text as part of a file's name, and nothing more."""
    return re.sub(r"[^\w+-]+", "_", text)[:80]


@contextmanager
def claim(output: str, workload: str, overwrite: bool) -> Iterator[Path]:
    """Hold a CSV's path and its journal's. With no `output`, a new one under `results/`."""
    if output and Path(output).suffix.lower() != ".csv":
        raise InputError(f"{output}: the output's name must end in .csv")
    stem = f"results/{file_name(workload)}-{time.strftime('%Y%m%d-%H%M%S')}"
    names = [output] if output else (f"{stem}{f'-{n}' if n > 1 else ''}.csv" for n in itertools.count(1))
    for csv in map(Path, names):
        try:
            csv.parent.mkdir(parents=True, exist_ok=True)
            if csv.is_dir():
                raise InputError(f"{csv} is a folder; name a file")
            lock = FileLock(csv.with_suffix(".lock"), timeout=0)
            lock.acquire()
        except Timeout:
            if output:
                raise InputError(f"{csv}: another run is writing it; wait for that, or choose another -o") from None
            continue
        except OSError as error:
            raise InputError(f"{csv}: cannot be written: {error.strerror}; choose another -o") from None
        try:
            taken = next((path for path in (csv, csv.with_suffix(".jsonl")) if path.exists()), None)
            if taken and output and not overwrite:
                raise InputError(f"{taken} exists; add --resume to continue it, or --force to replace it")
            if output or not taken:
                yield csv
                return
        finally:
            with suppress(OSError):
                os.unlink(lock.lock_file)
            lock.release()


def create(start: Start, csv: Path | None) -> Journal:
    for path in (csv, csv.with_suffix(".jsonl")) if csv else ():
        with storing(path):
            path.unlink(missing_ok=True)
    journal = Journal(start, csv)
    journal.append(start)
    return journal


def resume(start: Start, csv: Path) -> Journal:
    """Continue an earlier run of the same plan, or begin one if there is none."""
    path = csv.with_suffix(".jsonl")
    try:
        data = path.read_bytes() if path.exists() else b""
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    whole = data[: data.rfind(b"\n") + 1]  # a kill or a full disk may have torn the last line
    if not whole.strip():
        if csv.exists():
            raise InputError(f"{csv} cannot be resumed without its journal, {path}; restore that, or use --force")
        return create(start, csv)
    journal = _parse(whole, path, csv)
    if difference := _difference(journal.start, start):
        raise InputError(f"{csv} was begun with {difference}; repeat its command, or choose another -o")
    with storing(path):
        os.truncate(path, len(whole))
    journal.append(start.model_copy(update={"run_id": journal.start.run_id, "cases": []}))
    return journal


def _parse(data: bytes, path: Path, csv: Path) -> Journal:
    journal = None
    for number, line in enumerate(data.decode("utf-8-sig", "replace").split("\n"), 1):
        if not line.strip():
            continue
        try:
            if not journal and (newer := json.loads(line).get("format", FORMAT)) != FORMAT:
                raise InputError(f"{path} has format {newer}, and this nnbench knows {FORMAT}; upgrade nnbench")
            record = LINE.validate_json(line)
            if isinstance(record, Start):
                journal = journal or Journal(record, csv)
            elif journal and record.case < len(journal.start.cases) and record.target < len(journal.start.targets):
                journal.remember(record)
            else:
                raise ValueError(record)
        except (ValidationError, ValueError, AttributeError):
            raise InputError(f"{path}:{number}: not a journal's line; remove it, or start again with --force") from None
    assert journal
    return journal


def _difference(old: Start, new: Start) -> str:
    if old.nnbench_version != new.nnbench_version:
        return f"nnbench {old.nnbench_version}"
    for key, value in old.settings.items():
        # A longer time-out changes no measurement.
        if key != "timeout" and value != new.settings.get(key):
            return f"{key} {value}, not {new.settings.get(key)}"
    if old.targets != new.targets:
        names = (
            f"{each.implementation} on {each.device.backend}:{each.device.index} of {each.host}" for each in old.targets
        )
        return f"other backends, drivers or kernels ({', '.join(names)})"
    if len(old.cases) != len(new.cases):
        return f"{len(old.cases)} cases, not {len(new.cases)}"
    for before, now in zip(old.cases, new.cases, strict=True):
        if before.model_dump(exclude={"tensors"}) != now.model_dump(exclude={"tensors"}):
            return f"other cases ({before.case} was {before.case_id}, with a count of {before.count})"
    return ""

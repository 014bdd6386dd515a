"""What outlasts a run, such as tuning winners: a file of JSON lines that only grows, where the last word holds."""

import json
from pathlib import Path
from typing import TypeVar

import platformdirs
from pydantic import ValidationError

from nnbench.results import migrations
from nnbench.results.records import Record
from nnbench.support import document
from nnbench.support.errors import InputError, StorageError, os_errors


class Stored(Record):
    format: int = migrations.FORMAT


Kept = TypeVar("Kept", bound=Stored)


def in_cache_folder(name: str) -> Path:
    return platformdirs.user_cache_path("nnbench") / name


def read_all(path: Path, kind: type[Kept], what: str = "") -> list[Kept]:
    """A cache must never stop a run, so what cannot be read is passed over.

    A file that the user named may be of another kind, and must then not be added to. `what` says what it should be.
    """
    if what:
        document.require_regular(path)
    try:
        lines = path.read_text("utf-8-sig", "replace").replace("\0", "\n").split("\n")  # a crash leaves zeros
    except OSError as error:
        if not what or isinstance(error, FileNotFoundError | NotADirectoryError):
            return []
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    records, foreign = [], 0
    for number, line in enumerate(map(str.strip, lines), 1):
        try:
            if line:
                records.append(kind.model_validate(migrations.stored_line(json.loads(line), path)))
        except InputError:
            if what:
                raise
        except (ValueError, AttributeError, RecursionError) as error:
            torn = line.startswith("{") and not isinstance(error, ValidationError)  # by a kill, or a full disk
            foreign = foreign or (0 if torn else number)
    if what and foreign and not records:
        raise InputError(f"{path}:{foreign}: not a line of {what}; remove it, or name another file")
    return records


def append(path: Path, *records: Stored) -> None:
    """In one write, so that runs can share a file, and on a new line, in case the last is torn."""
    with os_errors(f"{path}: cannot be written", kind=StorageError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab", buffering=0) as file:
            file.write("".join(f"\n{record.model_dump_json()}" for record in records).encode())

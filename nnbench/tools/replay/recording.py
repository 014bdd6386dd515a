"""What a result says of how it was made. Its journal, if that lies beside it, says more than its CSV."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from nnbench.analysis.load import load
from nnbench.kernels.launch import Settings
from nnbench.options import Config
from nnbench.results.journal import Journal
from nnbench.results.records import CaseRecord
from nnbench.runner.targets import BUILTIN
from nnbench.support import bundled
from nnbench.support.errors import InputError, shown, suggest
from nnbench.workload.expand import selects

_REPEATED = {
    "threads",
    "cores",
    "seed",
    "cache",
    "check_only",
    "strict",
    "sanitize",
    "atol",
    "rtol",
    "timeout",
    "energy",
}
_REPEATED |= {"rounds", "max_rounds", "interval", "warmup", "min_time", "max_time", "min_samples", "precision"}
"""Only these options are taken from a journal. None of them names a file, a variable or an address."""

CaseKey = tuple[str, str, str]


class RecordedRow(NamedTuple):
    line: int
    case: CaseKey
    op: str
    backend: str
    device: str
    device_index: int
    device_kind: str
    implementation: str
    threads: int | None
    variant: str
    settings: Settings
    tuned: bool

    @property
    def label(self) -> str:
        return f"{self.case[1]} on {self.backend}" + f" {self.implementation}" * (self.implementation != BUILTIN)


class Recording:
    def __init__(self, path: str, only: Sequence[str], backends: Sequence[str]) -> None:
        self.path = Path(os.path.expanduser(path))
        self.path = self.path.with_suffix(".csv") if self.path.suffix.lower() == ".jsonl" else self.path
        self.frame = _selected(load(self.path, "round_medians_us"), only, backends)
        self.journal: Journal | None = None
        if self.path.with_suffix(".jsonl").exists():
            journal = Journal.read(self.path)
            self.journal = journal if set(self.frame["run_id"]) == {journal.start.run_id} else None
        cases = self.journal.start.cases if self.journal else []
        self.cases: Mapping[CaseKey, CaseRecord] = {(each.workload, each.case, each.case_id): each for each in cases}
        self.rows = list(self._rows())

    @property
    def options(self) -> dict[str, Any]:
        """Returns them as flags."""
        frame, config = self.frame, self.frame["config"].iloc[0]
        flags: dict[str, Any] = {"config": config} if config in bundled.files("configs") else {}
        if self.journal:
            flags |= {key: value for key, value in self.journal.start.settings.items() if key in _REPEATED}
        else:
            caches = set(frame["cache"]) - {"warm", ""}
            flags |= {"seed": frame["seed"].iloc[0] or None, "cache": min(caches, default="warm")}
            flags |= (
                {"check_only": True} if frame["median_us"].isna().all() else {"rounds": frame["rounds"].median() // 1}
            )
        counts = sorted({each.threads for each in self.rows if each.threads and each.device_kind == "cpu"})
        return flags | ({"threads": counts} if counts else {})

    def unrepeated(self, given: Config) -> Iterator[str]:
        """Yields a sentence for each condition that a replay with these options lacks."""
        if not self.journal:
            yield f"{self.path} has no journal, so only its config, seed, threads, cache and rounds are known."
            return
        start = self.journal.start
        if (remote := start.provenance.get("remote")) and not given.remote:
            yield f"It was measured on {shown(remote)}, and is replayed here. Give --remote to use that device."
        variables = {each.partition("=")[0] for each in map(str, start.settings.get("device_env", ()))}
        if unset := sorted(variables - {each.partition("=")[0] for each in given.device_env}):
            yield f"It was measured with {', '.join(map(shown, unset))} set. Give --device-env to set that again."

    def _rows(self) -> Iterator[RecordedRow]:
        for row in self.frame.to_dict("records"):
            implementation = re.sub(r" ?threads=\d+$", "", row["implementation"]) or BUILTIN
            device = row["backend"], row["device"], row["device_index"], row["device_kind"]
            threads, settings = int(row["threads"]) if row["threads"] > 0 else None, {}
            with suppress(ValueError):  # a row whose rounds differed has several
                settings = dict(word.split("=", 1) for word in shlex.split(row["settings"]))
            case, how = (row["workload"], row["case"], row["case_id"]), (row["variant"], settings, row["tuned"] == 1)
            yield RecordedRow(row["line"], case, row["op"], *device, implementation, threads, *how)


def _selected(frame: pd.DataFrame, only: Sequence[str], backends: Sequence[str]) -> pd.DataFrame:
    for flag, column, patterns in (("--only", "case", only), ("--backend", "backend", backends)):
        names, kept = list(frame[column].unique()), set[str]()
        for pattern in patterns:
            if not (matched := {name for name in names if selects(pattern, name)}):
                raise InputError(f"{flag} {shown(pattern)} matches no row; {suggest(pattern, names[:1000])}")
            kept |= matched
        frame = frame[frame[column].isin(kept)] if patterns else frame
    return frame.reset_index(drop=True)

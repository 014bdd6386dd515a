"""benchdnn's batch files: problems, and the options that hold for those after them."""

import itertools
import math
import os
import re
from pathlib import Path

from nnbench.support import document, schema
from nnbench.support.errors import Unsupported, shown
from nnbench.workload.faults import reported_at
from nnbench.workload.importers.benchdnn import descriptors
from nnbench.workload.importers.benchdnn.words import COMMAND, split
from nnbench.workload.importers.mapping.findings import Findings, build
from nnbench.workload.reader import MAX_CASES, too_many_cases

_SIGN = re.compile(rb"(?:^|\r)[^\w#\n]{0,80}(?:(?:(?:g|mb|[io]c|i[dhw])\d+_?){2}|\d+x\d|--[a-z-]+[=\s])", re.I | re.M)
_WORKLOAD = re.compile(rb"cases[\"']?\s*:", re.I)
_DRIVERS = ("conv", "ip", "matmul", "pool", "softmax")
_OTHER_DRIVERS = (
    *("binary", "bnorm", "brgemm", "concat", "deconv", "eltwise", "gnorm", "lnorm", "lrn", "prelu", "reduction"),
    *("reorder", "resampling", "rnn", "shuffle", "sum", "zeropad"),
)
"""Their problems can look just like those of the five drivers that are read."""
_SWEPT = ("mb", "alg", "axis")
_MAX_DEPTH = 20
_NAME = re.compile(r"(?<=[\d_])[nN]")


def recognises(head: bytes) -> bool:
    signs = _SIGN.search(head) or COMMAND.search(head.decode("latin-1"))
    return b"\0" not in head and bool(signs) and not _WORKLOAD.search(re.sub(rb"#[^\r\n]*", b"", head))


def read(path: Path) -> Findings:
    batch = _BatchReader(path)
    batch.include(path, 0)
    return batch.findings


class _BatchReader:
    def __init__(self, path: Path) -> None:
        self.findings = Findings(path, f"The benchdnn problems of {path.name}", named=50)
        folder = path.resolve().parent
        self._driver = folder.name if folder.name in _OTHER_DRIVERS and folder.parent.name == "inputs" else ""
        self._options: dict[str, list[str]] = {}
        self._words, self._grouped = 0, False
        self._files: dict[Path, list[tuple[str, str]]] = {}

    def include(self, path: Path, depth: int) -> None:
        """Quotes no word of an included file but a well-formed problem, since `--batch` may name any file at all."""
        if (file := path.resolve()) not in self._files:
            self._files[file] = list(itertools.islice(split(path), MAX_CASES + 1))
        words = self._files[file]
        if (total := self._words + len(words)) > MAX_CASES:
            raise too_many_cases(words[-1][0])
        self._words = total
        for place, word in words:
            with reported_at(place if depth else f"{place}: {shown(word)}"):
                if word.startswith("--batch="):
                    self.include(_included(path, word.partition("=")[2], place, depth), depth + 1)
                elif word.startswith("--"):
                    self._option(word, place if depth else word)
                else:
                    self._problem(word, place, not depth or descriptors.well_formed(_NAME.split(word)[0]))

    def _option(self, word: str, label: str) -> None:
        key, _, text = word[2:].lower().partition("=")
        if key in (*_DRIVERS, *_OTHER_DRIVERS):
            self._driver, self._options, self._grouped = key, {}, False
        elif key == "reset":
            self._options, self._grouped = {}, False
        elif key == "grouped":
            self._grouped = bool(text)
        elif key in _SWEPT:
            if key != "alg" and not re.fullmatch(r"[0-9,]*", text):
                raise ValueError(f"--{key} takes whole numbers with commas between them; correct it")
            self._options[key] = text.split(",")
        elif key:
            reason = "only --mb, --alg, --axis and --batch are read; cases are float32 forward passes"
            self.findings.note("left out", "option", label, reason)

    def _problem(self, word: str, place: str, quoted: bool) -> None:
        if self._grouped or self._driver in _OTHER_DRIVERS:
            kind = "grouped" if self._grouped else self._driver
            self.findings.note("left out", "problem", word if quoted else place, f"nnbench reads no {kind} problems")
            return
        descriptor, name, count = _named(word)
        self._words += math.prod(map(len, self._options.values())) - 1
        if self._words > MAX_CASES:
            raise too_many_cases(place)
        seen = set()
        for point in itertools.product(*self._options.values()):
            options = {key: text for key, text in zip(self._options, point, strict=True) if text}
            try:
                problem = descriptors.parse(descriptor, name, options)
                op = build(problem.op, problem.values)
            except Unsupported as error:
                self.findings.note("left out", "problem", name, str(error))
                continue
            except ValueError as error:
                self.findings.note("left out", "problem", f"{shown(word)} at " * quoted + place, str(error))
                return
            if op not in seen:
                seen.add(op)
                self.findings.add(name, op, place, count)
                for verdict, reason in problem.notes:
                    self.findings.note(verdict, op.name, name, reason)


def _named(word: str) -> tuple[str, str, int]:
    """Returns the descriptor, the name and the count of `ic8oc8n"name*4"`."""
    if word.count('"') % 2:
        raise ValueError("the name has no closing quote; add it, or copy the file again if it was cut short")
    descriptor, *named = _NAME.split(word, maxsplit=1)
    name = "".join(named).replace('"', "")
    if counted := re.fullmatch(r"(.*)\*(\d+)", name):
        return descriptor, counted[1] or descriptor.strip("_"), schema.integer(counted[2], 1)
    return descriptor, name or descriptor.strip("_"), 1


def _included(path: Path, name: str, place: str, depth: int) -> Path:
    if depth >= _MAX_DEPTH:
        raise ValueError(f"files include each other more than {_MAX_DEPTH} deep; remove the loop")
    # benchdnn is usually run from the folder above `inputs`, and a command names its file from there.
    folders = path.parent, *(each.parent for each in path.resolve().parents if each.name == "inputs")
    if not (found := next((each / name for each in folders if os.path.exists(each / name)), None)):
        raise ValueError(f"there is no such file beside {path.name}; copy it there")
    document.require_regular(found, place)
    return found

"""benchdnn's batch files: problems, and the options that hold for those after them."""

import itertools
import math
import re
from pathlib import Path

from nnbench import document, schema
from nnbench.errors import InputError, Unsupported, shown
from nnbench.importers.benchdnn import descriptors
from nnbench.importers.mapping.findings import Findings, build
from nnbench.workload.reader import MAX_CASES, too_many_cases

_WORD = re.compile(r'(?:[^\s"#]|"[^"]*"?)+|#.*')
_SIGN = re.compile(rb"(?:^|\r)[^\w#\n]{0,80}(?:(?:(?:g|mb|[io]c|i[dhw])\d+_?){2}|\d+x\d|--[a-z]+[=\s])", re.I | re.M)
_WORKLOAD = re.compile(rb"cases[\"']?\s*:", re.I)
_DRIVERS = ("conv", "ip", "matmul", "pool", "softmax")
_OTHER_DRIVERS = (
    *("binary", "bnorm", "brgemm", "concat", "deconv", "eltwise", "gnorm", "lnorm", "lrn", "prelu", "reduction"),
    *("reorder", "resampling", "rnn", "shuffle", "sum", "zeropad"),
)
"""Their problems can look just like those of the five."""
_SWEPT = ("mb", "alg", "axis")
_MAX_DEPTH = 20


def recognises(head: bytes) -> bool:
    return b"\0" not in head and bool(_SIGN.search(head)) and not _WORKLOAD.search(re.sub(rb"#[^\r\n]*", b"", head))


def read(path: Path) -> Findings:
    batch = _Batch(path)
    batch.include(path, 0)
    return batch.findings


class _Batch:
    def __init__(self, path: Path) -> None:
        self.findings = Findings(path, f"The benchdnn problems of {path.name}", named=50)
        folder = path.resolve().parent
        self._driver = folder.name if folder.name in _OTHER_DRIVERS and folder.parent.name == "inputs" else ""
        self._options: dict[str, list[str]] = {}
        self._words = 0

    def include(self, path: Path, depth: int) -> None:
        try:
            text = document.read_bytes(path).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(f"{path}: not text at byte {error.start} ({error.reason}); save it as UTF-8") from None
        words = []
        for number, line in enumerate(text.replace("\\\n", "\n").replace("\\\r", "\r").splitlines(), 1):
            words += [(f"{path}:{number}", word) for word in _WORD.findall(line) if not word.startswith("#")]
            if self._words + len(words) > MAX_CASES:
                raise too_many_cases(f"{path}:{number}")
        self._words += len(words)
        for place, word in words:
            try:
                if word.startswith("--batch="):
                    self.include(_included(path, word.partition("=")[2], depth), depth + 1)
                elif word.startswith("--"):
                    self._option(word)
                else:
                    self._problem(word, place)
            except ValueError as error:
                raise InputError(f"{place}: {shown(word)}: {error}") from None

    def _option(self, word: str) -> None:
        key, _, text = word[2:].lower().partition("=")
        if key in (*_DRIVERS, *_OTHER_DRIVERS):
            self._driver, self._options = key, {}
        elif key == "reset":
            self._options = {}
        elif key in _SWEPT:
            self._options[key] = text.split(",")
        elif key:
            reason = "only --mb, --alg, --axis and --batch are read; cases are float32 forward passes"
            self.findings.note("left out", "option", word, reason)

    def _problem(self, word: str, place: str) -> None:
        if self._driver in _OTHER_DRIVERS:
            self.findings.note("left out", "problem", word, f"nnbench reads no {self._driver} problems")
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
            if op not in seen:
                seen.add(op)
                self.findings.add(name, op, place, count)
                for verdict, reason in problem.notes:
                    self.findings.note(verdict, op.name, name, reason)


def _named(word: str) -> tuple[str, str, int]:
    """The descriptor, the name and the count of `ic8oc8n"name*4"`."""
    if word.count('"') % 2:
        raise ValueError("the name has no closing quote; add it, or copy the file again if it was cut short")
    descriptor, *named = re.split(r"(?<=[\d_])[nN]", word, maxsplit=1)
    name = "".join(named).replace('"', "")
    if counted := re.fullmatch(r"(.*)\*(\d+)", name):
        return descriptor, counted[1] or descriptor.strip("_"), schema.integer(counted[2], 1)
    return descriptor, name or descriptor.strip("_"), 1


def _included(path: Path, name: str, depth: int) -> Path:
    if depth >= _MAX_DEPTH:
        raise ValueError(f"files include each other more than {_MAX_DEPTH} deep; remove the loop")
    if not (path.parent / name).is_file():
        raise ValueError(f"there is no such file beside {path.name}; copy it there")
    return path.parent / name

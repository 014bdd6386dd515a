"""Reads a log of any size by line. Each line is one call, so equal lines make one case with a count."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from nnbench.support.errors import Unsupported
from nnbench.workload.faults import reading
from nnbench.workload.importers.logs import ggml, miopen, onednn
from nnbench.workload.importers.mapping.findings import Findings, build
from nnbench.workload.reader import MAX_CASES, too_many_cases

_LIBRARIES = {
    "oneDNN": (onednn.CALL, onednn.parse),
    "MIOpen": (miopen.CALL, miopen.parse),
    "ggml": (ggml.CALL, ggml.parse),
}
"""The groups of each pattern are a call's `kind`, and all that describes the `call`, which the function is given."""
_PIECE = 2**16


def recognises(path: Path) -> bool:
    return any(onednn.SIGN.search(line) or miopen.CALL.search(line) or ggml.CALL.search(line) for line in _lines(path))


def read(path: Path) -> Findings:
    counts, first = Counter[tuple[str, str, str]](), dict[tuple[str, str, str], int]()
    for number, line in enumerate(_lines(path), 1):
        for library, (call, _) in _LIBRARIES.items():
            if found := call.search(line):
                counts[key := (library, found["kind"], found["call"].rstrip())] += miopen.SEARCH not in line
                first.setdefault(key, number)
        if len(first) > MAX_CASES:
            raise too_many_cases(f"{path}:{number}")
    libraries = " and ".join(dict.fromkeys(library for library, *_ in first))
    findings = Findings(path, f"The {libraries} calls of {path.name}")
    for key, number in first.items():
        (library, kind, text), line = key, f"line {number}"
        try:
            if not counts[key]:
                raise Unsupported("the library searched for a kernel for it, and never ran it")
            op = build((spec := _LIBRARIES[library][1](text)).op, spec.values)
        except (Unsupported, ValueError) as error:
            findings.note("left out", kind, line, str(error))
            continue
        findings.add(op.name, op, f"{path}:{number}", counts[key], merge=True)
        for verdict, reason in spec.notes:
            findings.note(verdict, kind, line, reason)
    return findings


def _lines(path: Path) -> Iterator[str]:
    """Yields only the end of a very long line, which is where a call would be."""
    with reading(path), path.open(encoding="utf-8", errors="replace") as file:
        line = ""
        while piece := file.readline(_PIECE):
            line = line[-_PIECE:] + piece
            if line.endswith("\n"):
                yield line
                line = ""
        yield line

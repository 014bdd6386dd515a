"""What an importer finds in a source: its cases, and an account of everything else."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import ValidationError

from nnbench.problems.coverage import Omission, heaviest_first, percent, work_of
from nnbench.problems.models.language import LanguageStep
from nnbench.problems.models.model import Model
from nnbench.problems.ops import Op, Pool
from nnbench.support import schema
from nnbench.support.errors import Unsupported
from nnbench.workload.reader import MAX_CASES, Entry, Value, Workload, too_many_cases

Treatment = Literal["left out", "approximated", "assumed"]

_ORDER = (
    *("mode", "fn", "form", "dtype", "layout", "batch", "heads"),
    *("channels", "depth", "height", "width", "out_channels"),
    *("out_height", "out_width", "multiplier", "groups", "kernel", "stride", "pad", "dilation"),
)
_SHAPES = ("shape", "order", "others", "starts", "ends", "every", "pads", "axes")
_FEW = 2
_MOST_UNKNOWN = 3
_SLIGHT = 0.001


@dataclass
class ImportedCase:
    name: str
    op: Op
    count: int
    place: str

    def values(self) -> dict[str, Any]:
        """Returns the parameters as a person would write them."""
        op = self.op
        values = op.identity() | {key: getattr(op, key) for key in ("mode", "fn") if hasattr(op, key)}
        if isinstance(op, Pool) and op.kernel == op.in_size:
            values["kernel"] = "global"
        keys = dict.fromkeys([*(key for key in _ORDER if key in values), *values])
        keys = dict.fromkeys(sorted(keys, key=lambda key: key.endswith(("_scale", "_zero_point"))))
        return {key: _short(key, values[key]) for key in keys}


class Findings:
    def __init__(self, path: Path, description: str, named: int = _FEW, whole: bool = False) -> None:
        """With `whole`, the source is one model, so its cases have a coverage."""
        self.path, self.description, self._whole = path, _plain(description), whole
        self.model: Model | None = None
        """It is the source itself, if runtimes can load it."""
        self.step: LanguageStep | None = None
        self.name = path.resolve().name if path.is_dir() else path.stem
        self.views: Counter[str] = Counter()
        """It counts the kinds of node that need not move any data."""
        self._lost: dict[tuple[str, str], list[tuple[float | None, int]]] = {}
        self.named = named
        """A line names this many things of a kind: all of a list of problems, but few of a network's nodes."""
        self.cases: list[ImportedCase] = []
        self.folded: Counter[str] = Counter()
        """It counts the kinds of node that became part of a neighbour's case."""
        self._names: Counter[str] = Counter()
        self._first: dict[Op, ImportedCase] = {}
        self.notes: dict[tuple[Treatment, str, str], list[str]] = {}
        """It holds the names of the things that each treatment is about, by their kind and its reason."""
        self._counts: Counter[tuple[Treatment, str, str]] = Counter()
        self.remarks: list[str] = []
        """They are about the source as a whole, and come before the other lines."""

    def add(self, name: str, op: Op, place: str, count: int = 1, merge: bool = False) -> ImportedCase:
        if merge and op in self._first:
            self._first[op].count += count
            return self._first[op]
        if len(self.cases) >= MAX_CASES:
            raise too_many_cases(place)
        name = stem = _plain(name).strip() or op.name
        while name in self._names:
            self._names[stem] += 1
            name = f"{stem}-{self._names[stem]}"
        self._names[name] = 1
        self.cases.append(found := ImportedCase(name, op, count, place))
        self._first.setdefault(op, found)
        return found

    def note(self, treatment: Treatment, kind: str, name: str, reason: str, count: int = 1) -> None:
        self.notes.setdefault((treatment, kind, reason), []).append(name)
        self._counts[treatment, kind, reason] += count

    def leave_out(
        self, kind: str, name: str, reason: str, work: float | None, weights: int = 0, count: int = 1
    ) -> None:
        """Records a part of a model that has no case. Where its `work` is None, its `weights` rank it."""
        self.note("left out", kind, name, reason, count)
        self._lost.setdefault((kind, reason), []).append((work, weights))

    def omissions(self) -> list[Omission] | None:
        """Returns them heaviest first. A list of problems is no model, and has none."""
        if not self._whole:
            return None
        kept = sum(work_of(case.op) * case.count for case in self.cases)
        ranked = sorted(self._lost.items(), key=lambda item: -sum(weights for _, weights in item[1]))
        lost = {key: sum(work or 0 for work, _ in each) for key, each in ranked}
        total = kept + sum(lost.values()) or 1.0
        found = [
            Omission(
                kind=_plain(kind),
                count=self._counts["left out", kind, reason],
                work_unknown=(unknown := any(work is None for work, _ in each)),
                share=0.0 if unknown else float(f"{lost[kind, reason] / total:.3g}"),
                reason=_plain(reason),
            )
            for (kind, reason), each in ranked
        ]
        return heaviest_first(found)

    def left_out(self) -> list[str]:
        """Returns one line for each kind of thing and reason. What costs next to nothing shares one."""
        lines = {}
        for (treatment, kind, reason), names in self.notes.items():
            most = self.named if treatment == "left out" else _FEW
            examples = ", ".join(names[:most] + ["..."] * (len(names) > most))
            times = f" x{count}" if (count := self._counts[treatment, kind, reason]) > 1 else ""
            lines[treatment, _plain(kind), _plain(reason)] = _plain(
                f"{treatment}: {kind}{times} ({examples}): {reason}"
            )
        omissions = self.omissions() or []
        ranked, unknown, slight = list[str](), Counter[str](), self.views.copy()
        for each in omissions:
            line = lines.pop(("left out", each.kind, each.reason), "")
            if not self.cases:
                ranked.append(line)
            elif len(ranked) < _MOST_UNKNOWN if each.work_unknown else each.share >= _SLIGHT:
                ranked.append(f"{line} ({each.weight(omissions)})")
            else:
                (unknown if each.work_unknown else slight)[each.kind] += each.count
        groups = {"and also of unknown work": unknown, f"as views or at under {percent(_SLIGHT)} of the work": slight}
        for why in filter(groups.get, groups):
            kinds = ", ".join(f"{kind}{f' x{number}' * (number > 1)}" for kind, number in groups[why].items())
            ranked.append(_plain(f"left out, {why}: {kinds}"))
        others = sorted(lines.values(), key=lambda line: not line.startswith("left out"))
        return [*map(_plain, self.remarks), *ranked, *others]

    def workload(self) -> Workload:
        entries = []
        for case in self.cases:
            values = {key: Value(raw, case.place) for key, raw in case.values().items()}
            entries.append(Entry(case.name, type(case.op), case.place, values, count=case.count))
        return Workload(self.name, self.description, entries, self.left_out(), self.omissions(), self.model, self.step)


def build(op: type[Op], values: Mapping[str, Any]) -> Op:
    """Raises ValueError for a bad value, and Unsupported for values that nnbench does not allow together."""
    try:
        return op.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
    message = schema.explain(first, op)[0]
    raise ValueError(message) if first["loc"] else Unsupported(message.partition(";")[0])


def shortest(value: Any) -> float:
    """Returns the number with the fewest digits that is the same in float32, so that 1e-5 reads as it was typed."""
    return float(str(np.float32(value)))


def _short(key: str, value: Any) -> Any:
    if not isinstance(value, tuple):
        return shortest(value) if key.endswith("_scale") and key != "logit_scale" else value
    if key == "w_scale":
        value = tuple(map(shortest, value))
    elif key in _SHAPES:
        return "x".join(map(str, value)) if value[1:] else value[0]
    elif len(set(value)) == 1:
        return value[0]
    elif value[: len(value) // 2] * 2 == value:
        return _short(key, value[: len(value) // 2])
    return value[0] if len(value) == 1 else list(value)


def _plain(text: str) -> str:
    """Returns a source's text without any character that could end a line or a comment."""
    return text if text.isprintable() else "".join(each if each.isprintable() else "?" for each in text)

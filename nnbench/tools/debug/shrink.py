"""Makes a case smaller for as long as it still fails."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from pydantic import ValidationError

from nnbench.problems.ops import Op
from nnbench.runner.problem_files import file_of, problem_of
from nnbench.suites.base import ProblemFile
from nnbench.support.errors import InputError

Slot = tuple[str, int | None]
"""A whole-number parameter, or one member of a pair."""

_KEPT = ("dtype", "math")


class Shrinker:
    """`fails` tries an op, and `usable` says beforehand whether the failing kernel takes it."""

    def __init__(self, op: Op, fails: Callable[[Op], bool], usable: Callable[[Op], bool]) -> None:
        self.op, self._fails, self._usable = op, fails, usable
        self._tried = {repr(op.identity())}

    def run(self) -> Op:
        before = None
        while before is not self.op:
            before = self.op
            self._restore_defaults()
            sizes = self._sizes()
            # Sizes that are equal may have to stay so, and moving them together saves tries.
            for value in sorted(set(sizes.values()), reverse=True):
                self._lower([slot for slot, each in sizes.items() if each == value])
            for slot in self._sizes():
                self._lower([slot])
            self._divide_pairs()
        return self.op

    def _values(self) -> dict[str, Any]:
        return self.op.identity()

    def _restore_defaults(self) -> None:
        for key in self._values():
            if key not in _KEPT and not type(self.op).model_fields[key].is_required():
                self._take(self._built({name: each for name, each in self._values().items() if name != key}))

    def _sizes(self) -> dict[Slot, int]:
        sizes: dict[Slot, int] = {}
        for key, value in self._values().items():
            members = enumerate(value) if isinstance(value, tuple) else [(None, value)]
            sizes |= {(key, at): each for at, each in members if type(each) is int and not key.endswith("_zero_point")}
        return sizes

    def _lower(self, slots: Sequence[Slot]) -> None:
        """Faults lie just past a tile's size or on a multiple of it, so those sizes come before a bisection."""
        value, passing = self._sizes().get(slots[0], 0), -1
        powers = range(value.bit_length())
        for size in sorted({0, *(2**power + 1 for power in powers), *(value >> power for power in powers)}):
            if size >= value or self._take(self._with(dict.fromkeys(slots, size))):
                value = min(size, value)
                break
            passing = size
        while value - passing > 1:
            middle = (value + passing) // 2
            fails = self._take(self._with(dict.fromkeys(slots, middle)))
            value, passing = (middle, passing) if fails else (value, middle)

    def _divide_pairs(self) -> None:
        """Shrinks sizes that are tied to each other, as a reshape's are."""
        for pair in itertools.combinations(self._sizes(), 2):
            while set(pair) <= set(sizes := self._sizes()):
                common = math.gcd(*(sizes[slot] for slot in pair))
                factors = (each for each in range(min(common, 1024), 1, -1) if common % each == 0)
                steps = ({slot: sizes[slot] // factor for slot in pair} for factor in factors)
                tied = (step for step in steps if not any(self._with({slot: step[slot]}) for slot in pair))
                if not any(self._take(self._with(step)) for step in tied):
                    break

    def _with(self, sizes: dict[Slot, int]) -> Op | None:
        values = self._values()
        for (key, at), size in sizes.items():
            members = values[key] if key in values else getattr(self.op, key)
            values[key] = size if at is None else (*members[:at], size, *members[at + 1 :])
        return self._built(values)

    def _built(self, values: dict[str, Any]) -> Op | None:
        try:
            op = type(self.op).model_validate(values)
        except ValidationError:
            return None
        return op if self._usable(op) else None

    def _take(self, op: Op | None) -> bool:
        if op is None or (key := repr(op.identity())) in self._tried:
            return False
        self._tried.add(key)
        if failed := self._is_smaller(op) and self._fails(op):
            self.op = op
        return failed

    def _is_smaller(self, op: Op) -> bool:
        return op.inputs()[0].size <= self.op.inputs()[0].size


class ProblemShrinker(Shrinker):
    """A problem's numbers are its file's. One that leaves the tensors as large may be an axis or a constant."""

    def __init__(self, op: Op, file: ProblemFile, fails: Callable[[Op], bool], end: float) -> None:
        """No reference is loaded after the time `end`."""
        super().__init__(op, fails, lambda _: True)
        self._end = end
        self._file, self._first, self._elements = file, file.free_sizes(), {op: _elements(op)}

    def _values(self) -> dict[str, Any]:
        return (file_of(self.op) or self._file).free_sizes()

    def _restore_defaults(self) -> None:
        pass

    def _built(self, values: dict[str, Any]) -> Op | None:
        changed = {name: each for name, each in values.items() if each != self._first[name]}
        with suppress(InputError):
            if all(np.all(each) for each in changed.values()):
                return problem_of(self._file.resized(changed), {"math": self.op.math})
        return None

    def _is_smaller(self, op: Op) -> bool:
        """It is counted once, since only the latest reference stays loaded."""
        self._elements[op] = _elements(op) if time.monotonic() < self._end else 0
        return 0 < self._elements[op] < self._elements[self.op]


def _elements(op: Op) -> int:
    return sum(each.size for each in (*op.inputs(), *op.outputs()))

"""The ops that a workload may name."""

from collections.abc import Iterable, Iterator, Mapping

from nnbench.problems.ops.base import Op
from nnbench.support.errors import InputError, shown, suggest
from nnbench.support.schema import word


class Catalogue(Mapping[str, type[Op]]):
    """It holds ops by name, and never changes. A run with ops of the user's has a catalogue of its own."""

    def __init__(self, ops: Iterable[type[Op]]) -> None:
        self._ops = {op.name: op for op in ops}
        self.parameters = tuple(dict.fromkeys(key for op in self._ops.values() for key in op.model_fields))

    def __getitem__(self, name: str) -> type[Op]:
        return self._ops[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ops)

    def __len__(self) -> int:
        return len(self._ops)

    def find(self, typed: str, place: str = "") -> type[Op]:
        """Returns the op in whatever letter case it was typed, or raises InputError about that place."""
        if (name := word(typed)) not in self:
            fix = f"{suggest(name, self)} (an op of your own needs --op-file)"
            raise InputError(f"{place and f'{place}: '}unknown op {shown(typed)}; {fix}")
        return self[name]

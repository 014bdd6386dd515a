"""The ops that a workload may name."""

from collections.abc import Iterable

from nnbench.problems.ops.base import Op
from nnbench.support.errors import InputError, shown, suggest
from nnbench.support.schema import word


class Catalogue(dict[str, type[Op]]):
    """It holds ops by name. Nothing is added later: a run with ops of the user's has a catalogue of its own."""

    def __init__(self, ops: Iterable[type[Op]]) -> None:
        super().__init__({op.name: op for op in ops})
        self.parameters = tuple(dict.fromkeys(key for op in self.values() for key in op.model_fields))

    def find(self, typed: str, place: str = "") -> type[Op]:
        """Returns the op in whatever letter case it was typed, or raises InputError about that place."""
        if (name := word(typed)) not in self:
            fix = f"{suggest(name, self)} (an op of your own needs --op-file)"
            raise InputError(f"{place and f'{place}: '}unknown op {shown(typed)}; {fix}")
        return self[name]

from collections.abc import Iterator, Mapping

from nnbench.results.records import Round

Key = tuple[int, int]


class PackedRounds(Mapping[Key, list[Round]]):
    """The keys are a case and a target. Rounds are kept as JSON, since objects would take five times the room."""

    def __init__(self) -> None:
        self._lines: dict[Key, list[str]] = {}

    def add(self, record: Round) -> None:
        self._lines.setdefault((record.case, record.target), []).append(record.model_dump_json())

    def count(self, key: Key) -> int:
        return len(self._lines.get(key, ()))

    def discard(self, key: Key) -> None:
        self._lines.pop(key, None)

    def __getitem__(self, key: Key) -> list[Round]:
        return [Round.model_validate_json(line) for line in self._lines[key]]

    def __contains__(self, key: object) -> bool:
        return key in self._lines

    def __iter__(self) -> Iterator[Key]:
        return iter(self._lines)

    def __len__(self) -> int:
        return len(self._lines)

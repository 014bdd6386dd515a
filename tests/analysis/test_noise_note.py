import pytest
from made import frame, row

from nnbench.analysis.load import load
from nnbench.analysis.warnings import noise_note


@pytest.mark.parametrize("prepared", [lambda rows: rows, load], ids=["as read", "loaded"])
@pytest.mark.parametrize(
    ("rows", "start"),
    [
        ([row("a", 1)], ""),
        ([row("a", 1, warnings="drift"), row("b", "wrong", warnings="noisy")], ""),
        ([row("a", 1, warnings="noisy")], "The one timed row is noisy"),
        ([row("a", 1, warnings="noisy drift"), row("b", 1), row("c", "wrong")], "1 of 2 timed rows is noisy"),
        ([row("a", 1, warnings="noisy"), row("b", 1, warnings="noisy")], "2 of 2 timed rows are noisy"),
    ],
)
def test_the_note_counts_the_timed_rows_that_are_noisy(rows, start, prepared):
    note = noise_note(prepared(frame(*rows)))
    assert note.partition(",")[0] == start
    assert ("a small one can be missed" in note) == bool(start)

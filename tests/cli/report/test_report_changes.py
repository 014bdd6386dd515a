"""The report of two runs, and of a history."""

from pathlib import Path

import pytest
from browsing import MARKUP, SCRIPT, drawn, table, texts, traces
from made import file, invoke, nights, row

pytestmark = pytest.mark.slow


def test_two_runs_get_verdicts(opened):
    before = file("old.csv", row("a", 10), row(MARKUP, 10), row("c", 10), row("d", 10))
    page = opened(before, file("new.csv", row("a", 10), row(MARKUP, 20), row("c", "wrong"), row("d", 10)))
    assert texts(page, "#verdicts h2") == ["new.csv against old.csv"]
    verdicts = {each["case"]: each["verdict"] for each in table(page, "verdict-table")}
    assert verdicts == {"a": "same", MARKUP: "slower", "c": "broken", "d": "same", "total of 3 of 4 cases": "slower"}
    assert texts(page, "#layers .legend button") == ["opencl"]
    gate = invoke("compare", before, "new.csv", "--fail-on-regression")
    assert texts(page, ".gate") == gate.stderr.splitlines() != []


def test_an_unchecked_time_is_marked_and_is_no_best_setting(opened):
    rows = [row("swept", 9, case_id="c1", m=1), row("swept", 2, case_id="c2", m=2, status="unchecked")]
    rows += [row("swept", 18, case_id=f"c{m}", m=m, backend="gles") for m in (1, 2)]
    page = opened(file("a.csv", *rows), file("b.csv", *rows))
    assert [each["time"] for each in table(page, "row-table")] == ["9 us", "?2 us", "18 us", "18 us"]
    assert [(each["best setting"], each["time"]) for each in table(page, "best-table")] == [("m=1", "9 us")]
    assert sorted(traces(page, "layers", "text")[0][0]) == ["", "?"]
    assert [each["after"] for each in table(page, "verdict-table") if each["verdict"] == "unsure"] == ["?2 us"]
    assert texts(page, ".answer .winner td")[0] == "gles"


@pytest.mark.parametrize("command", ["report", "history"])
def test_more_runs_get_a_history(opened, command):
    folder = nights({"level": [5] * 12, MARKUP: [100] * 6 + [150] * 6}, lambda night: {"label": f"{SCRIPT}{night}"})
    page = opened(*map(str, Path(folder).iterdir()), command=command)
    (change,) = table(page, "change-table")
    assert [change[key] for key in ("first in", "case", "verdict")] == ["7.csv", MARKUP, "slower"]
    assert change["what changed then"] == f"label: {SCRIPT}6 -> {SCRIPT}7"
    assert traces(page, "timeline", "y")[0][0] == pytest.approx([100] * 6 + [150] * 6, rel=0.03)
    page.click("#series-table button >> text=level")
    assert traces(drawn(page), "timeline", "y")[0][0] == pytest.approx([5] * 12, rel=0.03)

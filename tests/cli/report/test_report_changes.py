"""The report of two runs, and of a history."""

from pathlib import Path

import pytest
from browsing import MARKUP, SCRIPT, drawn, table, texts, traces
from made import MISSING, file, invoke, nights, row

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


def test_new_rows_come_after_those_with_a_ratio(opened):
    added = [row(f"new{number}", 10) for number in range(30)]
    page = opened(file("old.csv", row("a", 10)), file("new.csv", *added, row("a", 10)))
    assert [each["verdict"] for each in table(page, "verdict-table")] == ["same", *["added"] * 24]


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
    assert change["notes"] == [f"what changed then: label: {SCRIPT}6 -> {SCRIPT}7"]
    assert page.locator("#past-failures").count() == 0
    assert traces(page, "timeline", "y")[0][0] == pytest.approx([100] * 6 + [150] * 6, rel=0.03)
    page.click("#series-table button >> text=level")
    assert traces(drawn(page), "timeline", "y")[0][0] == pytest.approx([5] * 12, rel=0.03)


def test_a_failure_on_one_night_can_be_found(opened):
    series = {f"level{number}": [5] * 8 for number in range(30)} | {"never": ["unsupported"] * 8}
    series |= {MARKUP: [9, 9, "crashed", *[9] * 5], "twice": [7, "unsupported", 7, 7, "wrong", "wrong", 7, 7]}
    page = opened(*map(str, Path(nights(series)).iterdir()))
    keys = ("case", "status", "first in", "runs", "notes")
    assert [[each[key] for key in keys] for each in table(page, "failure-table")] == [
        ["twice", "wrong", "5.csv", "2", ["it was wrong"]],
        [MARKUP, "crashed", "3.csv", "1", ["it was crashed"]],
        ["twice", "unsupported", "2.csv", "1", ["it was unsupported"]],
    ]
    assert [each["case"] for each in table(page, "series-table")][:3] == ["twice", MARKUP, "level0"]
    assert "FILE.html" not in page.inner_text("#history")
    page.locator("#failure-table").get_by_text(MARKUP).click()
    assert drawn(page).inner_text("#timeline .caption").endswith("Failures: crashed in 3.csv.")
    assert traces(page, "timeline", "x")[1] == [[2]]


def test_a_night_with_a_fragile_result_is_a_failure(opened):
    folder = nights({"a": [5] * 5}, lambda night: {"warnings": "fragile"} if night == 3 else {})
    page = opened(*map(str, Path(folder).iterdir()))
    assert [(each["status"], each["first in"]) for each in table(page, "failure-table")] == [("fragile", "3.csv")]


def test_the_latest_time_is_that_of_the_latest_run(opened):
    lasts = {"broken": "wrong", "declined": "unsupported", "gone": MISSING, "checked": None, "well": 500}
    folder = nights({case: [500] * 4 + [last] * 2 for case, last in lasts.items()})
    page = opened(*map(str, Path(folder).iterdir()))
    latest = {each["case"]: each["latest"] for each in table(page, "series-table")}
    assert float(latest.pop("well").removesuffix(" us")) == pytest.approx(500, rel=0.03)
    assert latest == {"broken": "wrong", "declined": "unsupported", "gone": "removed", "checked": "not timed"}
    page.fill("#series-table input", "wrong")
    assert [each["case"] for each in table(page, "series-table")] == ["broken"]

"""The report's tables and controls."""

import pytest
from browsing import drawn, table, traces
from made import file, invoke, row

pytestmark = pytest.mark.slow

CONV = {"op": "conv", "batch": 2, "channels": 8, "height": 9, "width": 7, "dtype": "float16", "layout": "NHWC"}


def test_rows_have_their_shapes_and_the_filter_knows_ops(opened):
    rows = [row("first", "wrong", count=3, **CONV), row("second", 5, **CONV), row("third", "wrong", op="pool")]
    page = opened(file("a.csv", *rows))
    assert page.get_attribute("#row-table input", "placeholder").endswith("conv wrong")
    page.fill("#row-table input", "conv wrong")
    (found,) = table(page, "row-table")
    keys = ("case", "shape", "type", "layout", "batch", "count")
    assert [found[key] for key in keys] == ["first", "2x8x9x7", "float16", "NHWC", "2", "3"]


def test_back_finds_the_controls_and_the_data_in_step(opened):
    page = opened(file("a.csv", row("a", 10), row("b", 20, workload="other", count=2), row("c", 30, workload="other")))
    page.select_option("#workload", "other")
    drawn(page).select_option("#measure", "once")
    page.fill("#row-table input", "other")
    page.goto("about:blank")
    page.go_back()
    assert drawn(page).input_value("#workload") == "other"
    assert page.input_value("#measure") == "once"
    assert traces(page, "layers", "x") == [[[30, 20]]]
    assert page.input_value("#row-table input") == "other"
    assert [each["case"] for each in table(page, "row-table")] == ["b", "c"]


def test_the_roofline_does_not_contradict_itself(opened):
    fast = {"bound": "compute", "roofline_share": 1.25, "variant": "winograd", "warnings": "noisy launch_bound"}
    page = opened(file("a.csv", row("a", 10, **fast), row("b", 2, bound="launch", warnings="launch_bound")))
    rows = table(page, "row-table")
    assert [each["warnings"] for each in rows] == ["noisy", "launch_bound"]
    assert rows[0]["of roofline"] == "125% †"
    assert "less arithmetic" in page.get_attribute("#row-table abbr", "title")
    assert "† A row can pass 100% of the roofline" in page.inner_text("#rows")


def test_a_shorter_report_in_place_of_a_longer_one_shows_its_rows(opened):
    page = opened(file("a.csv", *(row(f"layer{number}", 10) for number in range(60))))
    page.click("#row-table >> text=Next")
    assert page.inner_text("#row-table .shown") == "26 to 50 of 60"
    invoke("report", file("b.csv", row("a", 10), row("b", 20)), "-o", "report.html")
    page.reload()
    assert [each["case"] for each in table(drawn(page), "row-table")] == ["a", "b"]


def test_a_choice_keeps_its_meaning_when_the_report_is_written_anew(opened):
    page = opened(file("a.csv", *(row("a", 10, workload=name) for name in ("one", "two"))))
    page.select_option("#workload", "two")
    invoke(
        "report", file("b.csv", *(row("a", 10, workload=name) for name in ("new", "one", "two"))), "-o", "report.html"
    )
    drawn(page).reload()
    assert drawn(page).input_value("#workload") == "two"


def test_the_filter_tells_a_word_from_a_longer_one(opened):
    kinds = {"conv1": "float16", "conv10": "bfloat16", "deconv_3x3": "int8", "a+b(c)": "uint8"}
    page = opened(file("a.csv", *(row(case, 10, **CONV | {"op": "", "dtype": kind}) for case, kind in kinds.items())))
    wanted = {
        "float16": ["conv1"],
        "int8": ["deconv_3x3"],
        "conv1": ["conv1"],
        "conv": ["conv1", "conv10"],
        "3x3 9x7": ["deconv_3x3"],
        " BFL ": ["conv10"],
        "+b(": ["a+b(c)"],
        "loat16": [],
        "[\\": [],
    }
    for words, cases in wanted.items():
        page.fill("#row-table input", words)
        assert [each["case"] for each in table(page, "row-table")] == cases, words

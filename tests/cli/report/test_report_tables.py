"""The report's tables and controls."""

import pytest
from browsing import boxes, drawn, in_sight, table, traces
from made import H100, file, invoke, row

import nnbench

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
    warnings = [each.get("warnings") or each["notes"][0].removeprefix("warnings: ") for each in rows]
    assert warnings == ["noisy", "launch_bound"]
    assert rows[0]["of roofline"] == "125% †"
    assert "less arithmetic" in page.get_attribute("#row-table abbr", "title")
    assert "† A row can pass 100% of the roofline" in page.inner_text("#rows")


def test_reasons_and_warnings_are_in_sight(opened):
    name, reason = "a_long_name_" * 8, "412 of 200,704 values are outside the tolerance. " * 3 + "x" * 200
    wide = CONV | {"variant": "implicit_gemm " * 5, "gflops": 40.0, "gb_per_s": 10.0}
    before = file("a.csv", row(name, 5, **wide), row("b", 5, **wide))
    after = file("b.csv", row(name, "wrong", message=reason, **wide), row("b", 5, warnings="drift", **wide))
    page = opened(before, after)
    for width in (page.viewport_size["width"], 390, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        for section in ("#verdict-table", "#failures", "#row-table"):
            assert in_sight(drawn(page).locator(section).get_by_text(reason)), (section, width)
        for text in ("wrong", "drift"):
            assert in_sight(page.locator("#row-table").get_by_text(text)), (text, width)


def test_names_and_reasons_stay_put_while_a_table_scrolls(opened):
    rows = nnbench.read_results(H100).assign(message="a remark")
    page = opened(file("a.csv", *rows.to_dict("records")))
    pinned = "#row-table :is(th:first-child, td:first-child > div)"
    before = [each["left"] for each in boxes(page, pinned)]
    assert page.locator("#row-table .scrolls").evaluate("(each) => (each.scrollLeft = 9999, each.scrollLeft)") > 100
    assert [each["left"] for each in boxes(page, pinned)] == pytest.approx(before, abs=1)
    assert len(before) >= 1 + 2 * 25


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

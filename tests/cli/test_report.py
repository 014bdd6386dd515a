"""The report, in headless Chromium, at the widths of a phone and of a laptop."""

import shutil
from itertools import combinations, product
from pathlib import Path

import pytest
from made import H100, file, invoke, nights, row
from playwright.sync_api import sync_playwright
from support import missing

from nnbench.analysis.report import gather

pytestmark = pytest.mark.slow

SCRIPT = "<script>document.title='run'</script>"
MARKUP = '<a href="x">b</a> &lt; %{x}'
CONV = {"op": "conv", "batch": 2, "channels": 8, "height": 9, "width": 7, "dtype": "float16", "layout": "NHWC"}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        missing("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(params=[390, 1280])
def opened(browser, request):
    """Opens the report of some files. The page must ask for nothing else, log nothing, and fit the screen."""
    width, requests, loaded, logged = request.param, [], [], []
    page = browser.new_page(offline=True, viewport={"width": width, "height": 800}, has_touch=width < 600)
    page.on("request", lambda request: requests.append(request.url))
    page.on("load", lambda _: loaded.append(page.url))
    page.on("console", lambda message: logged.append(message.text))
    page.on("pageerror", logged.append)
    address = Path("report.html").resolve().as_uri()

    def open_(*arguments, command="report"):
        assert invoke(command, *arguments, "-o", "report.html").exit_code == 0
        page.goto(address)
        assert drawn(page).evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield open_
    page.close()
    assert (requests, logged) == ([address] * loaded.count(address), [])


def drawn(page):
    page.evaluate("new Promise((resume) => requestAnimationFrame(() => requestAnimationFrame(resume)))")
    page.wait_for_selector("body[aria-busy=false]")
    return page


def traces(page, chart, *keys):
    return page.evaluate(
        "([id, keys]) => document.querySelector(`#${id} .chart`).data.map((trace) => keys.map((key) => trace[key]))",
        [chart, keys],
    )


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def table(page, name):
    header = texts(page, f"#{name} th")
    lines = page.locator(f"#{name} tbody tr").all()
    return [dict(zip(header, line.locator("td").all_text_contents(), strict=True)) for line in lines]


def layers(page):
    return [label.split()[0] for label in texts(page, "#layers .ytick tspan.line:first-child")]


def boxes(page, selector):
    return page.locator(selector).evaluate_all("all => all.map((each) => each.getBoundingClientRect().toJSON())")


def overlap(one, other):
    """The box of a line of text is a little taller than its letters."""
    across = min(one["right"], other["right"]) - max(one["left"], other["left"])
    return across > 0 and min(one["bottom"], other["bottom"]) - max(one["top"], other["top"]) > 2


def test_the_h100_example(opened):
    page = opened(H100, "--baseline", "torch")
    assert texts(page, ".verdict") == [
        "Fastest correct: vulkan, 812 us, 1.99x the speed of torch. Not clearly ahead of opencl."
    ]
    assert texts(page, "section:not([hidden]) > h2") == [
        *("Layers", "Speed-ups", "Roofline", "Other phases", "All rows", "Provenance")
    ]
    assert "Each total covers 43 cases, run 122 times in all, in float32." in texts(page, ".answer p")
    assert "speed-up over torch" in texts(page, ".answer th")
    assert "over torch" in page.inner_text("#speedups .caption")
    assert page.locator("#layers .point").count() == 4 * 15
    assert "the measured ceilings" in page.inner_text("#roofline p")
    assert "NVIDIA CUDA 580.178.04" in page.inner_text("#provenance")
    assert all(each in page.inner_text("#provenance") for each in ("clock_mhz", "1980"))
    page.fill("#row-table input", "POOL1 ok")
    page.click("#row-table th >> text=time")
    assert [each["backend"] for each in table(page, "row-table")] == ["opencl", "vulkan", "gles", "torch"]

    assert len(layers(page)) == 15
    assert layers(page)[:2] == ["res4_3x3", "res4_expand"]
    for chart in ("layers", "roofline"):
        labels, (frame,) = boxes(page, f"#{chart} :is(.xtick, .ytick) text"), boxes(page, f"#{chart} .chart")
        assert [pair for pair in combinations(labels, 2) if overlap(*pair)] == []
        assert min(each["left"] for each in labels) >= frame["left"]
    page.select_option("#order", "torch")
    assert layers(drawn(page))[:2] == ["res4_3x3", "res5_3x3"]
    page.locator("#layers .trace:last-child .point").first.hover(force=True)
    assert "285 us = 5 × 56.9 us" in page.locator("#layers .hovertext").text_content()  # noqa: RUF001


def test_rows_have_their_shapes_and_the_filter_knows_ops(opened):
    rows = [row("first", "wrong", count=3, **CONV), row("second", 5, **CONV), row("third", "wrong", op="pool")]
    page = opened(file("a.csv", *rows))
    assert page.get_attribute("#row-table input", "placeholder").endswith("conv wrong")
    page.fill("#row-table input", "conv wrong")
    (found,) = table(page, "row-table")
    keys = ("case", "shape", "type", "layout", "batch", "count")
    assert [found[key] for key in keys] == ["first", "2x8x9x7", "float16", "NHWC", "2", "3"]


def test_names_stay_text_and_every_chart_has_the_right_values(opened):
    roof = {"gflops": 40.0, "gb_per_s": 10.0, "peak_gflops": 100.0, "peak_gb_per_s": 50.0, "bound": "launch"}
    rows = [row(SCRIPT, 90, count=2, **roof), row(MARKUP, 70), row(SCRIPT, 30, count=2, host=MARKUP)]
    rows += [row(MARKUP, "wrong", host=MARKUP, message=SCRIPT), row("checked", workload=SCRIPT)]
    rows += [row("swept", m / 2, case_id=f"c{m}", m=m, n=2 * m) for m in (16, 4, 8)]
    page = opened(file("a.csv", *rows))
    assert page.title() == f"nnbench: net, {SCRIPT}"
    assert page.locator("script").count() == 3
    assert page.locator(".chart text a").count() == 0
    label = {390: "<a href=…/a> &lt; %{x}", 1280: MARKUP}[page.viewport_size["width"]]
    assert label in texts(page, "#layers .ytick")
    assert texts(page, "#failures td") == ["net", MARKUP, f"opencl @{MARKUP}", "wrong", "", SCRIPT]
    assert texts(page, "#layers .legend button") == ["opencl @here", f"opencl @{MARKUP}"]
    assert traces(page, "layers", "x") == [[[180, 70, 8, 4, 2]], [[60]]]
    assert [each[f"opencl @{MARKUP}"] for each in table(page, "speedups")][:2] == ["3.00x", "✗"]
    assert traces(page, "roofline", "x", "y")[::2] == [[[4], [40]], [[1, 2, 8], [50, 100, 100]]]
    assert traces(page, "sweeps", "x", "y")[0] == [[4, 8, 16], [2, 4, 8]]
    page.select_option("#workload", index=1)
    assert drawn(page).locator(".chart:visible").count() == 0
    assert texts(page, ".verdict")[1] == "Nothing was timed; 1 of 1 row passed the check."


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


def test_a_sweep_shows_its_best_setting_and_draws_them_all(opened):
    points = product(("float32", "float16", "int8", "uint8"), ("NCHW", "NHWC"), (1, 2))
    rows = [
        row("conv", 5 if number == 11 else 10 + number, case_id=f"c{number}", dtype=dtype, layout=layout, batch=batch)
        for number, (dtype, layout, batch) in enumerate(points)
    ]
    page = opened(file("a.csv", *rows))
    assert [each["best setting"] for each in table(page, "best-table")] == ["dtype=int8 batch=2 layout=NHWC"]
    assert len({trace["color"] for (trace,) in traces(page, "sweeps", "marker")}) == 8
    assert page.locator(".answer tr").count() == 1 + 8


def test_charts_survive_resizing(opened):
    page = opened(file("a.csv", row("a", 10), row("b", 20)))
    size, first = page.viewport_size, boxes(page, "#layers .point")
    for width in (200, 900):
        page.set_viewport_size({"width": width, "height": 300})
        assert boxes(drawn(page), "#layers .main-svg")[0]["width"] == boxes(page, "#layers .chart")[0]["width"]
    page.set_viewport_size(size)
    for key in ("width", "height"):
        assert [each[key] for each in boxes(drawn(page), "#layers .point")] == pytest.approx(
            [each[key] for each in first], abs=1
        )


def test_a_swipe_scrolls_the_page_and_a_mouse_zooms(opened):
    page = opened(H100)
    page.locator("#roofline .chart").scroll_into_view_if_needed()
    (box,), ranges = boxes(page, "#roofline .nsewdrag"), "document.querySelector('#roofline .chart').layout.yaxis.range"
    x, y, top, before = box["left"] + 50, box["bottom"] - 20, page.evaluate("scrollY"), page.evaluate(ranges)
    if page.viewport_size["width"] < 600:
        touch = page.context.new_cdp_session(page)
        for step, kind in enumerate(["touchStart", *["touchMove"] * 8]):
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x + step, "y": y - 20 * step}]})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        page.wait_for_timeout(300)
        assert page.evaluate("scrollY") > top
        assert page.evaluate(ranges) == before
    else:
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x + 150, y - 150, steps=5)
        page.mouse.up()
        assert drawn(page).evaluate(ranges) != before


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


def test_the_dark_theme_reaches_the_charts(opened):
    page = opened(file("a.csv", row("a", 10)))

    def brightness(selector, key):
        colour = page.locator(selector).first.evaluate("(each, key) => getComputedStyle(each)[key]", key)
        return int(colour.removeprefix("rgb(").split(",")[0])

    assert brightness("#layers .main-svg", "backgroundColor") > 200
    page.emulate_media(color_scheme="dark")
    drawn(page)
    assert brightness("body", "backgroundColor") < 50
    assert brightness("#layers .main-svg", "backgroundColor") < 50
    assert brightness("#layers .ytick text", "fill") > 200


def test_the_roofline_does_not_contradict_itself(opened):
    fast = {"bound": "compute", "roofline_share": 1.25, "variant": "winograd", "warnings": "noisy launch_bound"}
    page = opened(file("a.csv", row("a", 10, **fast), row("b", 2, bound="launch", warnings="launch_bound")))
    rows = table(page, "row-table")
    assert [each["warnings"] for each in rows] == ["noisy", "launch_bound"]
    assert rows[0]["of roofline"] == "125% †"
    assert "less arithmetic" in page.get_attribute("#row-table abbr", "title")
    assert "† A row can pass 100% of the roofline" in page.inner_text("#rows")


def test_files_are_joined_only_where_their_cases_agree():
    first = file("old.csv", row("a", 1), row("b", 1))
    files = [first, first, file("gles.csv", row("a", 1, backend="gles")), file("new.csv", row("a", 2), row("b", 2))]
    report = gather([*files, file("big.csv", row("a", 9, case_id="c2", backend="torch"))])
    assert report.rows.groupby("workload")["target"].agg(set).to_dict() == {
        "net (gles)": {"gles", "opencl"},
        "net (big)": {"torch"},
    }
    assert list(report.changes.rows["verdict"]) == ["slower"] * 3


def test_two_machines_stand_side_by_side():
    report = gather([file("a.csv", row("a", 1)), file("b.csv", row("a", 2, host="there", device="Other"))])
    assert report.changes is None
    assert list(report.rows["target"]) == ["opencl @here", "opencl @there"]

"""The report's answer and charts."""

from itertools import combinations, product

import pytest
from browsing import MARKUP, SCRIPT, boxes, drawn, in_sight, table, texts, traces
from made import H100, MISSING, file, row

pytestmark = pytest.mark.slow


def layers(page):
    return [label.split()[0] for label in texts(page, "#layers .ytick tspan.line:first-child")]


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
    assert page.text_content(".answer th.share") == "time (shorter is faster)"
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
    assert texts(page, ".failure :is(b, .bad, .message)") == [f"net: {MARKUP}", f"opencl @{MARKUP}", "wrong", SCRIPT]
    assert [SCRIPT] in [each["notes"][-1:] for each in table(page, "row-table")]
    assert f"opencl @{MARKUP} has no time for {MARKUP} (wrong)" in page.text_content("#layers .caption")
    assert texts(page, "#layers .legend button") == ["opencl @here", f"opencl @{MARKUP}"]
    assert traces(page, "layers", "x") == [[[180, 70, 8, 4, 2]], [[60]]]
    assert [each[f"opencl @{MARKUP}"] for each in table(page, "speedups")][:2] == ["3.00x", "wrong"]
    assert traces(page, "roofline", "x", "y")[::2] == [[[4], [40]], [[1, 2, 8], [50, 100, 100]]]
    assert traces(page, "sweeps", "x", "y")[0] == [[4, 8, 16], [2, 4, 8]]
    page.select_option("#workload", index=1)
    assert drawn(page).locator(".chart:visible").count() == 0
    assert texts(page, ".verdict")[1] == "Nothing was timed; 1 of 1 row passed the check."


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


def test_the_remarks_of_a_large_sweep_are_folded(opened):
    points = enumerate(product(("float32", "float16", "int8", "uint8"), ("NCHW", "NHWC")))
    rows = [row("conv", 10 + at, case_id=f"c{at}", dtype=dtype, layout=layout) for at, (dtype, layout) in points]
    page = opened(file("a.csv", *rows, *(each | {"backend": "gles"} for each in rows)))
    remark = page.get_by_text("dtype=int8 layout=NHWC: With the best backend")
    assert not remark.is_visible()
    page.click(".answer summary")
    assert remark.is_visible()


def test_the_answer_says_that_a_run_was_noisy(opened):
    page = opened(file("a.csv", row("a", 10, warnings="noisy"), row("b", 20), row("a", 10, workload="calm")))
    noisy, calm = texts(page, ".answer")
    assert "1 of 2 timed rows is noisy" in noisy
    assert "noisy" not in calm
    page.click("header >> text=warnings: noisy")
    assert "Stop other work" in page.inner_text(":target")


def swept(outcomes):
    """Two layers in two types. `outcomes` has each backend's times or statuses in float16."""
    return [
        row(case, time, case_id=f"c{case}{dtype}", dtype=dtype, backend=backend)
        for backend, half in outcomes.items()
        for dtype, times in (("float32", (100, 100)), ("float16", half))
        for case, time in zip("ab", times, strict=True)
        if time != MISSING
    ]


def test_a_sweep_says_why_a_time_is_missing(opened):
    outcomes = {"opencl": (50, 40), "gles": ("unsupported",) * 2, "vulkan": ("wrong", 9), "torch": (MISSING, None)}
    page = opened(file("a.csv", *swept(outcomes)))
    assert texts(page, ".answer tr:last-child td")[:5] == [
        *("dtype=float16", "90.0 us", "unsupported", "1 wrong", "1 not timed, 1 not run")
    ]
    assert [[each[backend] for backend in outcomes] for each in table(page, "speedups")] == [
        ["1.00x", "unsupported", "wrong", "not run"],
        ["1.00x", "unsupported", "4.44x", "not timed"],
    ]
    assert page.inner_text("#layers .caption").endswith(
        "gles has no time for any of these (unsupported). vulkan has no time for a (wrong). "
        "torch has no time for a (not run) or b (not timed)."
    )
    assert "vulkan has no time for dtype=float16 (wrong)." in page.inner_text("#sweeps .caption")


def test_a_time_with_no_baseline_is_shown_as_it_is(opened):
    rows = row("a", "crashed"), row("b", 40), row("a", 5, backend="gles"), row("b", 4, backend="gles")
    page = opened(file("a.csv", *rows), "--baseline", "opencl")
    shown = [(each["opencl"], each["gles"]) for each in table(page, "speedups")]
    assert shown == [("crashed", "5 us"), ("1.00x", "10.00x")]
    assert "Where opencl has no time" in page.inner_text("#speedups .caption")


def test_the_winner_is_in_sight_among_many_backends(opened):
    outcomes = dict.fromkeys(("opencl", "vulkan", "gles", "torch", "numpy", "openvino"), (50, 50))
    page = opened(file("a.csv", *swept(outcomes | {"onnxruntime": (5, 5)})))
    for selector in (".answer .winner", ".answer th >> text=onnxruntime", "#speedups th >> text=onnxruntime"):
        assert in_sight(page.locator(selector)), selector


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

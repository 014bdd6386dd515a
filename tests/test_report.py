"""The report, in headless Chromium."""

import shutil
from pathlib import Path

import pytest
from made import H100, file, invoke, row
from playwright.sync_api import sync_playwright
from support import missing

from nnbench.analysis.report import gather

pytestmark = pytest.mark.slow

SCRIPT = "<script>document.title='run'</script>"
MARKUP = '<a href="x">b</a> &lt; %{x}'


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        missing("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def opened(browser):
    """Opens the report of some files. The page must ask for nothing else, and log nothing."""
    page, requests, logged = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: logged.append(message.text))
    page.on("pageerror", logged.append)
    address = Path("report.html").resolve().as_uri()

    def open_(*arguments):
        assert invoke("report", *arguments, "-o", "report.html").exit_code == 0
        page.goto(address)
        return drawn(page)

    yield open_
    page.close()
    assert (requests, logged) == ([address], [])


def drawn(page):
    page.wait_for_selector("body[aria-busy=false]")
    return page


def traces(page, chart, *keys):
    return page.evaluate(
        "([id, keys]) => document.querySelector(`#${id} .chart`).data.map((trace) => keys.map((key) => trace[key]))",
        [chart, keys],
    )


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def test_the_h100_example(opened):
    page = opened(H100, "--baseline", "torch")
    assert texts(page, ".verdict") == [
        "Fastest correct: vulkan, 812 us, 1.99x the speed of torch. Not clearly ahead of opencl."
    ]
    assert texts(page, "section:not([hidden]) > h2") == [
        *("Layers", "Speed-ups", "Roofline", "Other phases", "All rows", "Provenance")
    ]
    assert page.locator("#layers .point").count() == 4 * 25
    assert "the measured ceilings" in page.inner_text("#roofline p")
    assert "NVIDIA CUDA 580.178.04" in page.inner_text("#provenance")
    page.fill("#filter", "POOL1 ok")
    page.click("#rows th >> text=time")
    assert texts(page, "#rows td:nth-child(2)") == ["opencl", "vulkan", "gles", "torch"]


def test_names_stay_text_and_every_chart_has_the_right_values(opened):
    roof = {"gflops": 40.0, "gb_per_s": 10.0, "peak_gflops": 100.0, "peak_gb_per_s": 50.0, "bound": "launch"}
    rows = [row(SCRIPT, 90, count=2, **roof), row(MARKUP, 70), row(SCRIPT, 30, count=2, host=MARKUP)]
    rows += [row(MARKUP, "wrong", host=MARKUP, message=SCRIPT), row("checked", workload=SCRIPT)]
    rows += [row("swept", m / 2, case_id=f"c{m}", m=m, n=2 * m) for m in (16, 4, 8)]
    page = opened(file("a.csv", *rows))
    assert page.title() == f"nnbench: net, {SCRIPT}"
    assert page.locator("script").count() == 3
    assert page.locator(".chart text a").count() == 0
    assert MARKUP in texts(page, "#layers .xtick")
    assert texts(page, "#failures td") == ["net", MARKUP, f"opencl @{MARKUP}", "wrong", SCRIPT]
    assert texts(page, "#layers .legendtext") == ["opencl @here", f"opencl @{MARKUP}"]
    assert traces(page, "layers", "y") == [[[180, 70, 8, 4, 2]], [[60]]]
    assert traces(page, "speedups", "text")[0][0][1][:2] == ["3.00", "✗"]
    assert traces(page, "roofline", "x", "y")[::2] == [[[4], [40]], [[1, 2, 8], [50, 100, 100]]]
    assert traces(page, "sweeps", "x", "y")[0] == [[4, 8, 16], [2, 4, 8]]
    page.select_option("#workload", index=1)
    assert drawn(page).locator(".chart:visible").count() == 0
    assert texts(page, ".verdict")[1] == "Nothing was timed; 1 of 1 row passed the check."


def test_files_are_joined_only_where_their_cases_agree():
    first = file("old.csv", row("a", 1), row("b", 1))
    files = [first, first, file("gles.csv", row("a", 1, backend="gles")), file("new.csv", row("a", 2), row("b", 2))]
    rows = gather([*files, file("big.csv", row("a", 9, case_id="c2", backend="torch"))])
    assert rows.groupby("workload")["target"].agg(set).to_dict() == {
        "net (old)": {"opencl (old)", "gles", "opencl (new)"},
        "net (big)": {"torch"},
    }

"""The report is tested in headless Chromium, at the widths of a phone and of a laptop."""

import shutil
from pathlib import Path

import pytest
from browsing import drawn
from made import invoke
from playwright.sync_api import sync_playwright
from support import missing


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

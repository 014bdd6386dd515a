"""Reads a report's page in a browser."""

SCRIPT = "<script>document.title='run'</script>"
MARKUP = '<a href="x">b</a> &lt; %{x}'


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


def boxes(page, selector):
    return page.locator(selector).evaluate_all("all => all.map((each) => each.getBoundingClientRect().toJSON())")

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
    """Returns each row's cells by their headings, and as `notes` the lines that stand under it."""
    header, rows = texts(page, f"#{name} th"), []
    for line in page.locator(f"#{name} tbody tr").all():
        if notes := texts(line, ".message"):
            rows[-1]["notes"] = notes
        else:
            rows.append(dict(zip(header, texts(line, "td"), strict=True)) | {"notes": []})
    return rows


def in_sight(locator):
    """Whether the element can be read without scrolling sideways."""
    return locator.evaluate(
        """(each) => {
          const range = document.createRange();
          range.selectNodeContents(each);
          const [own, frame] = [range, each.closest(".scrolls, section")].map((box) => box.getBoundingClientRect());
          return own.width > 0 && own.left >= frame.left - 1 && own.right <= frame.right + 1;
        }"""
    )


def boxes(page, selector):
    return page.locator(selector).evaluate_all("all => all.map((each) => each.getBoundingClientRect().toJSON())")

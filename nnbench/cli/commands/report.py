from pathlib import Path

import click

from nnbench.cli.render.text import say, warn


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE.csv...")
@click.option("-o", "--output", metavar="FILE.html", type=Path, help="Default: the first file's name, ending in .html.")
@click.option("--baseline", metavar="BACKEND", help="What speed-ups are over. Default: the first that timed most.")
def report(files: tuple[str, ...], output: Path | None, baseline: str | None) -> None:
    """Write results as one HTML page that works offline.

    Two runs of the same rows are compared, and more than two are shown as a history.
    """
    from nnbench.analysis.load import unfinished
    from nnbench.analysis.report import gather
    from nnbench.cli.render.output import check_output, write_output
    from nnbench.cli.render.page import render

    found = gather(files)
    output = output or Path(files[0]).with_suffix(".html")
    check_output(output, files, [".html", ".htm"])
    write_output(output, render(found, baseline))
    compared = found.history.standing if found.history else found.changes
    warn(*dict.fromkeys([*found.notes, *(compared.unfinished if compared else ()), *unfinished(found.rows)]))
    say(f"Report: {output}")

from pathlib import Path
from typing import TYPE_CHECKING

import click

from nnbench.cli.gate import FORMATS, gate_options, junit_option

if TYPE_CHECKING:
    from nnbench.analysis.gate import Gate

_PAGES = (".html", ".htm")


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE.csv|DIR...")
@click.option("--threshold", metavar="PERCENT", help="The least change that counts. Default: 2.")
@gate_options
@click.option("-o", "--output", metavar="FILE", type=Path, help="Also write an .html, .csv, .json, .md or .txt file.")
@junit_option
def history(
    files: tuple[str, ...], threshold: str | None, gate: "Gate", form: str, output: Path | None, junit: str | None
) -> None:
    """Find the lasting changes in many runs, and the first run with each."""
    from nnbench.analysis import history as analysis
    from nnbench.analysis.compare import per_cent
    from nnbench.cli.render import formats
    from nnbench.cli.render import junit as xml
    from nnbench.cli.render.output import check_output, write_output
    from nnbench.support.document import collector_paused

    least = analysis.THRESHOLD_PERCENT if threshold is None else per_cent("threshold", threshold)
    if output:
        check_output(output, files, [*_PAGES, *FORMATS])
    xml.check(junit)
    with collector_paused():
        found = analysis.history(files, least)
    if output and output.suffix.lower() in _PAGES:
        from nnbench.analysis.report import of_history
        from nnbench.cli.render.page import render

        write_output(output, render(of_history(found), None, gate))
    elif output:
        write_output(output, formats.written(found, FORMATS[output.suffix.lower()], gate))
    formats.show(found, form, gate)
    formats.conclude("history", found, gate, junit)

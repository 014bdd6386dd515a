from pathlib import Path
from typing import TYPE_CHECKING

import click

from nnbench.cli.gate import FORMATS, drift_option, gate_options, junit_option, threshold_option
from nnbench.support.errors import InputError

if TYPE_CHECKING:
    from nnbench.analysis.gate import Gate


@click.command()
@click.argument("results", metavar="A.csv")
@click.argument("after", metavar="[B.csv]", required=False)
@click.option("--baseline", metavar="BACKEND", help="With one file: what speed-ups are over, as its column is headed.")
@threshold_option
@drift_option
@gate_options
@click.option("-o", "--output", metavar="FILE", type=Path, help="Also write a .csv, .json, .md or .txt file.")
@junit_option
def compare(
    results: str,
    after: str | None,
    baseline: str | None,
    threshold: str | None,
    drift: str | None,
    gate: "Gate",
    form: str,
    output: Path | None,
    junit: str | None,
) -> None:
    """Set one run's backends side by side, or compare run B with run A.

    With two runs, each row and each total is faster, slower, same, unsure, broken, fixed, added or removed.
    """
    from nnbench.analysis.compare import analyse
    from nnbench.cli.render import formats
    from nnbench.cli.render import junit as xml
    from nnbench.cli.render.output import check_output, write_output
    from nnbench.support.document import collector_paused

    if gate and after is None:
        raise InputError("the gate needs two runs; give the file before and the file after")
    if output:
        check_output(output, [results, after or results], list(FORMATS))
    xml.check(junit)
    with collector_paused():
        found = analyse(results, after, baseline, threshold, drift)
    if output:
        write_output(output, formats.written(found, FORMATS[output.suffix.lower()], gate))
    formats.show(found, form, gate)
    formats.conclude("compare", found, gate, junit)

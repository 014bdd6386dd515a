"""`nnbench compare`."""

from pathlib import Path

import click

from nnbench.cli.gate import FORMATS, drift_option, enforce, gate_options, junit_option, show, threshold_option
from nnbench.support.errors import InputError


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
    fail_on: tuple[str, ...],
    fail_on_regression: bool,
    require_sensitivity: str | None,
    form: str,
    output: Path | None,
    junit: str | None,
) -> None:
    """Set one run's backends side by side, or compare run B with run A.

    With two runs, each row and each total is faster, slower, same, unsure, broken, fixed, added or removed.
    """
    from nnbench.analysis.compare import analyse
    from nnbench.analysis.gate import Gate
    from nnbench.cli.render import junit as xml
    from nnbench.cli.render import junit_verdicts
    from nnbench.cli.render.forms import warnings_of, written
    from nnbench.cli.render.output import check_output, write_output
    from nnbench.support.document import collector_paused

    gate = Gate.parse(fail_on, fail_on_regression, require_sensitivity)
    if gate and after is None:
        raise InputError("the gate needs two runs; give the file before and the file after")
    if output:
        check_output(output, [results, after or results], list(FORMATS))
    xml.check(junit)
    with collector_paused():
        found = analyse(results, after, baseline, threshold, drift)
    if output:
        write_output(output, written(found, FORMATS[output.suffix.lower()], gate))
    show(written(found, form, gate), form, warnings_of(found))
    if isinstance(found, list):
        xml.write(junit, "compare", (test for each in found for test in xml.of_rows(each.rows)))
    else:
        xml.write(junit, "compare", junit_verdicts.of_changes(found, gate))
        enforce(found, gate)

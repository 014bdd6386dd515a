"""`nnbench compare`."""

import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nnbench.cli.render.text import printable
from nnbench.errors import InputError, NnbenchError, shown, suggest

if TYPE_CHECKING:
    from nnbench.analysis.changes import Changes
    from nnbench.analysis.ranking import Ranking

_FORMATS = {".csv": "csv", ".md": "markdown", ".txt": "table"}


@click.command()
@click.argument("results", metavar="A.csv")
@click.argument("after", metavar="[B.csv]", required=False)
@click.option("--baseline", metavar="BACKEND", help="With one file: what speed-ups are over, as its column is headed.")
@click.option("--threshold", metavar="PERCENT", help="The least change that counts. Default: 5.")
@click.option(
    "--drift",
    metavar="PERCENT",
    help="The most that a whole run may drift against another. Default: judged from the noise between rounds.",
)
@click.option("--fail-on", multiple=True, metavar="VERDICT,...", help="Exit 1 on these, or if nothing matched.")
@click.option("--fail-on-regression", is_flag=True, help="The same as --fail-on slower,broken.")
@click.option(
    "--format",
    "form",
    type=click.Choice(sorted(_FORMATS.values()), case_sensitive=False),
    default="table",
    help="Of what is printed. Default: table.",
)
@click.option("-o", "--output", metavar="FILE", type=Path, help="Also write a .csv, .md or .txt file.")
def compare(
    results: str,
    after: str | None,
    baseline: str | None,
    threshold: str | None,
    drift: str | None,
    fail_on: tuple[str, ...],
    fail_on_regression: bool,
    form: str,
    output: Path | None,
) -> None:
    """Set one run's backends side by side, or compare run B with run A.

    With two runs, each row and each total is faster, slower, same, unsure, broken, fixed, added or removed.
    """
    from nnbench.analysis.compare import analyse, unfinished_in
    from nnbench.cli.render.output import check_output, write_output
    from nnbench.document import collector_paused

    failing = _failing(fail_on, fail_on_regression)
    if failing and after is None:
        raise InputError("the gate needs two runs; give the file before and the file after")
    if output:
        check_output(output, [results, after or results], list(_FORMATS))
    with collector_paused():
        found = analyse(results, after, baseline, threshold, drift)
    if form == "csv":
        for line in unfinished_in(found):
            click.echo(f"warning: {printable(line)}", err=True)
    if output:
        write_output(output, _written(found, _FORMATS[output.suffix.lower()]))
    text = _written(found, form)
    if form == "csv" and sys.stdout.isatty():
        text = "\n".join(map(printable, text.split("\r\n")))
    # A CSV is in UTF-8 wherever it goes. Without `color`, click would cut what looks like one out of a name.
    click.echo(text.encode() if form == "csv" and not sys.stdout.isatty() else text, nl=False, color=True)
    if failing and not isinstance(found, list):
        _gate(found, failing)


def _failing(lists: tuple[str, ...], regression: bool) -> list[str]:
    from nnbench.analysis.verdicts import REGRESSIONS, VERDICTS

    named = [word for each in lists for word in each.lower().replace(",", " ").split() or [""]]
    for word in named:
        if word not in VERDICTS:
            raise InputError(f"--fail-on: unknown verdict {shown(word)}; {suggest(word, VERDICTS)}")
    return [verdict for verdict in VERDICTS if verdict in named or (regression and verdict in REGRESSIONS)]


def _gate(changes: "Changes", failing: list[str]) -> None:
    if changes.unfinished:
        raise NnbenchError(f"the gate fails: {changes.unfinished[0]}")
    if not changes.matched:
        raise NnbenchError("the gate fails, since nothing matched; run the same cases on the same backends")
    if "slower" in failing and changes.rows["detectable"].isna().all():
        click.echo("warning: no pair was timed in several rounds, so the gate cannot see a slowdown", err=True)
    counts = changes.rows["verdict"].value_counts()
    if tripped := [f"{counts[verdict]:,} {verdict}" for verdict in failing if verdict in counts]:
        raise NnbenchError(f"the gate fails: {', '.join(tripped)}")


def _written(found: "list[Ranking] | Changes", form: str) -> str:
    from nnbench.analysis.ranking import table
    from nnbench.cli.render.changes import change_blocks
    from nnbench.cli.render.output import as_markdown, as_text
    from nnbench.cli.render.ranking import ranking_blocks
    from nnbench.results.csv_file import derived_csv

    if form == "csv":
        return derived_csv(table(found) if isinstance(found, list) else found.rows)
    markdown = form == "markdown"
    if isinstance(found, list):
        width = None if markdown else shutil.get_terminal_size((1000, 0)).columns
        blocks = [block for ranking in found for block in ranking_blocks(ranking, width)]
    else:
        blocks = change_blocks(found, markdown)
    return (as_markdown if markdown else as_text)(blocks) + "\n"

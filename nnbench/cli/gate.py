"""The flags and the ending that `compare`, `ab` and `history` share."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from nnbench.cli.render.text import printable

if TYPE_CHECKING:
    from nnbench.analysis.changes import Changes
    from nnbench.analysis.gate import Gate

FORMATS = {".csv": "csv", ".json": "json", ".md": "markdown", ".txt": "table"}
Command = TypeVar("Command", bound=Callable[..., Any])

format_option = click.option(
    "--format",
    "form",
    type=click.Choice(sorted(FORMATS.values()), case_sensitive=False),
    default="table",
    help="Of what is printed. Default: table.",
)
junit_option = click.option("--junit", metavar="FILE.xml", help="Also write each row as a test, for a CI server.")
threshold_option = click.option("--threshold", metavar="PERCENT", help="The least change that counts. Default: 5.")
drift_option = click.option(
    "--drift",
    metavar="PERCENT",
    help="The most that a whole run may drift against another. Default: judged from the noise, and 0 in turns.",
)
_GATE_OPTIONS = (
    click.option("--fail-on", multiple=True, metavar="VERDICT,...", help="Exit 1 on these, or for want of evidence."),
    click.option("--fail-on-regression", is_flag=True, help="The same as --fail-on slower,broken,removed."),
    click.option(
        "--require-sensitivity",
        metavar="PERCENT",
        help="Exit 1 if a slowdown this large could go unseen. Default: 25 where the gate fails on slower.",
    ),
    format_option,
)


def gate_options(command: Command) -> Command:
    for option in reversed(_GATE_OPTIONS):
        command = option(command)
    return command


def show(text: str, form: str, warnings: list[str]) -> None:
    """The forms for people hold the `warnings` themselves."""
    for line in warnings if form in ("csv", "json") else ():
        click.echo(f"warning: {printable(line)}", err=True)
    if form == "csv" and sys.stdout.isatty():
        text = "\n".join(map(printable, text.split("\r\n")))
    # A CSV is in UTF-8 wherever it goes. Without `color`, click would cut what looks like one out of a name.
    click.echo(text.encode() if form == "csv" and not sys.stdout.isatty() else text, nl=False, color=True)


def enforce(changes: "Changes", gate: "Gate") -> None:
    from nnbench.cli.render.gate import gate_lines

    if gate and (lines := gate_lines(changes, gate)):
        click.echo("\n".join(map(printable, lines)), err=True)
        raise click.exceptions.Exit(1)
    if gate.judges_time and changes.rows["ratio"].isna().all():
        click.echo("warning: no row was timed on both sides, so the gate has judged only the results", err=True)

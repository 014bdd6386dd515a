"""The flags that `compare`, `ab` and `history` share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

FORMATS = {".csv": "csv", ".json": "json", ".md": "markdown", ".txt": "table"}

junit_option = click.option("--junit", metavar="FILE.xml", help="Also write each row as a test, for a CI server.")
threshold_option = click.option("--threshold", metavar="PERCENT", help="The least change that counts. Default: 5.")
drift_option = click.option(
    "--drift",
    metavar="PERCENT",
    help="The most that a whole run may drift against another. Default: judged from the noise, and 0 in turns.",
)


def gate_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags that give a command its `gate` and its `form`."""

    @click.option("--fail-on", multiple=True, metavar="VERDICT,...", help="Exit 1 on these, or for want of evidence.")
    @click.option("--fail-on-regression", is_flag=True, help="The same as --fail-on slower,broken,removed.")
    @click.option(
        "--require-sensitivity",
        metavar="PERCENT",
        help="Exit 1 if a slowdown this large could go unseen. Default: 25 where the gate fails on slower.",
    )
    @click.option(
        "--format",
        "form",
        type=click.Choice(sorted(FORMATS.values()), case_sensitive=False),
        default="table",
        help="Of what is printed. Default: table.",
    )
    @wraps(command)
    def parse(fail_on: tuple[str, ...], fail_on_regression: bool, require_sensitivity: str | None, **rest: Any) -> None:
        from nnbench.analysis.gate import Gate

        command(gate=Gate.parse(fail_on, fail_on_regression, require_sensitivity), **rest)

    return parse

import os
import sys
from typing import TYPE_CHECKING, Any

import click

from nnbench.cli.flags import GroupedOption, WithOptions, given
from nnbench.cli.render.text import say

if TYPE_CHECKING:
    from nnbench.results.saving import Finished
    from nnbench.runner.job import Job

set_option = click.option(
    "-s",
    "--set",
    "assignments",
    cls=GroupedOption,
    group="Cases",
    multiple=True,
    metavar="[OP.]KEY=V[,V...]",
    help="Override a parameter; several values make a sweep. Repeatable.",
)


@click.command(cls=WithOptions)
@click.argument("workloads", nargs=-1, metavar="[WORKLOAD]...")
@set_option
@click.option(
    "--format",
    "form",
    cls=GroupedOption,
    group="Output",
    type=click.Choice(["table", "json"], case_sensitive=False),
    default="table",
    help="Of what is printed. json has the rows and the verdict. Default: table.",
)
def run(workloads: tuple[str, ...], assignments: tuple[str, ...], form: str, **flags: Any) -> None:
    """Check and time workloads.

    WORKLOAD is a bundled name (see `nnbench list`), an op's name, a YAML or CSV file, or whatever `nnbench import`
    takes. The default is quickstart. A PyTorch problem is given with --problem instead.
    """
    from nnbench.runner.job import prepare

    job = prepare(workloads, assignments, given(flags), os.environ)
    show_notes(job)
    if job.options.dry_run:
        from nnbench.cli.render.cases import show_plan

        show_plan(job)
        return

    from nnbench.cli.render.progress import Progress
    from nnbench.session import execute

    if job.options.junit:
        from nnbench.cli.render import junit

        junit.check(job.options.junit)
    with Progress(job) as progress:
        finished = execute(job, progress)
    _show(job, finished, form)
    sys.exit(finished.exit_status)


def _show(job: "Job", finished: "Finished", form: str) -> None:
    """These modules import pandas, which the workers need not wait for."""
    from nnbench.cli import hints
    from nnbench.cli.render import junit
    from nnbench.cli.render.answer import show_results
    from nnbench.cli.render.verdict_json import as_json

    if form == "json":
        click.echo(as_json(finished))
    else:
        show_results(finished.frame, job.cases, job.options.verbose)
        rated = finished.frame["bound"].notna().any() or job.options.problem
        if finished.frame["median_us"].notna().any() and not rated:
            hints.once("For each row's share of the roofline, run `nnbench peak` once.")
        say(f"Results: {finished.csv}")
    junit.write(job.options.junit, "run", junit.of_results(finished.frame, job.options.strict))


def show_notes(*jobs: "Job") -> None:
    lines = [line for job in jobs for line in (*job.left_out, *(f"override: {each}" for each in job.overrides))]
    say(*dict.fromkeys(lines), err=True)

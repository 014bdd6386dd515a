"""`nnbench run`."""

import os
from typing import Any

import click

from nnbench.cli.commands.import_ import dim_option
from nnbench.cli.render.text import printable
from nnbench.threads import SHORT_SPIN


@click.command()
@click.argument("workloads", nargs=-1, metavar="[WORKLOAD]...")
@click.option(
    "-b",
    "--backend",
    multiple=True,
    metavar="NAME[:DEVICE]",
    help="Repeatable. DEVICE is an index, part of a name, or all. Default: every backend, on its best device.",
)
@click.option("-c", "--config", metavar="NAME|FILE", help="quick, default, thorough, or your own.")
@click.option(
    "-s",
    "--set",
    "assignments",
    multiple=True,
    metavar="[OP.]KEY=V[,V...]",
    help="Override a parameter; several values make a sweep. Repeatable.",
)
@click.option("-k", "--only", multiple=True, metavar="GLOB", help="Run the cases with such a name. Repeatable.")
@dim_option
@click.option("-o", "--output", metavar="FILE.csv", help="Default: results/<workload>-<time>.csv.")
@click.option("--resume", is_flag=True, help="Continue the run that wrote the output.")
@click.option("--force", is_flag=True, help="Replace an existing output.")
@click.option("--dry-run", is_flag=True, help="Show the cases, and your kernels' macros and buffers.")
@click.option("--check-only", is_flag=True, help="Check results and time nothing.")
@click.option("--rounds", metavar="N", help="Fresh processes to time each row in.")
@click.option("--timeout", metavar="SECONDS", help="The longest that one compilation or launch may take.")
@click.option("--cache", metavar="warm|cold", help="With cold, caches are evicted before each run.")
@click.option("--threads", metavar="N", help="Threads for CPU devices. Default: all that may be used.")
@click.option("--seed", metavar="N", help="Seed of the generated inputs.")
@click.option("--atol", metavar="X", help="Absolute tolerance, in place of the derived one.")
@click.option("--rtol", metavar="X", help="Relative tolerance, in place of the derived one.")
@click.option("--kernel-file", multiple=True, metavar="FILE.yaml", help="Run your own kernel too. Repeatable.")
@click.option("--variant", multiple=True, metavar="NAME|all", help="Force an algorithm, such as winograd. Repeatable.")
@click.option("--settings", metavar="'NAME=V ...'", help="Force kernel settings, as the CSV spells them.")
@click.option("--tune", is_flag=True, help="Search kernel settings first, unless a winner is cached.")
@click.option("--retune", is_flag=True, help="Search even if a winner is cached.")
@click.option("--tune-time", metavar="SECONDS", help="The search's budget for each case on each device. Default: 20.")
@click.option("--tune-cache", metavar="FILE.jsonl", help="Keep winners here, and not in your cache folder.")
@click.option("--cluster", metavar="ADDRESS", help="Run on every host of this Dask scheduler.")
@click.option("--split", is_flag=True, help="With --cluster, let equal hosts share the cases.")
@click.option(
    "--host", multiple=True, metavar="GLOB", help="With --cluster, use the hosts with such a name. Repeatable."
)
@click.option("--save-tensors", metavar="DIR", help="Save each row's inputs and output as .npz.")
@click.option("-v", "--verbose", is_flag=True, help="Show compiler logs, kernels' printf and small tensors.")
@click.pass_context
def run(ctx: click.Context, /, workloads: tuple[str, ...], assignments: tuple[str, ...], **flags: Any) -> None:
    """Check and time workloads.

    WORKLOAD is a bundled name (see `nnbench list`), an op's name, a YAML or CSV file, or whatever `nnbench import`
    takes. The default is quickstart.
    """
    os.environ.update(SHORT_SPIN)  # for the reference; NumPy is not loaded yet
    from nnbench.job.job import prepare

    job = prepare(workloads, assignments, {key: value or None for key, value in flags.items()}, os.environ)
    for line in job.left_out:
        click.echo(line, err=True)
    for override in job.overrides:
        click.echo(f"override: {printable(override)}", err=True)
    if job.options.dry_run:
        from nnbench.cli.render.cases import show_plan

        show_plan(job)
        return

    from nnbench.cli.render.progress import Progress
    from nnbench.cli.render.table import show_results
    from nnbench.session import execute

    with Progress(job) as progress:
        finished = execute(job, progress)
    show_results(finished.frame, job.cases)
    if finished.frame["median_us"].notna().any() and finished.frame["bound"].isna().all():
        click.echo("For each row's share of the roofline, run `nnbench peak` once.", err=True)
    click.echo(f"Results: {printable(str(finished.csv))}")
    ctx.exit(finished.exit_status)

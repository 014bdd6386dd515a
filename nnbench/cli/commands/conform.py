import os
import sys
from typing import Any

import click

from nnbench.cli.flags import WithOptions, given
from nnbench.cli.render.text import say

_OPTIONS = {
    "backend": "A backend that compiles kernels. DEVICE is as for run. Default: each of them, on its best device.",
    "config": "How to time: quick (if none is given), default, or others.",
    "output": "Default: results/conform-<time>.csv.",
    "seed": "Seed of the random inputs.",
    "threads": "Cores to use. Default: all that may be used.",
    "verbose": "Show compiler logs.",
} | dict.fromkeys(("resume", "force", "junit", "timeout", "remote", "device_env"), "")


@click.command(cls=WithOptions, options=_OPTIONS)
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option(
    "--vector-width",
    "widths",
    multiple=True,
    metavar="N[,N...]",
    help="1, 2, 3, 4, 8, 16, or implicit for the implicit cast. Repeatable. Default: all.",
)
@click.option("--list", "listing", is_flag=True, help="Print the chosen conversions' names, and run nothing.")
@click.option("--samples", metavar="N", help="Random inputs for a source of 32 or 64 bits. Default: 262144.")
@click.option("--exhaustive", is_flag=True, help="Try all 2^32 inputs of a 32-bit source.")
@click.option("--ftz", is_flag=True, help="Build with -cl-denorms-are-zero, and let denormals become zero.")
@click.option("--time", is_flag=True, help="Also measure the throughput of the rows that pass.")
def conform(names: tuple[str, ...], listing: bool, **flags: Any) -> None:
    """Check a device's type conversions.

    NAME is <to>[_sat][_rte|_rtp|_rtn|_rtz]_<from>, such as char_sat_rte_float, or a glob. The default is all of them.
    """
    from nnbench.tools.conform.job import prepare

    own = {key: flags.pop(key) for key in ("widths", "samples", "exhaustive", "ftz", "time")}
    job = prepare(names, given(flags), os.environ, **own)
    if listing:
        say(*job.names())
        return
    say(*(f"override: {each}" for each in job.overrides), err=True)

    from nnbench.cli.render import junit
    from nnbench.cli.render.conform_summary import show_summary
    from nnbench.cli.render.progress import ProgressBar
    from nnbench.tools.conform.execute import execute

    junit.check(job.options.junit)
    with ProgressBar(job.options.verbose) as bar:
        finished = execute(job, bar)
    show_summary(finished.frame)
    say(f"Results: {finished.csv}")
    junit.write(job.options.junit, "conform", junit.of_conversions(finished.frame))
    sys.exit(finished.exit_status)

import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nnbench.cli.commands.run import set_option, show_notes
from nnbench.cli.flags import WithOptions, given
from nnbench.cli.gate import drift_option, gate_options, threshold_option
from nnbench.cli.render.text import say
from nnbench.support.errors import InputError

if TYPE_CHECKING:
    from nnbench.analysis.gate import Gate

_LEFT_OUT = ("output", "dry_run", "cluster", "split", "host", "max_rounds", "interval", "model_time", "compare_to")


@click.command(cls=WithOptions, without=_LEFT_OUT)
@click.argument("workloads", nargs=-1, metavar="[WORKLOAD]...")
@click.option("--before", multiple=True, metavar="VAR=VALUE", help="A variable of the first side. Repeatable.")
@click.option("--after", multiple=True, metavar="VAR=VALUE", help="A variable of the second side. Repeatable.")
@click.option(
    "-o", "--output", "folder", metavar="DIR", help="For before.csv and after.csv. Default: results/ab-<time>."
)
@click.option(
    "--budget",
    type=click.FloatRange(0, 86_400),
    default=100,
    metavar="SECONDS",
    help="Give unsure rows more rounds until the command has run this long. Default: 100.",
)
@threshold_option
@drift_option
@gate_options
@set_option
def ab(
    workloads: tuple[str, ...],
    before: tuple[str, ...],
    after: tuple[str, ...],
    folder: str | None,
    budget: float,
    threshold: str | None,
    drift: str | None,
    gate: "Gate",
    form: str,
    assignments: tuple[str, ...],
    **flags: Any,
) -> None:
    """Run two drivers, builds or kernels in turns, and say what changed.

    VAR is a driver's own variable, such as VK_ICD_FILENAMES, or an option's, such as NNBENCH_KERNEL_FILE.
    """
    from nnbench.analysis.changes import changes
    from nnbench.analysis.compare import margins
    from nnbench.cli.render import formats, junit
    from nnbench.cli.render.models import output_lines
    from nnbench.cli.render.progress import Progress
    from nnbench.tools.ab import execute
    from nnbench.tools.ab.paths import require_paths
    from nnbench.tools.ab.sides import prepare_sides

    limits = margins(threshold, drift)
    if flags["resume"] and not folder:
        raise InputError("--resume needs the test to continue; name its folder with -o")
    jobs = prepare_sides(workloads, assignments, given(flags), os.environ, (before, after), _LEFT_OUT)
    require_paths(jobs, os.environ)
    junit.check(jobs[0].options.junit)
    show_notes(*jobs)
    place = Path(folder or f"results/ab-{time.strftime('%Y%m%d-%H%M%S')}")
    with Progress(jobs[0]) as progress:
        old, new = execute(jobs, place, lambda a, b: gate.undecided(changes(a, b, *limits)), budget, progress)
    found = changes(old.frame, new.frame, *limits)
    formats.show(found, form, gate)
    say(*output_lines(new.frame), err=form != "table")
    say(f"Results: {old.csv} and {new.csv}", err=form != "table")
    formats.conclude("ab", found, gate, jobs[0].options.junit)
    sys.exit(0 if old.whole and new.whole else 1)

import os
from typing import TYPE_CHECKING, Any

import click

from nnbench.cli.flags import REACHING, WithOptions, given
from nnbench.cli.gate import drift_option, gate_options, junit_option, threshold_option
from nnbench.cli.render.text import say

if TYPE_CHECKING:
    from nnbench.analysis.gate import Gate

_OPTIONS = dict.fromkeys(("only", "output", "force", "resume", "label", "verbose", "threads", "cores", "timeout"), "")
_OPTIONS |= dict.fromkeys((*REACHING, "cool_to", "kernel_file", "op_file", "problem", "candidate"), "")
_OPTIONS |= {"backend": "Replay only this backend's rows.", "config": "A config that names your programs or kernels."}


@click.command(cls=WithOptions, options=_OPTIONS)
@click.argument("results", metavar="RESULTS.csv")
@threshold_option
@drift_option
@gate_options
@junit_option
def replay(
    results: str, threshold: str | None, drift: str | None, gate: "Gate", form: str, junit: str | None, **flags: Any
) -> None:
    """Repeat a result's rows, and say what changed.

    They have the same cases, seed, options and kernel settings. Rows of your own code run only if you name it again.
    """
    from nnbench.analysis.changes import between
    from nnbench.analysis.compare import margins
    from nnbench.analysis.load import load
    from nnbench.cli.render import formats
    from nnbench.cli.render import junit as xml
    from nnbench.cli.render.progress import Progress
    from nnbench.session import execute
    from nnbench.tools.replay.plan import Replay

    limits = margins(threshold, drift)
    xml.check(junit)
    plan = Replay(results, given(flags), os.environ)
    say(*plan.notes, err=True)
    with Progress(plan.job) as progress:
        finished = execute(plan.job, progress, targets_of=plan.targets)
    after = load(finished.csv or finished.frame, "round_medians_us")
    found = between(plan.recording.frame, after, *limits)
    formats.show(found, form, gate)
    say(*plan.shortfalls(after), f"Results: {finished.csv}", err=form != "table")
    formats.conclude("replay", found, gate, junit)

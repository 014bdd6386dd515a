import os
import sys
from typing import TYPE_CHECKING, Any

import click

from nnbench.cli.commands.run import set_option
from nnbench.cli.flags import WithOptions, given
from nnbench.support.errors import InputError

if TYPE_CHECKING:
    from nnbench.tools.debug.folder import DebugFolder

_LEFT_OUT: tuple[str, ...] = ("output", "force", "resume", "retry_failed", "dry_run", "cluster", "split", "host")
_LEFT_OUT += ("whole_model", "model_inputs", "model_time", "compare_to", "energy", "junit", "label")
_folder_option = click.option("-o", "--output", "folder", metavar="DIR", required=True, help="For what is found.")
_force_option = click.option("--force", "replace", is_flag=True, help="Replace what an earlier run left in DIR.")


@click.command(cls=WithOptions, without=_LEFT_OUT)
@click.argument("workloads", nargs=-1, metavar="[WORKLOAD]...")
@_folder_option
@_force_option
@set_option
def debug(workloads: tuple[str, ...], folder: str, replace: bool, assignments: tuple[str, ...], **flags: Any) -> None:
    """Find the first failure, shrink it, and write it up for a bug report.

    The exit status is 1 if there is one.
    """
    place = _begin(folder, replace, workloads)
    from nnbench.cli.render.debug import debug_first_failure
    from nnbench.runner.job import prepare

    job = prepare(workloads, assignments, given(flags) | {"whole_model": False}, os.environ)
    sys.exit(debug_first_failure(job, place))


@click.command(cls=WithOptions, without=(*_LEFT_OUT, "dim", "problem", "candidate"))
@click.argument("ops", nargs=-1, required=True, metavar="OP...")
@click.option("--cases", default=100, type=click.IntRange(1, 5000), metavar="N", help="For each op. Default: 100.")
@_folder_option
@_force_option
@set_option
def fuzz(
    ops: tuple[str, ...], cases: int, folder: str, replace: bool, assignments: tuple[str, ...], **flags: Any
) -> None:
    """Check random cases, and debug the first that fails.

    The same --seed draws the same cases. They meet the `when` of a --kernel-file, and keep whatever --set fixes.
    """
    place = _begin(folder, replace)
    from nnbench.cli.render.debug import debug_first_failure
    from nnbench.tools.debug.fuzz import random_job

    sys.exit(debug_first_failure(random_job(ops, cases, assignments, given(flags), os.environ, place), place))


def _begin(folder: str, replace: bool, inputs: tuple[str, ...] = ()) -> "DebugFolder":
    from nnbench.tools.debug.folder import DebugFolder

    if os.environ.get("NNBENCH_CLUSTER", "").strip():
        raise InputError("NNBENCH_CLUSTER is set, and this command works on one machine; run it on the host that fails")
    return DebugFolder(folder, replace, inputs)

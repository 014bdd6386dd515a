"""Shows cases without running them, for `list` and `--dry-run`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from nnbench.cli.render.text import counted, echo_columns, printable
from nnbench.kernels.user import macros
from nnbench.kernels.user import planner as user
from nnbench.kernels.user.file import TUNED_OPTIONS, UserKernel
from nnbench.problems.case import Case
from nnbench.support import schema
from nnbench.support.errors import Unsupported

if TYPE_CHECKING:
    from nnbench.runner.job import Job


def show_cases(cases: Sequence[Case]) -> None:
    rows = [("case", "case_id", "op", "count", "parameters")]
    for case in cases:
        parameters = schema.spell_pairs(case.op.identity())
        rows.append((case.name, case.id, case.op.name, str(case.count), parameters))
    echo_columns(rows)
    click.echo(counted(len(cases), "case"))


def show_plan(job: "Job") -> None:
    show_cases(job.cases)
    for kernel in job.kernels:
        for case in job.cases:
            if case.task == kernel.task and kernel.function:
                click.echo(printable(f"{kernel.name} on {case.label}: {kernel.function.code.file}"))
            elif case.op.name == kernel.header.op and not kernel.task:
                click.echo(printable(f"{kernel.name} on {case.label}:").join("\n\n"), nl=False)
                _show_kernel(kernel, case)


def _show_kernel(kernel: UserKernel, case: Case) -> None:
    op = case.op
    try:
        plan = user.plan(kernel, op)
    except Unsupported as error:
        click.echo(f"  unsupported: {printable(str(error))}")
        return
    if kernel.function:
        tensors = [f"{each.name} ({each.dtype} {list(each.shape)})" for each in op.all_tensors()]
        values = [
            f"{name}={value!r}" for name, value in (user.arguments(op) | user.tuning_values(kernel, plan)).items()
        ]
        click.echo(click.wrap_text(", ".join(tensors), 100, "  tensors: ", " " * 11))
        click.echo(click.wrap_text(printable(" ".join(values)), 100, "  values: ", " " * 10))
        return
    defined = macros.macros(op, kernel.language) | {
        name: value for name, value in plan.settings.items() if name != TUNED_OPTIONS
    }
    text = " ".join(f"{name}={value}" for name, value in defined.items())
    click.echo(click.wrap_text(text, 100, "  macros: ", " " * 10))
    buffers = {name: f"{size} bytes of scratch" for name, size in plan.scratch.items()}
    buffers |= {name: f"{packed.nbytes} bytes" for name, packed in plan.packed.items()}
    buffers |= {tensor.name: f"{tensor.dtype} {list(tensor.device_shape)}" for tensor in op.all_tensors()}
    for phase, launches in (("prepare", plan.prepare), ("launch", plan.launches)):
        for launch in launches:
            local = list(launch.local) if launch.local else "the driver's choice"
            click.echo(f"  {phase} {launch.entry}: global {list(launch.items)}, local {local}")
            echo_columns(
                [(f"buffer {index}", name, buffers[name]) for index, name in enumerate(launch.buffers)],
                " " * 4,
            )

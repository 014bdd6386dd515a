"""`nnbench list`."""

import click

from nnbench.cli.text import counted, echo_columns, printable


@click.command("list")
@click.argument("workload", required=False)
def list_(workload: str | None) -> None:
    """List the bundled workloads, or one workload's cases as written."""
    from nnbench import bundled
    from nnbench.cli.cases import show_cases
    from nnbench.workload import Overrides, expand, read_workload

    if workload:
        read = read_workload(workload)
        cases = expand([read], Overrides((), {}, ())).cases
        if read.description:
            click.echo(printable(read.description.strip()))
        show_cases(cases)
        return
    workloads = [read_workload(str(path)) for path in bundled.files("workloads").values()]
    echo_columns([(w.name, counted(sum(entry.size for entry in w.entries), "case"), w.description) for w in workloads])

import click

from nnbench.cli.flags import WithOptions
from nnbench.cli.render.text import counted, echo_columns, say


@click.command("list", cls=WithOptions, options={"dim": "", "op_file": ""})
@click.argument("workload", required=False)
def list_(workload: str | None, dim: tuple[str, ...], op_file: tuple[str, ...]) -> None:
    """List the bundled workloads, or one workload's cases as written.

    WORKLOAD may also be anything that `nnbench import` reads.
    """
    from nnbench.cli.render.cases import show_cases
    from nnbench.support import bundled
    from nnbench.workload import op_files
    from nnbench.workload.expand import expand
    from nnbench.workload.overrides import Overrides
    from nnbench.workload.sources import read_workload

    if workload:
        ops, notes = op_files.catalogue(op_file)
        read = read_workload(workload, dim, ops)
        cases = expand([read], Overrides((), {}, ())).cases
        say(*notes, *read.left_out, err=True)
        if read.description:
            say(read.description.strip())
        show_cases(cases)
        return
    if dim:
        raise click.UsageError("--dim is for a model; name one")
    workloads = [read_workload(str(path)) for path in bundled.files("workloads").values()]
    echo_columns([(w.name, counted(sum(entry.size for entry in w.entries), "case"), w.description) for w in workloads])

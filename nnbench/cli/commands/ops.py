import click

from nnbench.cli.flags import WithOptions
from nnbench.cli.render.text import echo_columns, say


@click.command(cls=WithOptions, options={"op_file": ""})
@click.argument("name", required=False, metavar="[OP]")
def ops(name: str | None, op_file: tuple[str, ...]) -> None:
    """List the ops, or one op's parameters and the variables that set them."""
    from nnbench.problems.ops.quantisation import quantised_tensors
    from nnbench.support import schema
    from nnbench.tensors.quant import SUFFIXES
    from nnbench.workload import op_files
    from nnbench.workload.overrides import variables_for

    known, notes = op_files.catalogue(op_file)
    say(*notes, err=True)
    if not name:
        echo_columns([(op.name, op.summary()) for op in known.values()])
        click.echo("\n`nnbench ops OP` lists an op's parameters and variables.")
        return
    op = known.find(name)
    tensors = ", ".join(tensor.name for tensor in op.model_validate(op.example).inputs())
    click.echo(f"{op.name}: {op.summary()}\ninputs: {tensors}\n")
    quantisation = [f"{tensor}_{suffix}" for tensor in quantised_tensors(op) for suffix in SUFFIXES]
    rows = [("parameter", "default", "meaning, and variables from the strongest")]
    for key, field in op.model_fields.items():
        if key not in quantisation:
            default = "required" if field.is_required() else schema.spell(field.default).replace("None", "")
            rows += [(key, default, field.description or ""), ("", "", " ".join(variables_for(op, key)))]
    echo_columns(rows)
    if quantisation:
        click.echo(
            "\n" + click.wrap_text(f"For uint8 and int8, with variables named likewise: {', '.join(quantisation)}")
        )

"""`nnbench ops`."""

import click

from nnbench.cli.render.text import echo_columns
from nnbench.errors import InputError, shown, suggest


@click.command()
@click.argument("name", required=False, metavar="[OP]")
def ops(name: str | None) -> None:
    """List the ops, or one op's parameters and the variables that set them."""
    from nnbench import schema
    from nnbench.ops import OPS
    from nnbench.ops.base import quantised_tensors
    from nnbench.ops.quant import SUFFIXES
    from nnbench.workload.overrides import variables_for

    if not name:
        echo_columns([(op.name, op.__doc__ or "") for op in OPS.values()])
        click.echo("\n`nnbench ops OP` lists an op's parameters and variables.")
        return
    if not (op := OPS.get(name.lower())):
        raise InputError(f"unknown op {shown(name)}; {suggest(name.lower(), OPS)}")
    tensors = ", ".join(tensor.name for tensor in op.model_validate(op.example).inputs())
    click.echo(f"{op.name}: {op.__doc__}\ninputs: {tensors}\n")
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

from pathlib import Path

import click

from nnbench.cli.flags import WithOptions
from nnbench.cli.render.text import counted, say


@click.command(
    "import",
    cls=WithOptions,
    options={
        "dim": "The size of a model's dynamic dimension.",
        "model_inputs": "Trace the model on these inputs.",
        "force": "",
    },
)
@click.argument("source")
@click.option("-o", "--output", required=True, metavar="FILE.yaml", help="The workload to write.")
def import_(source: str, output: str, dim: tuple[str, ...], model_inputs: str | None, force: bool) -> None:
    """Write a network's layers as a workload.

    SOURCE is an ONNX, .tflite, .pt2 or GGUF model, a Hugging Face folder or config.json, a benchdnn problem file, a
    log of oneDNN or MIOpen, or a folder of ck-nntest datasets.

    It may also be a .json or .json.gz trace from torch.profiler.profile(record_shapes=True). Equal calls become one
    case, whose count is for one ProfilerStep, or for the whole trace if it has no steps.
    """
    from nnbench.problems.coverage import covered, is_unknown, percent
    from nnbench.workload.importers import convert

    workload = convert(Path(source), Path(output), dim, force, model_inputs or "")
    say(*workload.left_out, err=True)
    layers = counted(sum(entry.count for entry in workload.entries), "layer")
    if is_unknown(workload.omissions or ()):
        layers += "; their coverage of the model's work is unknown"
    elif workload.omissions is not None:
        layers += f", which are an estimated {percent(covered(workload.omissions))} of the model's work"
    say(f"Wrote {output}: {counted(len(workload.entries), 'case')} for {layers}")

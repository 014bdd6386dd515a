"""A failure as a short program that needs no nnbench, with the files that it reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import numpy as np

from nnbench.problems.ops import Op
from nnbench.support.device import Device
from nnbench.tensors.tensor import Arrays, Tensor

if TYPE_CHECKING:
    from nnbench.kernels.user.file import UserKernel


class Run(NamedTuple):
    inputs: Arrays
    fill: int | None
    """The outputs, scratch and guard bands are first filled with this byte, if there is one."""
    repeats: int = 1


@dataclass(frozen=True)
class FailingRun:
    op: Op
    kernel: "UserKernel | None"
    wanted: Mapping[str, str]
    runs: list[Run]
    """They share their constants. The last shows the fault."""
    expected: Arrays
    allowed: Arrays
    group_limit: int
    """It is the `group_limit` of the program that failed."""

    @property
    def inputs(self) -> Arrays:
        return self.runs[-1].inputs


class Reproducer(NamedTuple):
    template: str
    layout: Mapping[str, Tensor]
    """It says how the program holds each tensor."""
    files: dict[str, bytes]
    facts: dict[str, Any]
    """They are the template's variables."""


def model_reproducer(
    template: str, failing: FailingRun, layout: Mapping[str, Tensor], files: dict[str, bytes], **facts: Any
) -> Reproducer:
    """It serves a runtime that loads a model, and is then fed the operands."""
    operands = [layout[each.name] for each in failing.op.inputs() if not each.constant]
    data = {
        f"data/{number}-{each.name}.bin": each.to_device(run.inputs[each.name]).tobytes()
        for number, run in enumerate(failing.runs, 1)
        for each in operands
    }
    return Reproducer(
        template, layout, files | data, facts | {"operands": operands, "counts": [run.repeats for run in failing.runs]}
    )


def rendered(reproducer: Reproducer, failing: FailingRun, device: Device) -> dict[str, bytes]:
    """Returns the contents of each file, by its path in the folder."""
    outputs = [reproducer.layout[name] for name in failing.op.output_names]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nnbench", "backends"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"python": lambda text: ascii(str(text) if isinstance(text, str) else text), "c": _c_string}
    program = environment.get_template(reproducer.template).render(device=device, outputs=outputs, **reproducer.facts)
    files = reproducer.files | {f"repro.{reproducer.template.split('.')[-2]}": program.encode()}
    for each in outputs:
        padding = each.to_device(np.ones(each.shape)) == 0  # which may hold anything, as a negative allowance says
        for kind, values in (("expected", failing.expected), ("allowed", failing.allowed)):
            whole = np.broadcast_to(np.asarray(values[each.name], np.float64), each.shape)
            files[f"data/{each.name}-{kind}.bin"] = np.where(padding, -1.0, each.to_device(whole)).tobytes()
    return files


def _c_string(text: str) -> str:
    plain = (chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(plain)}"'

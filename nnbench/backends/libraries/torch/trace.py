"""One case as a TorchScript file, which PyTorch can run without nnbench."""

import io
import warnings

import torch

from nnbench.backends.libraries.torch import quantised
from nnbench.backends.libraries.torch.program import from_host, view
from nnbench.backends.libraries.torch.recipes import Call, recipe
from nnbench.problems.ops import Op
from nnbench.tensors.tensor import Arrays, Tensor


class _Layer(torch.nn.Module):
    def __init__(self, op: Op, inputs: Arrays, device: str) -> None:
        super().__init__()

        def empty(tensor: Tensor) -> torch.Tensor:
            return view(
                torch.zeros(tensor.size * tensor.dtype.numpy.itemsize, dtype=torch.uint8, device=device), tensor
            )

        self._op = op
        if quantised.serves(op, device):
            self._call: Call = lambda: quantised.load(op, inputs)()  # a trace cannot hold weights packed before it
        else:
            given = {each.name: empty(each).copy_(from_host(inputs[each.name])) for each in op.inputs()}
            self._call = recipe(op, *map(empty, op.outputs()), **given)
            if load := getattr(self._call, "load", None):
                load()

    def forward(self) -> tuple[torch.Tensor, ...]:
        return tuple(self._op.by_output(self._call()).values())


def traced(op: Op, inputs: Arrays, device: str) -> bytes:
    """The inputs are among its constants."""
    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(torch.jit.trace(_Layer(op, inputs, device), (), check_trace=False), file := io.BytesIO())
    return file.getvalue()

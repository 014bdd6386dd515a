"""Exports a PyTorch module, which runs its code. Only a program that passes one gets here."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from nnbench.support.errors import InputError


@contextmanager
def exported(source: Any, example_inputs: tuple[Any, ...] | None) -> Iterator[Path]:
    """Yields a `.pt2` file that lasts as long as the context."""
    kind = type(source).__name__
    if not hasattr(source, "state_dict"):
        raise InputError(f"cannot import a value of type {kind}; give a path, a PyTorch module or an ExportedProgram")
    import torch

    if not isinstance(source, torch.export.ExportedProgram):
        if not isinstance(example_inputs, tuple | list):
            raise InputError(f"{kind} needs a tuple of inputs to be traced on; add example_inputs=(x,)")
        if source.training:
            raise InputError(f"{kind} is in training mode; call its eval() first")
        try:
            source = torch.export.export(source, tuple(example_inputs))
        except Exception as error:  # the module's own code may raise anything
            raise InputError(f"torch.export cannot trace {kind}: {error}") from error
    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(source, path := Path(folder, f"{kind}.pt2"))
        if source.example_inputs:
            leaves = torch.utils._pytree.tree_leaves(source.example_inputs)
            pairs = zip(source.graph_signature.user_inputs, leaves, strict=True)
            tensors = {str(name): x.detach().cpu() for name, x in pairs if isinstance(x, torch.Tensor)}
            arrays: Any = {name: (x.float() if x.dtype == torch.bfloat16 else x).numpy() for name, x in tensors.items()}
            np.savez(path.with_suffix(".npz"), **arrays)
        yield path


def example_file(exported_file: Path) -> Path | None:
    """Returns the `.npz` of the inputs that the module was traced on, if it has any."""
    return path if (path := exported_file.with_suffix(".npz")).exists() else None

"""Checks the user's own `.npz` inputs against a case, before anything runs."""

import hashlib
import zipfile
import zlib
from pathlib import Path

import numpy as np

from nnbench.errors import InputError, shown, suggest
from nnbench.ops import Op
from nnbench.ops.case import TensorFile
from nnbench.ops.tensor import Array, Arrays, Tensor
from nnbench.workload.reader import Value


def got_name(output: str) -> str:
    """Where a failure's file keeps what the faulty program gave. A case that replays the file ignores it."""
    return "got" if output == "y" else f"got_{output}"


class TensorReader:
    """Keeps the last file open, since the cases of a sweep share one."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._arrays: Arrays = {}

    def read(self, named: Value, op: Op) -> TensorFile:
        path: Path = named.raw
        try:
            if path != self._path:
                self._arrays, self._path = _load(path), path
            outputs = tuple(name for name in op.output_names if name in self._arrays)
            return TensorFile(path.resolve(), _digest(self._arrays, op), outputs)
        except ValueError as error:
            raise InputError(f"{named.place}: {path}: {error}") from None


def _load(path: Path) -> Arrays:
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise ValueError("not an .npz archive; write it with numpy.savez(path, x=...)")
            file.seek(0)
            with np.load(file) as archive:
                return dict(archive)
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}; the path is relative to the workload") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError) as error:
        raise ValueError(f"damaged ({error}); save it again with numpy.savez") from None


def _digest(arrays: Arrays, op: Op) -> str:
    tensors = {tensor.name: tensor for tensor in op.all_tensors()}
    arrays = {name: each for name, each in arrays.items() if name not in map(got_name, op.output_names)}
    if not arrays:
        raise ValueError(f"holds no arrays; {op.name} takes {', '.join(tensors)}")
    digest = hashlib.sha256()
    for name in sorted(arrays):
        if name not in tensors:
            raise ValueError(f"this {op.name} has no tensor {shown(name)}; {suggest(name.lower(), tensors)}")
        digest.update(name.encode() + _stored(arrays[name], tensors[name]).tobytes())
    expected = " and ".join(name for name in op.output_names if name in arrays)
    if expected and (missing := ", ".join(each.name for each in op.inputs() if each.name not in arrays)):
        raise ValueError(f"has an expected {expected} but no {missing}; add every input, or leave {expected} out")
    return digest.hexdigest()


def _stored(array: Array, tensor: Tensor) -> Array:
    """The array in the tensor's type, if it keeps its meaning there."""
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub":
        raise ValueError(f"{tensor.name} must be an array of real numbers")
    if (1,) * (len(tensor.shape) - array.ndim) + array.shape != tensor.shape:
        order = " (NCHW order, whatever the layout)" if len(tensor.shape) == 4 else ""
        raise ValueError(f"{tensor.name} has shape {array.shape}, but the case needs {tensor.shape}{order}")
    if np.isnan(array).any():
        raise ValueError(f"{tensor.name} holds NaN, on which backends may rightly differ; replace it")
    with np.errstate(all="ignore"):
        stored = array.astype(tensor.dtype.numpy)
    if tensor.quant and not np.array_equal(stored, array):
        raise ValueError(f"{tensor.name} must hold the stored whole numbers of {tensor.dtype}; quantise it first")
    if (np.isinf(stored) != np.isinf(array)).any():
        raise ValueError(f"{tensor.name} has values too large for {tensor.dtype}; scale them down")
    return stored

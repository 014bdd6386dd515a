"""Checks the user's own `.npz` inputs against a case, before anything runs."""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from nnbench.problems import unread
from nnbench.problems.case import TensorFile
from nnbench.problems.models.model import Feed
from nnbench.problems.ops import Op
from nnbench.support import document
from nnbench.support.errors import InputError, shown, suggest
from nnbench.tensors import generate
from nnbench.tensors.tensor import Array, Arrays, Tensor
from nnbench.workload.faults import reported_at
from nnbench.workload.reader import Value

_RELATIVE = "; the path is relative to the workload"
_NO_ARRAY = "holds something that is no array; save it again with numpy.savez"
_MAX_HEADER = 2**14
_Header = tuple[tuple[int, ...], np.dtype[Any]]


def got_name(output: str) -> str:
    """Returns the name under which a failure's file keeps the faulty output. A case that replays it ignores that."""
    return "got" if output == "y" else f"got_{output}"


class TensorReader:
    """Keeps the last file's arrays, since the cases of a sweep share one."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._headers: dict[str, _Header] = {}
        self._arrays: Arrays = {}

    def read(self, named: Value, op: Op) -> TensorFile:
        """Nothing is unpacked until its header fits the case."""
        path: Path = named.raw
        document.require_regular(path, named.place)
        with reported_at(f"{named.place}: {path}"):
            if path != self._path:
                self._headers, self._arrays, self._path = _headers(path), {}, path
            tensors, digest = _fitting(self._headers, op), hashlib.sha256()
            for tensor in tensors:
                if tensor.name not in self._arrays:
                    with _opened(path) as archive, document.open_member(archive, f"{tensor.name}.npy") as file:
                        self._arrays[tensor.name] = npy.read_array(file)
                digest.update(tensor.name.encode() + _stored(self._arrays[tensor.name], tensor).tobytes())
            _require_unread_nans(op, {each.name: self._arrays[each.name] for each in tensors})
            outputs = tuple(name for name in op.output_names if name in self._headers)
            return TensorFile(path.resolve(), digest.hexdigest(), outputs)


def input_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    with _model_inputs(path) as headers:
        return {name: shape for name, (shape, _) in headers.items()}


def require_feeds(path: Path, feeds: Sequence[Feed]) -> None:
    """Checks that a file holds inputs of a whole model. Those that it lacks are generated."""
    by_name = {each.name: each for each in feeds}
    with _model_inputs(path) as headers:
        if not headers:
            raise ValueError(f"holds no arrays; the model takes {', '.join(by_name)}")
        for name, (shape, dtype) in headers.items():
            if name not in by_name:
                raise ValueError(f"the model has no input {shown(name)}; {suggest(name, by_name)}")
            if dtype.kind not in "fiub" or (dtype.kind == "f" and "float" not in by_name[name].dtype):
                raise ValueError(f"{name} is {dtype}, but the model takes {by_name[name].dtype}; convert it")
            if by_name[name].shape not in (None, shape):
                raise ValueError(f"{name} has shape {shape}, but the model takes {by_name[name].shape}; see --dim")


@contextmanager
def _model_inputs(path: Path) -> Iterator[dict[str, _Header]]:
    document.require_regular(path, "--model-inputs")
    try:
        yield _headers(path)
    except ValueError as error:
        raise InputError(f"--model-inputs {path}: {str(error).removesuffix(_RELATIVE)}") from None


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise ValueError("not an .npz archive; write it with numpy.savez(path, x=...)")
            with zipfile.ZipFile(file) as archive:
                yield archive
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}{_RELATIVE}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, NotImplementedError, RuntimeError):
        raise ValueError("damaged, or not packed as NumPy packs it; save it again with numpy.savez") from None


def _headers(path: Path) -> dict[str, _Header]:
    headers = {}
    with _opened(path) as archive:
        for name in archive.namelist():
            with document.open_member(archive, name) as file:
                head = io.BytesIO(file.read(_MAX_HEADER))  # NumPy would read a header of any length that it states
            try:
                read = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
                shape, _, dtype = read(head)
            except ValueError:  # NumPy's message quotes the file
                raise ValueError(_NO_ARRAY) from None
            if not name.endswith(".npy"):
                raise ValueError(_NO_ARRAY)
            headers[name.removesuffix(".npy")] = shape, dtype
    return headers


def _fitting(headers: dict[str, _Header], op: Op) -> list[Tensor]:
    """Returns the op's tensors that the file holds, in the order of their names."""
    tensors = {tensor.name: tensor for tensor in op.all_tensors()}
    if not (names := sorted(headers.keys() - map(got_name, op.output_names))):
        raise ValueError(f"holds no arrays; {op.name} takes {', '.join(tensors)}")
    for name in names:
        if name not in tensors:
            raise ValueError(f"this {op.name} has no tensor {shown(name)}; {suggest(name.lower(), tensors)}")
        (shape, dtype), needed = headers[name], tensors[name].shape
        if dtype.kind not in "fiub":
            raise ValueError(f"{name} must be an array of real numbers")
        if (1,) * (len(needed) - len(shape)) + shape != needed:
            order = " (NCHW order, whatever the layout)" if len(needed) == 4 else ""
            raise ValueError(f"{name} has shape {shape}, but the case needs {needed}{order}")
    expected = " and ".join(name for name in op.output_names if name in names)
    if expected and (missing := ", ".join(each.name for each in op.inputs() if each.name not in names)):
        raise ValueError(f"has an expected {expected} but no {missing}; add every input, or leave {expected} out")
    return [tensors[name] for name in names]


def _require_unread_nans(op: Op, given: Arrays) -> None:
    """Backends may rightly differ on a NaN that is read. One that the op must not read is a good test."""
    if not (names := [name for name, each in given.items() if np.isnan(each).any()]):
        return
    inputs = {each.name: each for each in op.inputs()}
    stored = {name: generate.reals(each, [0, at, 0]) for at, (name, each) in enumerate(inputs.items())}
    stored |= {name: given[name].reshape(each.shape) for name, each in inputs.items() if name in given}
    with np.errstate(all="ignore"):
        values = {name: each.real(stored[name]) for name, each in inputs.items()}
        parts = [(name, np.isnan(values[name])) for name in names if name in inputs]
        if len(parts) < len(names) or not unread.ignores(lambda x: op.by_output(op.reference(x)), values, parts):
            where = "holds NaN where the op reads it" if len(parts) == len(names) else "holds NaN"
            raise ValueError(f"{' or '.join(names)} {where}, and backends may rightly differ on that; replace it")


def _stored(array: Array, tensor: Tensor) -> Array:
    """Returns the array in the tensor's type, if it keeps its meaning there."""
    with np.errstate(all="ignore"):
        stored = array.astype(tensor.dtype.numpy)
    if tensor.quant and not np.array_equal(stored, array):
        raise ValueError(f"{tensor.name} must hold the stored whole numbers of {tensor.dtype}; quantise it first")
    if tensor.bounds:
        low, high = tensor.bounds
        if not np.array_equal(stored, array) or array.min() < low or array.max() > high:
            raise ValueError(f"{tensor.name} must hold whole numbers from {low} to {high}")
    elif (np.isfinite(stored) != np.isfinite(array)).any():
        raise ValueError(f"{tensor.name} has values too large for {tensor.dtype}; scale them down")
    return stored

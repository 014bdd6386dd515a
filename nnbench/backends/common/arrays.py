"""Programs whose tensors are arrays, NumPy's or a library's, each between two guard bands."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np

from nnbench.backends.base import GUARD_BYTES
from nnbench.backends.common.eviction import evict_host
from nnbench.backends.common.guarded import GuardedBuffer, GuardedProgram
from nnbench.checking.steps import NAN, Region
from nnbench.measure.sampling import Span
from nnbench.problems.ops import Op
from nnbench.tensors.array_api import device_of
from nnbench.tensors.tensor import Array, Arrays, Tensor

_PAGE_BYTES = 4096
_MARGIN = 16
"""A strided input has this many elements on each side of every row."""


def aligned_bytes(nbytes: int) -> Array:
    """Returns zeros that start on a page, so that their alignment does not depend on what was allocated before.

    NumPy aligns an array only to 16 bytes. Vectors that straddle cache lines can double the time of an addition,
    and an output that lies slightly further into its page than the input adds a third.
    """
    memory = np.zeros(nbytes + _PAGE_BYTES, np.uint8)
    start = -memory.ctypes.data % _PAGE_BYTES
    return memory[start : start + nbytes]


class ArrayMemory:
    """Its buffers are NumPy's arrays of bytes. A subclass has a library's arrays in their place."""

    def allocate(self, nbytes: int) -> Any:
        return aligned_bytes(nbytes)

    def write(self, buffer: Any, offset: int, data: Array) -> None:
        self.assign(buffer[offset : offset + data.size], data)

    def read(self, buffer: Any, offset: int, nbytes: int) -> Array:
        return self.on_host(buffer[offset : offset + nbytes])

    def view(self, buffer: Any, tensor: Tensor) -> Any:
        """Returns the bytes as the tensor's elements, in its logical shape."""
        return tensor.to_logical(buffer.view(tensor.dtype.numpy))

    def assign(self, target: Any, values: Array) -> None:
        target[...] = values

    def fill(self, target: Any, byte: int) -> None:
        target[...] = np.full(target.itemsize, byte, np.uint8).view(target.dtype)

    def on_host(self, array: Any, copy: bool = False) -> Array:
        return np.array(array) if copy else np.asarray(array)

    def packed_copy(self, array: Any) -> Array:
        """Returns a copy that stays where the array is."""
        return np.array(array, order="C")

    def as_tensor(self, result: Any) -> Any:
        """Returns a function's result as the library's own array, worked out if it was lazy, or None if it is none."""
        return np.asarray(result) if hasattr(result, "__array__") else None

    def is_finished(self, result: Any, like: Any, inputs: list[Any]) -> bool:
        """Says whether it is a plain array, in the order and on the device of `like`, in memory that no input has."""
        if type(result) is not np.ndarray or not result.flags.writeable:
            return False
        in_order = result.squeeze().strides == like.squeeze().strides
        return in_order and not any(np.may_share_memory(result, each) for each in inputs)

    def copy(self, source: Any, target: Any) -> None:
        np.copyto(target, source)


class _ArrayBuffer(GuardedBuffer):
    def fill(self, byte: int) -> None:
        self.handle[self.guard : self.guard + self.size] = byte


class ArrayProgram(GuardedProgram):
    _memory = ArrayMemory()
    _shared: Mapping[str, GuardedBuffer] = MappingProxyType({})
    """It uses these buffers of another program in place of its own."""

    def allocate(self, tensors: Iterable[Tensor]) -> dict[str, Any]:
        """Returns the bytes of each tensor. Elements of less than a byte are not packed."""
        self._buffers = {
            each.name: self._shared.get(each.name)
            or _ArrayBuffer(self._memory, each.name, each.size * each.dtype.numpy.itemsize, each.output)
            for each in tensors
        }
        GuardedProgram.fill(self, dict.fromkeys(self.regions(), NAN))
        return {name: each.handle[GUARD_BYTES:-GUARD_BYTES] for name, each in self._buffers.items()}

    def allocate_arrays(self, tensors: Sequence[Tensor]) -> Arrays:
        """Returns each tensor in its type and its device's shape."""
        memory = self.allocate(tensors)
        return {each.name: memory[each.name].view(each.dtype.numpy).reshape(each.device_shape) for each in tensors}


class CallProgram(ArrayProgram):
    """It times a Python function that computes on guarded tensors, which are in their logical shapes."""

    variant = "eager"
    call: Callable[[], Any]
    """It returns the outputs. If it has a method `load`, that is called whenever new constants are in place."""
    _stays = False
    """It says whether its inputs came from its own device, where its outputs then stay."""

    def __init__(self, op: Op) -> None:
        held = [_widened(each) if op.strided else each for each in op.inputs()]
        self._op, memory = op, self.allocate([*held, *op.outputs()])
        self._inputs = {each.name: self._memory.view(memory[each.name], each) for each in held}
        for each in op.inputs() if op.strided else ():
            self._buffers[each.name].fill(NAN)
            axis = each.device_axes[-1]
            self._inputs[each.name] = self._inputs[each.name][(slice(None),) * axis + (slice(_MARGIN, -_MARGIN),)]
        self._outputs = {each.name: self._memory.view(memory[each.name], each) for each in op.outputs()}
        self._result: Any = self._outputs

    def upload(self, inputs: Arrays) -> None:
        self._store(inputs, constant=True)
        self._load()
        self.feed(inputs)

    def _load(self) -> None:
        if load := getattr(self.call, "load", None):
            load()

    def feed(self, inputs: Arrays) -> None:
        self._store(inputs, constant=False)

    def _store(self, inputs: Arrays, constant: bool) -> None:
        self._stays = any(map(device_of, inputs.values()))
        for each in self._op.inputs():
            if each.constant == constant:
                self._memory.assign(self._inputs[each.name], inputs[each.name])

    def read_inputs(self) -> Arrays:
        return {name: each if self._stays else self._memory.on_host(each) for name, each in self._inputs.items()}

    def fill(self, fills: Mapping[Region, int]) -> None:
        super().fill(fills)
        # An output that the function allocates has no guard bands, but the next run often gets the same memory.
        for name, result in self._op.by_output(self._result).items():
            self._memory.fill(result, fills[Region(name, outside=False)])

    def run(self, count: int) -> Span:
        call, self._result = self.call, {}
        start = time.perf_counter()
        for _ in range(count - 1):
            call()
        self._result = call()
        return Span(time.perf_counter() - start, None)

    def run_cold(self) -> Span:
        evict_host()
        return self.run(1)

    def touch(self, names: Collection[str]) -> None:
        for name in self._buffers.keys() & names:
            self._buffers[name].read().max(initial=0)

    def download(self) -> Array | Arrays:
        results = self._op.by_output(self._result)
        copied = self._memory.packed_copy if self._stays else partial(self._memory.on_host, copy=True)
        return {x.name: copied(results[x.name]).reshape(x.shape) for x in self._op.outputs()}


def _widened(tensor: Tensor) -> Tensor:
    innermost = tensor.device_axes[-1]
    return replace(tensor, shape=tuple(size + 2 * _MARGIN * (at == innermost) for at, size in enumerate(tensor.shape)))

"""Loads a graph into the harness, and runs it."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from nnbench.backends.base import GUARD_BYTES
from nnbench.backends.common.guarded import GuardedBuffer
from nnbench.backends.libraries.armcl.graph import AclGraph
from nnbench.backends.remote.devices.base import HarnessProgram
from nnbench.backends.remote.transport.connection import Agent
from nnbench.checking.expected import LIBRARY_AMPLIFICATION
from nnbench.checking.steps import Region
from nnbench.measure.sampling import Span
from nnbench.support.errors import CompileError, Unsupported
from nnbench.tensors.tensor import Array, Arrays, Tensor

_WINOGRAD_AMPLIFICATION = 31.0
"""It is that of F(4, 3) at the points 0, ±1 and ±2, which is the library's largest tile without fast math."""
_REPORTED_AXES, _MOST_BYTES = 4, 2**32


class Engine(NamedTuple):
    opencl: bool
    tune: bool
    threads: int


class GraphProgram(HarnessProgram):
    def __init__(self, agent: Agent, engine: Engine, graph: AclGraph) -> None:
        self._agent, self._engine, self._graph, self._on_cpu = agent, engine, graph, not engine.opencl
        self._handle, self._prepared = 0, False
        self._buffers, self._layouts = {}, dict[int, tuple[int, list[int]]]()
        self._output = next(index for index, each in enumerate(graph.operands) if each.tensor.output)
        self.settings = "tuner=CLTuner" if engine.tune else ""
        self._load()
        self.amplification = {"winograd": _WINOGRAD_AMPLIFICATION, "fft": LIBRARY_AMPLIFICATION}.get(self.variant, 0.0)

    def _load(self) -> None:
        agent, graph = self._agent, self._graph
        self._handle = handle = agent.call("acl_create", *self._engine).integer()
        try:
            for operand in graph.operands:
                agent.call("acl_tensor", handle, *operand.description())
            self.variant = "".join(agent.call("acl_function", handle, *each).text() for each in graph.functions)
            for index, operand in enumerate(graph.operands):
                if operand.shared:
                    self._bind(index, operand.tensor)
            agent.call("acl_allocate", handle, len(graph.schedule), *graph.schedule)
        except (Unsupported, CompileError):
            self.close()
            raise

    def _bind(self, index: int, tensor: Tensor) -> None:
        """A function may have asked for padding around a tensor's rows. The guard bands lie outside that."""
        layout = self._agent.call("acl_layout", self._handle, index)
        size, first = layout.integer(tensor.nbytes, _MOST_BYTES), layout.integer(0, _MOST_BYTES)
        strides = [layout.integer(0, _MOST_BYTES) for _ in range(_REPORTED_AXES)]
        self._layouts[index] = first, strides[: len(tensor.shape)][::-1]
        self._buffers[index] = GuardedBuffer(self._agent, tensor.name, size, tensor.output)
        self._agent.call("acl_bind", self._handle, index, self._buffers[index].handle, GUARD_BYTES)

    def _elements(self, index: int, memory: Array) -> Array:
        """Returns a view of a tensor's elements among the bytes of its buffer, in logical order."""
        tensor = self._graph.operands[index].tensor
        return tensor.to_logical(np.ndarray(tensor.device_shape, tensor.dtype.numpy, memory, *self._layouts[index]))

    def upload(self, inputs: Arrays) -> None:
        """A function repacks its weights only once, so new ones need a new function."""
        start = time.perf_counter()
        if self._prepared and any(each.tensor.constant for each in self._graph.operands):
            self.close()
            self._load()
        loading = time.perf_counter() - start
        self._write(inputs, constants=True)
        start = time.perf_counter()
        self._agent.call("acl_prepare", self._handle)
        if self._engine.tune:  # the tuner repeats each kernel at its first launch, which spoils one that works in place
            self.run(1)
        self._prepared, self.compile_seconds = True, loading + time.perf_counter() - start

    def feed(self, inputs: Arrays) -> None:
        self._write(inputs, constants=False)

    def _write(self, inputs: Arrays, constants: bool) -> None:
        for index, buffer in self._buffers.items():
            operand = self._graph.operands[index]
            if operand.source and (constants or not operand.tensor.constant):
                memory = np.zeros(buffer.size, np.uint8)  # the library's own allocator leaves the padding zero too
                self._elements(index, memory)[...] = operand.source(inputs)
                buffer.write(memory)
                self._transfer(index, to_device=True)

    def _read(self, index: int) -> Array:
        self._transfer(index, to_device=False)
        return self._elements(index, self._buffers[index].read()).copy()

    def _transfer(self, index: int, to_device: bool) -> None:
        if self._engine.opencl:
            self._agent.call("acl_transfer", self._handle, index, to_device)

    def read_inputs(self) -> Arrays:
        """Constants are the library's to change or free, once it has repacked them."""
        tensors = {index: self._graph.operands[index].tensor for index in self._buffers}
        return {each.name: self._read(index) for index, each in tensors.items() if not (each.constant or each.output)}

    def regions(self) -> list[Region]:
        """OpenCL's tensors are the library's own, and have no guard bands."""
        return [each for each in super().regions() if not (each.outside and self._engine.opencl)]

    def fill(self, fills: Mapping[Region, int]) -> None:
        super().fill(fills)
        self._transfer(self._output, to_device=True)

    def _run_cycles(self, cycles: int, others: Sequence[Self]) -> Span:
        handles = [each._handle for each in (self, *others)]
        return Span(self._agent.call("acl_run", cycles, len(handles), *handles).real(), None)

    def run_plainly(self) -> float:
        return self.run(1).wall

    def download(self) -> Array:
        return self._read(self._output)

    def close(self) -> None:
        if self._handle:
            self._agent.call("acl_release", self._handle)
        self._handle = 0
        super().close()

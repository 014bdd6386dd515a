"""Loads a graph into the harness, and runs it."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nnbench.backends.base import GUARD_BYTES, NO_EVICTION, Program
from nnbench.backends.libraries.armcl.buffer import Buffer
from nnbench.backends.libraries.armcl.graph import Graph
from nnbench.backends.remote.transport.connection import Agent
from nnbench.checking.expected import LIBRARY_AMPLIFICATION
from nnbench.checking.steps import Region
from nnbench.measure.sampling import Span
from nnbench.support.errors import CompileError, Unsupported
from nnbench.tensors.tensor import Array, Arrays

_WINOGRAD_AMPLIFICATION = 31.0
"""That of F(4, 3) at the points 0, ±1 and ±2, which is the library's largest tile without fast math."""


class Engine(NamedTuple):
    opencl: bool
    tune: bool
    threads: int


class GraphProgram(Program):
    def __init__(self, agent: Agent, engine: Engine, graph: Graph) -> None:
        self._agent, self._engine, self._graph = agent, engine, graph
        self._handle, self._prepared = 0, False
        self._buffers: dict[int, Buffer] = {}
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
                    self._buffers[index] = Buffer(agent, operand.tensor, agent.call("acl_layout", handle, index))
                    agent.call("acl_bind", handle, index, self._buffers[index].handle, GUARD_BYTES)
            agent.call("acl_allocate", handle, len(graph.schedule), *graph.schedule)
        except (Unsupported, CompileError):
            self.close()
            raise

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
            if (source := self._graph.operands[index].source) and (constants or not buffer.tensor.constant):
                buffer.write(source(inputs))
                self._transfer(index, to_device=True)

    def _read(self, index: int) -> Array:
        self._transfer(index, to_device=False)
        return self._buffers[index].read()

    def _transfer(self, index: int, to_device: bool) -> None:
        if self._engine.opencl:
            self._agent.call("acl_transfer", self._handle, index, to_device)

    def read_inputs(self) -> Arrays:
        """Constants are the library's to change or free, once it has repacked them."""
        tensors = {index: each.tensor for index, each in self._buffers.items()}
        return {each.name: self._read(index) for index, each in tensors.items() if not (each.constant or each.output)}

    def regions(self) -> list[Region]:
        """OpenCL's tensors are the library's own, and have no guard bands."""
        names = dict.fromkeys(each.tensor.name for each in self._buffers.values() if not self._engine.opencl)
        return [Region("y", outside=False), *(Region(name, outside=True) for name in names)]

    def fill(self, fills: Mapping[Region, int]) -> None:
        for index, buffer in self._buffers.items():
            if (byte := fills.get(Region(buffer.tensor.name, outside=True))) is not None:
                buffer.fill_guards(byte)
            if (byte := fills.get(Region(buffer.tensor.name, outside=False))) is not None:
                buffer.fill(byte)
                self._transfer(index, to_device=True)

    def run(self, count: int) -> Span:
        return Span(self._agent.call("acl_run", count, 1, self._handle).real(), None)

    def run_plainly(self) -> float:
        return self.run(1).wall

    def run_cold(self) -> Span:
        return self.run_in_turn((), cold=True)

    def run_in_turn(self, others: Sequence["GraphProgram"], cold: bool) -> Span:
        if cold and self._engine.opencl:
            raise Unsupported(NO_EVICTION)
        if cold:
            self._agent.evict()
        handles = [each._handle for each in (self, *others)]
        return Span(self._agent.call("acl_run", 1, len(handles), *handles).real(), None)

    def download(self) -> Array:
        return self._read(next(index for index, each in self._buffers.items() if each.tensor.output))

    def guard_violation(self) -> str:
        return next(filter(None, (each.guard_violation() for each in self._buffers.values())), "")

    def close(self) -> None:
        if self._handle:
            self._agent.call("acl_release", self._handle)
            self._agent.release([each.handle for each in self._buffers.values()])
        self._handle, self._buffers = 0, {}

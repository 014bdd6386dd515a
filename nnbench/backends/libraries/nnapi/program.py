"""One case on one device: built, compiled and executed, each by a command of the harness."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from nnbench.backends.common.guarded import GuardedBuffer
from nnbench.backends.libraries.base import layout_setting
from nnbench.backends.libraries.nnapi.graph import NnapiGraph, graphs, relaxes
from nnbench.backends.libraries.nnapi.model import BufferRange
from nnbench.backends.libraries.nnapi.timing import DriverTimer, Durations
from nnbench.backends.remote.devices.base import HarnessProgram
from nnbench.backends.remote.transport.connection import Agent
from nnbench.measure.sampling import Span
from nnbench.problems.ops import Gather, Op
from nnbench.support.device import Device
from nnbench.support.errors import Unsupported
from nnbench.tensors.tensor import Array, Arrays


class Accelerator(NamedTuple):
    device: Device
    level: int


class NnapiProgram(HarnessProgram):
    max_batch = 64  # a batch is sized by the driver's time, and each execution may take the runtime far longer

    def __init__(self, op: Op, agent: Agent, accelerator: Accelerator) -> None:
        self._op, self._agent, (self._device, self._level) = op, agent, accelerator
        arguments = [each for each in op.all_tensors() if not each.constant]
        self._buffers, self._on_cpu = {}, self._device.kind == "cpu"
        self._timer = DriverTimer(sum(each.nbytes for each in arguments))
        self._model: int | None = None
        self._constants: int | None = None
        self._counted_back: Array | int = 0
        try:
            for each in arguments:
                self._buffers[each.name] = GuardedBuffer(agent, each.name, each.nbytes, each.output)
        except Unsupported:
            self.close()
            raise

    def upload(self, inputs: Arrays) -> None:
        """The constants are part of the model, so it is made anew."""
        for graph in graphs(self._op, inputs, self._level):
            if not (refused := self._build(graph)):
                break
        else:
            raise Unsupported(f"the driver does not support this {' or '.join(dict.fromkeys(refused))}")
        self._tensors, self._fed = graph.tensors, list(graph.inputs)
        self.variant = "+".join(dict.fromkeys(each.name for each in graph.operations))
        relaxed = "relaxed=true" * relaxes(self._op)
        self.settings = f"{layout_setting(self._op, graph.tensors['y'])} {relaxed}".strip()
        assert self._model is not None
        self.compile_seconds = self._agent.call("compile", self._model).real()
        self.feed(inputs)

    def _build(self, graph: NnapiGraph) -> list[str]:
        """Returns the operations that the device does not support."""
        self._free_model()
        data, offsets = graph.constants()
        self._constants = self._agent.allocate(max(1, data.size))
        self._agent.write(self._constants, 0, data)
        places = {each: BufferRange(self._constants, offset, each.nbytes) for each, offset in offsets.items()}
        for name, each in (graph.inputs | {"y": graph.operations[-1].output}).items():
            buffer = self._buffers[name]
            places[each] = BufferRange(buffer.handle, buffer.guard, buffer.size)
        reply = self._agent.call("build", self._device.index, relaxes(self._op), *graph.fields(places))
        supported, self._model = reply.bytes(len(graph.operations)), reply.integer()
        return [each.name for each, taken in zip(graph.operations, supported, strict=True) if not taken]

    def feed(self, inputs: Arrays) -> None:
        if isinstance(op := self._op, Gather):
            self._counted_back = np.where(inputs["indices"] < 0, op.shape[op.axis], 0).astype(np.int32)
            inputs = inputs | {"indices": inputs["indices"] + self._counted_back}
        for name in self._fed:
            self._buffers[name].write(self._tensors[name].to_bytes(inputs[name]))

    def read_inputs(self) -> Arrays:
        values = {name: self._read(name) for name in self._fed}
        return values | {"indices": values["indices"] - self._counted_back} if "indices" in values else values

    def download(self) -> Array:
        return self._read("y")

    def _read(self, name: str) -> Array:
        return self._tensors[name].from_bytes(self._buffers[name].read())

    def _execute(self, cycles: int, others: Sequence[Self] = ()) -> Durations:
        models = [each._model for each in (self, *others) if each._model is not None]
        return Durations.read(self._agent.call("execute", cycles, len(models), *models), cycles * len(models))

    def run_plainly(self) -> float:
        self._timer.compare(durations := self._execute(1))
        if durations.on_hardware is None and self._timer.trusted:
            self.note = "the driver does not time its hardware, so this includes the driver's own work"
        return durations.wall

    def _run_cycles(self, cycles: int, others: Sequence[Self]) -> Span:
        return self._timer.span(self._execute(cycles, others))

    def _free_model(self) -> None:
        """NNAPI may read a long constant for as long as the model lives."""
        if self._model is not None:
            self._agent.call("free model", self._model)
        if self._constants is not None:
            self._agent.release([self._constants])
        self._model = self._constants = None

    def close(self) -> None:
        self._free_model()
        super().close()

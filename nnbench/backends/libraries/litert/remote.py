"""LiteRT on a remote device, through its C library. Its devices are its accelerators."""

from collections.abc import Mapping
from enum import IntFlag
from functools import cache
from pathlib import Path

import numpy as np

from nnbench.backends.base import Program
from nnbench.backends.common.guarded import GuardedBuffer
from nnbench.backends.libraries.litert.device import LiteRTBase, cpu_variant
from nnbench.backends.libraries.litert.graph import Graph
from nnbench.backends.libraries.model import ModelProgram, WholeModel
from nnbench.backends.remote.devices import library
from nnbench.backends.remote.devices.base import OnAgent
from nnbench.backends.remote.devices.session import SessionProgram, port_count
from nnbench.backends.remote.transport.connection import Agent
from nnbench.problems.base import Problem
from nnbench.problems.models import litert as litert_file
from nnbench.problems.models.model import Model
from nnbench.problems.ops import Lstm, Op
from nnbench.support.device import Device, Kind
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import FLOAT16
from nnbench.tensors.tensor import Array, Arrays, Tensor


class Hardware(IntFlag):
    CPU, GPU, NPU = 1, 2, 4


_LIBRARY = library.Wanted("libLiteRt.so", ("libLiteRt?*.so", "libQnn*.so"), "LiteRT's Android archive or wheel")
_KINDS: dict[Hardware, Kind] = {Hardware.CPU: "cpu", Hardware.GPU: "gpu", Hardware.NPU: "other"}
_ELEMENTS = {
    1: "f4",
    2: "i4",
    3: "u1",
    4: "i8",
    6: "?",
    7: "i2",
    9: "i1",
    10: "f2",
    11: "f8",
    13: "u8",
    16: "u4",
    17: "u2",
}
_HALF_PRECISION, _FULL_PRECISION = 1, 2
_MODEL = "model.tflite"
_NO_RESET = "LiteRT's C library cannot reset a model's state between runs"


@cache
def _opened(agent: Agent, paths: tuple[str, ...]) -> list[tuple[Hardware, str, str]]:
    """Returns each accelerator's hardware, name and driver. An NPU's needs its vendor's dispatch library."""
    pushed = library.push(agent, paths, _LIBRARY)
    reply = agent.call("litert open", pushed.path, pushed.folder, any("Dispatch" in each for each in pushed.companions))
    found = dict(reply.each(lambda: (reply.integer(), reply.text()))) | {Hardware.CPU: agent.machine.cpu}
    return [(each, found[each], f"LiteRT {each.name}, {pushed.build}") for each in _KINDS if each in found]


class RemoteLiteRT(LiteRTBase, OnAgent):
    @classmethod
    def devices(cls) -> list[Device]:
        found = enumerate(_opened(cls.connect(), cls.config.device_library))
        return [Device(cls.name, index, name, _KINDS[hardware], driver) for index, (hardware, name, driver) in found]

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.hardware = _opened(self.agent, self.config.device_library)[device.index][0]

    def layer_program(self, op: Op, tensors: dict[str, Tensor]) -> Program:
        if isinstance(op, Lstm):
            raise Unsupported(_NO_RESET)
        return RemoteLiteRTLayer(op, self, tensors)

    def build_model(self, model: Model, variant: str) -> Program:
        return RemoteLiteRTModel(model, self)


class _CompiledModel(SessionProgram):
    runtime: RemoteLiteRT

    def _compile(self, path: str, problem: Problem) -> tuple[int, int]:
        """Returns the number of nodes that the accelerator took, and that of all the model's."""
        hardware = self.runtime.hardware
        precision = _HALF_PRECISION if problem.sum_type == FLOAT16 else _FULL_PRECISION
        options = "xnnpack", f"num_threads = {self.runtime.threads}\n"
        for_gpu = "gpu_options", f"precision = {precision}\nhint_waiting_for_completion = true\n"
        reply = self._load("litert load", path, hardware | Hardware.CPU, 2, *options, *for_gpu)
        self._inputs, self._outputs = ([reply.integer() for _ in range(port_count(reply))] for _ in range(2))
        nodes = (reply := self._call("litert placement")).integer(0)
        taken = reply.each(lambda: (reply.integer(), reply.integer(0, nodes)))
        return sum(count for kind, count in taken if kind == hardware), nodes

    def _allocate(self, names: Mapping[int, str], shapes: Mapping[str, tuple[int, ...]]) -> None:
        """`names` holds the name of each input and output by its tensor's number."""
        if names.keys() != {*self._inputs, *self._outputs} or len(names) < len(self._inputs + self._outputs):
            raise Unsupported("the model's first signature must have its graph's inputs and outputs, each once")
        ordered = (shapes[names[number]] for number in self._inputs)
        sizes = (size for shape in ordered for size in (len(shape), *shape))
        reply, self._layouts = self._call("litert allocate", *sizes), {}
        for number in (*self._inputs, *self._outputs):
            name, handle, element = names[number], reply.integer(), _ELEMENTS.get(reply.integer())
            shape = tuple(reply.integer(0) for _ in range(reply.integer(0, 8)))
            if not element:
                raise Unsupported(f"{name} holds no plain numbers, and only those are sent to a remote device")
            self._layouts[name], size = (element, shape), int(np.prod(shape)) * np.dtype(element).itemsize
            self._buffers[name] = GuardedBuffer(self._agent, name, size, number in self._outputs, 0, handle=handle)

    def read(self, name: str) -> Array:
        element, shape = self._layouts[name]
        return self._buffers[name].read().view(element).reshape(shape)


class RemoteLiteRTLayer(_CompiledModel, ModelProgram[RemoteLiteRT]):
    def __init__(self, op: Op, runtime: RemoteLiteRT, tensors: dict[str, Tensor]) -> None:
        ModelProgram.__init__(self, op, runtime, tensors)
        self._attach(runtime.agent, runtime.hardware == Hardware.CPU)

    def load(self, inputs: Arrays) -> None:
        graph = Graph(self.op, inputs)
        self._folder.write(_MODEL, graph.serialise())
        taken, nodes = self._compile(_MODEL, self.op)
        if not self._on_cpu and taken < nodes:
            raise Unsupported(f"{self.runtime.device.name} leaves {nodes - taken} of {nodes} nodes to the CPU")
        self.variant = cpu_variant(taken == nodes, bool(taken)) if self._on_cpu else self.runtime.device.name
        names = {number: name for name, number in (graph.fed | graph.outputs).items()}
        self._allocate(names, {name: self.tensors[name].device_shape for name in graph.fed})

    def feed(self, inputs: Arrays) -> None:
        for name in self.operands:
            self._buffers[name].write(self.tensors[name].to_device(inputs[name]))


class RemoteLiteRTModel(_CompiledModel, WholeModel[RemoteLiteRT]):
    def __init__(self, model: Model, runtime: RemoteLiteRT) -> None:
        WholeModel.__init__(self, model, runtime)
        self._attach(runtime.agent, runtime.hardware == Hardware.CPU)
        graph = litert_file.read(model).subgraphs[0]
        if any(each.isVariable for each in graph.tensors):
            raise Unsupported(_NO_RESET)
        outputs = [int(model.until)] if model.until else list(map(int, graph.outputs))
        self._fed, self._results = list(map(int, graph.inputs)), {f"output {at}": x for at, x in enumerate(outputs)}
        self._quantisations = [graph.tensors[each].quantization for each in outputs]
        if model.until:
            self._folder.write(_MODEL, litert_file.cut(model))
        self._path = _MODEL if model.until else f"{self._folder.keep({_MODEL: Path(model.file)})}/{_MODEL}"

    def load(self, inputs: Arrays) -> None:
        taken, nodes = self._compile(self._path, self.model)
        self.placement = None if self._on_cpu else (nodes - taken, nodes)
        names = dict(zip(self._fed, inputs, strict=True)) | {number: name for name, number in self._results.items()}
        self._allocate(names, {name: each.shape for name, each in inputs.items()})

    def feed(self, inputs: Arrays) -> None:
        for name, values in inputs.items():
            self._buffers[name].write(values)

    def download(self) -> Arrays:
        outputs = {name: self.read(name) for name in self._results}
        for name, each in zip(self._results, self._quantisations, strict=True):
            if each and each.scale is not None and len(each.scale) == 1:
                outputs[name] = litert_file.real(outputs[name], float(each.scale[0]), int(each.zeroPoint[0]))
        return outputs

"""ONNX Runtime on a remote device, through its C library."""

from collections.abc import Mapping
from contextlib import closing
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from nnbench.backends.base import Program
from nnbench.backends.common.guarded import GuardedBuffer
from nnbench.backends.libraries import onnx_graph
from nnbench.backends.libraries.model import NATIVE_SETTING, ModelProgram, WholeOnnxModel
from nnbench.backends.libraries.onnxruntime.base import CPU, XNNPACK, OnnxRuntimeBase, SessionOptions
from nnbench.backends.remote.devices import library
from nnbench.backends.remote.devices.base import OnAgent
from nnbench.backends.remote.devices.session import SessionProgram, port_count
from nnbench.backends.remote.transport.connection import Agent
from nnbench.backends.remote.transport.wire import Field
from nnbench.problems.models import onnx as onnx_file
from nnbench.problems.models.model import Model
from nnbench.problems.ops import Op
from nnbench.support.device import Device
from nnbench.support.errors import Unsupported
from nnbench.tensors.tensor import Array, Arrays

_LIBRARY = library.Wanted(
    "libonnxruntime.so*", ("libonnxruntime_providers_*.so", "libQnn*.so"), "ONNX Runtime's Android archive or wheel"
)
_OLDER_NAMES = {CPU: "", XNNPACK: "XNNPACK", "QNNExecutionProvider": "QNN"}
"""Releases before 1.22 take only these names. The CPU's provider is always there."""
_ALL_OPTIMISATIONS = 99
_MODEL, _OPTIMISED = "model.onnx", "optimised.onnx"


@cache
def _opened(agent: Agent, paths: tuple[str, ...], threads: int, one_pool: bool) -> tuple[list[str], str]:
    """Returns the providers, and the name of the build."""
    pushed = library.push(agent, paths, _LIBRARY)
    version = (reply := agent.call("onnxruntime open", pushed.path, threads, one_pool)).text()
    return list(reply.each(reply.text)), f"ONNX Runtime {version}, {pushed.build}"


class RemoteOnnxRuntime(OnnxRuntimeBase, OnAgent):
    @classmethod
    def devices(cls) -> list[Device]:
        return cls.described(*_opened(cls.connect(), cls.config.device_library, cls.threads, cls.wants_one_pool()))

    def layer_program(self, op: Op, native: bool) -> Program:
        return RemoteOrtLayer(op, self, native)

    def build_model(self, model: Model, variant: str) -> Program:
        return RemoteOrtModel(model, self)

    def optimised(self, model: bytes, options: SessionOptions) -> bytes:
        with closing(_Scratch(self)) as scratch:
            return scratch.optimised(model, options)

    def evaluate(self, model: bytes, inputs: Arrays) -> Array:
        with closing(_Scratch(self)) as scratch:
            return scratch.evaluate(model, inputs)


def _pairs(values: Mapping[str, str]) -> list[Field]:
    return [len(values), *chain(*values.items())]


class _OrtSession(SessionProgram):
    """It is fed arrays, and the runtime allocates its outputs."""

    def _load_file(self, path: str, asked: SessionOptions, save_to: str = "") -> None:
        names = _OLDER_NAMES.get(asked.provider, asked.provider), asked.provider.removesuffix("ExecutionProvider")
        general = _ALL_OPTIMISATIONS * asked.optimises, save_to, *_pairs(asked.entries)
        reply = self._load("onnxruntime load", path, *general, *names, *_pairs(asked.provider_options))
        self._inputs, self._outputs = ([reply.text() for _ in range(port_count(reply))] for _ in range(2))

    def _load_bytes(self, model: bytes, asked: SessionOptions, save_to: str = "") -> None:
        self._unload()
        self._folder.write(_MODEL, model)
        self._load_file(_MODEL, asked, save_to)

    def _bind(self, name: str, dtype: np.dtype[np.generic], shape: tuple[int, ...], output: bool = False) -> None:
        self._buffers[name] = buffer = GuardedBuffer(self._agent, name, int(np.prod(shape)) * dtype.itemsize, output)
        port = (self._outputs if output else self._inputs).index(name)
        place = buffer.handle, buffer.guard
        self._call("onnxruntime bind", output, port, *place, len(shape), *shape, helper.np_dtype_to_tensor_dtype(dtype))

    def feed(self, inputs: Arrays) -> None:
        for name, values in inputs.items():
            if values.dtype.kind in "OSU":
                raise Unsupported(f"{name} holds text, and only numbers are sent to a remote device")
            if name not in self._buffers:
                self._bind(name, values.dtype, values.shape)
            self._buffers[name].write(values)

    def download(self) -> Arrays:
        outputs = {}
        for port, name in enumerate(self._outputs):
            if reply := self._call("onnxruntime output", port):
                buffer, dtype = reply.integer(), helper.tensor_dtype_to_np_dtype(reply.integer(1, 13))
                shape = tuple(reply.each(reply.integer))
                data = self._agent.read(buffer, 0, int(np.prod(shape)) * dtype.itemsize)
                outputs[name] = data.view(dtype).reshape(shape)
                self._agent.release([buffer])
        return outputs


class _Scratch(_OrtSession):
    """A session that only answers a question about the runtime."""

    def __init__(self, runtime: RemoteOnnxRuntime) -> None:
        self._attach(runtime.agent, on_cpu=True)

    def optimised(self, model: bytes, options: SessionOptions) -> bytes:
        self._folder.remove(_OPTIMISED)
        self._load_bytes(model, options, _OPTIMISED)
        return self._folder.read(_OPTIMISED)

    def evaluate(self, model: bytes, inputs: Arrays) -> Array:
        self._load_bytes(model, SessionOptions())
        self.feed(inputs)
        self.run(1)
        return self.download()["y"]


class RemoteOrtModel(_OrtSession, WholeOnnxModel[RemoteOnnxRuntime]):
    def __init__(self, model: Model, runtime: RemoteOnnxRuntime) -> None:
        WholeOnnxModel.__init__(self, model, runtime, runtime.device.name, runtime.looser_note(model))
        self._attach(runtime.agent, runtime.device.kind == "cpu")
        main = Path(onnx_file.source(self.model))
        weights = onnx_file.external_files(main, onnx.load(main, format="protobuf", load_external_data=False))
        files = {_MODEL: main} | {each.relative_to(main.parent).as_posix(): each for each in weights}
        self._path = f"{self._folder.place(files, keep=str(main) == self.model.file)}/{_MODEL}"

    def load(self, inputs: Arrays) -> None:
        self._load_file(self._path, self.runtime.whole_options(self.model))
        if self.variant != CPU:
            reply = self._call("onnxruntime placement")
            self.placement = self.runtime.placement(reply.each(lambda: (reply.text(), reply.integer(0))))


class RemoteOrtLayer(_OrtSession, ModelProgram[RemoteOnnxRuntime]):
    def __init__(self, op: Op, runtime: RemoteOnnxRuntime, native: bool) -> None:
        ModelProgram.__init__(self, op, runtime, onnx_graph.tensors(op), runtime.device.name)
        self._attach(runtime.agent, runtime.device.kind == "cpu")
        self._native = native

    def load(self, inputs: Arrays) -> None:
        model, tensors, options = self.runtime.layer_model(self.op, inputs, self._native)
        if tensors != self.tensors:
            self.settings, self.tensors = NATIVE_SETTING, tensors
        self._load_bytes(model, options)
        for each in tensors.values():
            if not each.constant:
                self._bind(each.name, each.dtype.numpy, each.device_shape, each.output)

    def feed(self, inputs: Arrays) -> None:
        super().feed({name: self.tensors[name].to_device(inputs[name]) for name in self.operands})

    def read(self, name: str) -> Array:
        return self._buffers[name].read().view(self.tensors[name].dtype.numpy).reshape(self.tensors[name].device_shape)

    def download(self) -> Arrays:
        return ModelProgram.download(self)

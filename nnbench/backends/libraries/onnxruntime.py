"""ONNX Runtime. Its devices are its execution providers."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import onnxruntime as ort

from nnbench.backends.base import Backend, Program
from nnbench.backends.common.fence import Fenced
from nnbench.backends.libraries import onnx_graph
from nnbench.backends.libraries.model import ModelProgram
from nnbench.device import Device, Kind
from nnbench.errors import CompileError, Unsupported
from nnbench.ops import Op, Pool
from nnbench.ops.tensor import Arrays

if TYPE_CHECKING:
    from nnbench.kernels.user.file import UserKernel

_CPU = "CPUExecutionProvider"
_REMOTE = "AzureExecutionProvider"
_KINDS: dict[str, Kind] = {_CPU: "cpu", "XnnpackExecutionProvider": "cpu", "DnnlExecutionProvider": "cpu"}
_CUDA_OPTIONS = {"CUDAExecutionProvider": {"use_tf32": "0"}, "TensorrtExecutionProvider": {}}
"""The providers whose tensors live in CUDA's memory."""


class OnnxRuntime(Backend):
    name = "onnxruntime"

    @classmethod
    def devices(cls) -> list[Device]:
        providers = sorted(set(ort.get_available_providers()) - {_REMOTE}, key=lambda name: (name != _CPU, name))
        return [
            Device(cls.name, index, name, _kind(name), f"ONNX Runtime {ort.__version__}")
            for index, name in enumerate(providers)
        ]

    def __init__(self, device: Device) -> None:
        self._device = device

    def build(self, op: Op, kernel: "UserKernel | None") -> Program:
        if isinstance(op, Pool) and any(pad >= op.kernel[side % 2] for side, pad in enumerate(op.pad)):
            raise Unsupported("ONNX Runtime needs a pool's padding to be smaller than its kernel")
        if isinstance(op, Pool) and op.quantised and op.mode == "avg" and op.dilation != (1, 1):
            raise Unsupported("ONNX Runtime's quantised average has no dilation")
        return SessionProgram(op, self._device, self.threads)


def _kind(provider: str) -> Kind:
    return "gpu" if provider in _CUDA_OPTIONS else _KINDS.get(provider, "other")


def session_options(threads: int, provider: str = _CPU) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")  # or sums saturate at 16 bits without VNNI
    if provider != _CPU:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return options


class SessionProgram(ModelProgram):
    def __init__(self, op: Op, device: Device, threads: int) -> None:
        super().__init__(op, device.kind == "cpu")
        self._provider, self._threads = device.name, threads
        self._tensors, self.settings = onnx_graph.tensors(op), onnx_graph.settings(op)
        self._memory = "cuda" if device.name in _CUDA_OPTIONS else "cpu"
        self._fenced = Fenced(self._tensors[name] for name in op.output_names)
        self._outputs = {
            name: ort.OrtValue.ortvalue_from_numpy(values, self._memory) for name, values in self._fenced.values.items()
        }

    def load(self, inputs: Arrays) -> None:
        model, provider = onnx_graph.model(self.op, inputs).SerializeToString(), self._provider
        try:
            options, providers = session_options(self._threads, provider), [(provider, _CUDA_OPTIONS.get(provider, {}))]
            self._session = ort.InferenceSession(model, options, providers)
        except ort.capi.onnxruntime_pybind11_state.NotImplemented as error:
            raise Unsupported(str(error)) from None
        except Exception as error:  # its exceptions share no other base
            raise CompileError(str(error)) from None
        self._session.disable_fallback()
        self.variant = self._session.get_providers()[0]
        if self.variant != provider:
            raise CompileError(f"{provider} did not load, and ONNX Runtime would have used {self.variant}")

    def feed(self, inputs: Arrays) -> None:
        binding = self._session.io_binding()
        self._fed = {
            name: ort.OrtValue.ortvalue_from_numpy(self._tensors[name].to_device(inputs[name]), self._memory)
            for name in (each.name for each in self._session.get_inputs())
        }
        for name, value in self._fed.items():
            binding.bind_ortvalue_input(name, value)
        for name, value in self._outputs.items():
            binding.bind_ortvalue_output(name, value)
        self.invoke = partial(self._session.run_with_iobinding, binding)

    def poison(self, byte: int) -> None:
        self._fenced.poison(byte)
        if self._memory != "cpu":
            for name, value in self._outputs.items():
                value.update_inplace(self._fenced.values[name])

    def download(self) -> Arrays:
        return {name: self._tensors[name].to_logical(np.array(value.numpy())) for name, value in self._outputs.items()}

    def guard_violation(self) -> str:
        return self._fenced.guard_violation()

    def close(self) -> None:
        vars(self).clear()  # the session's threads end with it

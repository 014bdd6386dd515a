"""ONNX Runtime. Its devices are its execution providers."""

import os
from collections.abc import Mapping
from functools import cache, partial

import numpy as np
import onnxruntime as ort

from nnbench.backends.base import Program
from nnbench.backends.common import quirks
from nnbench.backends.common.arrays import ArrayProgram
from nnbench.backends.libraries import onnx_blocked, onnx_graph
from nnbench.backends.libraries.base import COMMON_DTYPES, Library
from nnbench.backends.libraries.model import NATIVE_SETTING, ModelProgram, WholeOnnxModel, as_shipped, wants_native
from nnbench.backends.reproducer import FailingRun, Reproducer, model_reproducer
from nnbench.checking.expected import LIBRARY_AMPLIFICATION
from nnbench.checking.steps import Region
from nnbench.kernels.launch import Settings
from nnbench.options import Config
from nnbench.problems.arithmetic import STRICT
from nnbench.problems.base import Problem
from nnbench.problems.models import onnx as onnx_file
from nnbench.problems.models.model import Model
from nnbench.problems.ops import Deconv, Op, Pool
from nnbench.problems.ops.conv import Convolution
from nnbench.support.device import Device, Kind
from nnbench.support.errors import CompileError, Unsupported
from nnbench.tensors.dtypes import FLOAT32, INT4
from nnbench.tensors.tensor import Array, Arrays, Tensor

_CPU = "CPUExecutionProvider"
_REMOTE = "AzureExecutionProvider"
_KINDS: dict[str, Kind] = {_CPU: "cpu", "XnnpackExecutionProvider": "cpu", "DnnlExecutionProvider": "cpu"}
_ON_CUDA = _CUDA, _TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"
"""The providers whose tensors live in CUDA's memory."""


class OnnxRuntime(Library):
    name, lowerings = "onnxruntime", onnx_graph.lowerings
    dtypes, dtype_refusal = (
        (*COMMON_DTYPES, INT4, *onnx_graph.N_BITS_FORMATS),
        "ONNX Runtime is given no tensors of {dtype}",
    )
    shares_threads = False
    """Whether the sessions share one pool. With one each, the copies of a rotation would spin against each other."""

    @classmethod
    def configure(cls, config: Config) -> None:
        super().configure(config)
        if config.cache in ("rotate", "weights") and not cls.shares_threads:
            ort.capi._pybind_state.set_global_thread_pool_sizes(cls.threads, 1)
            OnnxRuntime.shares_threads = True

    @classmethod
    def devices(cls) -> list[Device]:
        if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
            ort.disable_telemetry_events()  # its builds for Windows read no variable
        providers = sorted(set(ort.get_available_providers()) - {_REMOTE}, key=lambda name: (name != _CPU, name))
        return [
            Device(cls.name, index, name, _kind(name), f"ONNX Runtime {ort.__version__}")
            for index, name in enumerate(providers)
        ]

    def lower(self, op: Op, wanted: Settings) -> Program:
        if isinstance(op, Pool) and any(max(axis.before, axis.after) >= axis.kernel for axis in op.axes()):
            raise Unsupported("ONNX Runtime needs a pool's padding to be smaller than its kernel")
        if isinstance(op, Pool) and op.quantised and op.mode == "avg" and max(op.dilation) > 1:
            raise Unsupported("ONNX Runtime's quantised average has no dilation")
        if isinstance(op, Deconv) and any(pad >= step for pad, step in zip(op.output_pad, op.stride, strict=True)):
            raise Unsupported("ONNX Runtime needs a deconv's output_pad to be smaller than its stride")
        return OrtSessionProgram(op, self, self._is_native(op, wanted))

    def _is_native(self, op: Op, wanted: Mapping[str, str]) -> bool:
        blocks = (
            self.device.name == _CPU and isinstance(op, Convolution | Pool) and op.dtype == FLOAT32 and not op.depth
        )
        return wants_native(wanted) and blocks

    def build_model(self, model: Model, variant: str) -> Program:
        looser = as_shipped("ONNX Runtime", "tf32" if self.device.name == _CUDA else STRICT, model)
        return WholeSession(model, self, self.device.name, looser)

    def reproducer(self, failing: FailingRun) -> Reproducer:
        op, provider, native = failing.op, self.device.name, self._is_native(failing.op, failing.wanted)
        model, tensors = _model(op, failing.inputs, self.threads, native)
        facts = {"provider": provider, "options": provider_options(provider, op), "native": native}
        facts["unsigned_weights"] = str(int(quirks.ort_needs_unsigned_weights(op)))
        return model_reproducer("libraries/onnxruntime.py.j2", failing, tensors, {"model.onnx": model}, **facts)


def _kind(provider: str) -> Kind:
    return "gpu" if provider in _ON_CUDA else _KINDS.get(provider, "other")


def provider_options(provider: str, op: Problem) -> dict[str, str]:
    """Returns the options that let a provider use the arithmetic that the case allows, and no looser."""
    if provider == _CUDA:
        return {"use_tf32": str(int(op.math != STRICT))}
    return {"trt_fp16_enable": "True"} if provider == _TENSORRT and op.sum_type.is_narrow_float else {}


def session_options(op: Op, threads: int, provider: str) -> ort.SessionOptions:
    options = _usual_options(threads)
    options.add_session_config_entry("session.x64quantprecision", str(int(quirks.ort_needs_unsigned_weights(op))))
    if provider != _CPU:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return options


def _usual_options(threads: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    if OnnxRuntime.shares_threads:
        options.use_per_session_threads = False
    else:
        options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    return options


@cache
def block_size() -> int:
    return onnx_blocked.block_size(_usual_options(1))


def _model(op: Op, inputs: Arrays, threads: int, native: bool) -> tuple[bytes, dict[str, Tensor]]:
    """Returns the model, and its tensors as it lays them out. A native model has been optimised already."""
    model, tensors = onnx_graph.model(op, inputs, contrib=True).SerializeToString(), onnx_graph.tensors(op)
    if not native:
        return model, tensors
    return onnx_blocked.without_reorders(model, session_options(op, threads, _CPU), tensors, block_size())


def _session(model: str | bytes, options: ort.SessionOptions, provider: str, op: Problem) -> ort.InferenceSession:
    try:
        session = ort.InferenceSession(model, options, [(provider, provider_options(provider, op))])
    except ort.capi.onnxruntime_pybind11_state.NotImplemented as error:
        raise Unsupported(str(error)) from None
    except Exception as error:  # its exceptions share no other base
        raise CompileError(str(error)) from None
    session.disable_fallback()
    if (chosen := session.get_providers()[0]) != provider:
        raise CompileError(f"{provider} did not load, and ONNX Runtime would have used {chosen}")
    return session


class WholeSession(WholeOnnxModel[OnnxRuntime]):
    """It runs as an application would run it: with the default options, and from the host's arrays."""

    def load(self, inputs: Arrays) -> None:
        options = _usual_options(self.runtime.threads)
        self._session = _session(onnx_file.source(self.model), options, self.variant, self.model)

    def feed(self, inputs: Arrays) -> None:
        def invoke() -> None:
            self._results = self._session.run(None, inputs)

        self.invoke = invoke

    def download(self) -> Arrays:
        outputs = zip(self._session.get_outputs(), self._results, strict=True)
        return {each.name: y for each, y in outputs if isinstance(y, np.ndarray) and y.dtype.kind in "biuf"}


class OrtSessionProgram(ArrayProgram, ModelProgram[OnnxRuntime]):
    def __init__(self, op: Op, runtime: OnnxRuntime, native: bool) -> None:
        super().__init__(op, runtime, onnx_graph.tensors(op))
        self._native = native
        self._place = "cuda" if runtime.device.name in _ON_CUDA else "cpu"
        self.amplification = LIBRARY_AMPLIFICATION * (self._place == "cuda" and quirks.cudnn_may_transform(op))
        self._hold(self.tensors)

    def _hold(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors
        self._arrays = self.allocate_arrays([each for each in tensors.values() if not each.constant])
        self._values = {
            name: ort.OrtValue.ortvalue_from_numpy(each, self._place) for name, each in self._arrays.items()
        }

    def load(self, inputs: Arrays) -> None:
        provider, threads = self.runtime.device.name, self.runtime.threads
        model, tensors = _model(self.op, inputs, threads, self._native)
        options = session_options(self.op, threads, provider)
        if self._native:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            if tensors != self.tensors:
                self.settings = NATIVE_SETTING
                self._hold(tensors)
        self._session = _session(model, options, provider, self.op)
        self.variant = provider

    def feed(self, inputs: Arrays) -> None:
        binding = self._session.io_binding()
        for name, value in self._values.items():
            if name in self.op.output_names:
                binding.bind_ortvalue_output(name, value)
            else:
                self._arrays[name][...] = self.tensors[name].to_device(inputs[name])
                self._send(name)
                binding.bind_ortvalue_input(name, value)
        self.invoke = partial(self._session.run_with_iobinding, binding)

    def fill(self, fills: Mapping[Region, int]) -> None:
        super().fill(fills)
        for name in self.op.output_names:
            self._send(name)

    def read(self, name: str) -> Array:
        return np.array(self._values[name].numpy())

    def _send(self, name: str) -> None:
        if self._place != "cpu":
            self._values[name].update_inplace(self._arrays[name])

"""ONNX Runtime on this machine, through its Python package."""

import os
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort

from nnbench.backends.base import Program
from nnbench.backends.common import quirks
from nnbench.backends.common.arrays import ArrayProgram
from nnbench.backends.libraries import onnx_graph
from nnbench.backends.libraries.model import NATIVE_SETTING, ModelProgram, WholeOnnxModel
from nnbench.backends.libraries.onnxruntime.base import CPU, ON_CUDA, OnnxRuntimeBase, SessionOptions
from nnbench.checking.expected import LIBRARY_AMPLIFICATION
from nnbench.checking.steps import Region
from nnbench.options import Config
from nnbench.problems.models import onnx as onnx_file
from nnbench.problems.models.model import Model
from nnbench.problems.ops import Op
from nnbench.support.device import Device
from nnbench.support.errors import CompileError, Unsupported
from nnbench.tensors.tensor import Array, Arrays, Tensor

_ERRORS_ONLY = 3


class OnnxRuntime(OnnxRuntimeBase):
    shares_threads = False

    @classmethod
    def configure(cls, config: Config) -> None:
        super().configure(config)
        if cls.wants_one_pool() and not cls.shares_threads:
            ort.capi._pybind_state.set_global_thread_pool_sizes(cls.threads, 1)
            OnnxRuntime.shares_threads = True

    @classmethod
    def devices(cls) -> list[Device]:
        if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
            ort.disable_telemetry_events()  # its builds for Windows read no variable
        return cls.described(ort.get_available_providers(), f"ONNX Runtime {ort.__version__}")

    def layer_program(self, op: Op, native: bool) -> Program:
        return OrtSessionProgram(op, self, native)

    def build_model(self, model: Model, variant: str) -> Program:
        return WholeSession(model, self, self.device.name, self.looser_note(model))

    def optimised(self, model: bytes, options: SessionOptions) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            self.session(model, options, path := Path(folder, "model.onnx"))
            return path.read_bytes()

    def evaluate(self, model: bytes, inputs: Arrays) -> Array:
        return np.asarray(self.session(model, SessionOptions()).run(None, inputs)[0])

    def session(self, model: str | bytes, asked: SessionOptions, save_to: Path | None = None) -> ort.InferenceSession:
        options, levels = ort.SessionOptions(), ort.GraphOptimizationLevel
        if self.shares_threads:
            options.use_per_session_threads = False
        else:
            options.intra_op_num_threads, options.inter_op_num_threads = self.threads, 1
        options.graph_optimization_level = levels.ORT_ENABLE_ALL if asked.optimises else levels.ORT_DISABLE_ALL
        for entry in asked.entries.items():
            options.add_session_config_entry(*entry)
        if save_to:
            options.optimized_model_filepath, options.log_severity_level = str(save_to), _ERRORS_ONLY
        try:
            session = ort.InferenceSession(model, options, [(asked.provider, asked.provider_options)])
        except ort.capi.onnxruntime_pybind11_state.NotImplemented as error:
            raise Unsupported(str(error)) from None
        except Exception as error:  # its exceptions share no other base
            raise CompileError(str(error)) from None
        session.disable_fallback()
        if (chosen := session.get_providers()[0]) != asked.provider:
            raise CompileError(f"{asked.provider} did not load, and ONNX Runtime would have used {chosen}")
        return session


class WholeSession(WholeOnnxModel[OnnxRuntime]):
    """It runs as an application would run it: with the default options, and from the host's arrays."""

    def load(self, inputs: Arrays) -> None:
        self._session = self.runtime.session(onnx_file.source(self.model), self.runtime.whole_options(self.model))
        if self.variant != CPU and (parts := getattr(self._session, "get_provider_graph_assignment_info", None)):
            self.placement = self.runtime.placement((each.ep_name, len(each.get_nodes())) for each in parts())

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
        self._place = "cuda" if runtime.device.name in ON_CUDA else "cpu"
        self.amplification = LIBRARY_AMPLIFICATION * (self._place == "cuda" and quirks.cudnn_may_transform(op))
        self._hold(self.tensors)

    def _hold(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors
        self._arrays = self.allocate_arrays([each for each in tensors.values() if not each.constant])
        self._values = {
            name: ort.OrtValue.ortvalue_from_numpy(each, self._place) for name, each in self._arrays.items()
        }

    def load(self, inputs: Arrays) -> None:
        model, tensors, options = self.runtime.layer_model(self.op, inputs, self._native)
        if tensors != self.tensors:
            self.settings = NATIVE_SETTING
            self._hold(tensors)
        self._session, self.variant = self.runtime.session(model, options), options.provider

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

"""OpenVINO, through its reader of ONNX. Its devices are those of its plug-ins."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from nnbench.backends.base import Program
from nnbench.backends.common.arrays import ArrayProgram
from nnbench.backends.libraries import onnx_graph
from nnbench.backends.libraries.base import COMMON_DTYPES, Library
from nnbench.backends.libraries.model import NATIVE_SETTING, ModelProgram, WholeOnnxModel, as_shipped, wants_native
from nnbench.backends.reproducer import FailingRun, Reproducer, model_reproducer
from nnbench.kernels.launch import Settings
from nnbench.problems.arithmetic import STRICT
from nnbench.problems.base import Problem
from nnbench.problems.models import onnx as onnx_file
from nnbench.problems.models.model import Model
from nnbench.problems.ops import Op
from nnbench.problems.ops.conv import Convolution
from nnbench.support import host
from nnbench.support.device import Device, Kind
from nnbench.support.errors import CompileError, Unsupported
from nnbench.tensors.dtypes import INT4
from nnbench.tensors.tensor import Array, Arrays, Tensor

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or importing OpenVINO reports to a server
import openvino as ov  # noqa: E402

_KINDS: dict[str, Kind] = {"CPU": "cpu", "GPU": "gpu"}
_HINT, _GROUPS = "INFERENCE_PRECISION_HINT", "DYNAMIC_QUANTIZATION_GROUP_SIZE"
_PRECISIONS = {"float16": ("FP16", "f16"), "bfloat16": ("BF16", "bf16")}
"""Each `math` has the capability that a device must list for it, and the hint that asks for it."""


@cache
def _core() -> Any:
    return ov.Core()


class OpenVINO(Library):
    name, lowerings = "openvino", onnx_graph.lowerings
    dtypes, dtype_refusal = (
        (*COMMON_DTYPES, INT4, *onnx_graph.N_BITS_FORMATS),
        "OpenVINO is given no tensors of {dtype}",
    )

    @classmethod
    def devices(cls) -> list[Device]:
        found = []
        for index, target in enumerate(_core().available_devices):
            name = host.cpu_name() if target == "CPU" else _core().get_property(target, "FULL_DEVICE_NAME")
            kind = _KINDS.get(target.partition(".")[0], "other")
            found.append(Device(cls.name, index, name, kind, f"OpenVINO {ov.__version__.partition('-')[0]} {target}"))
        return found

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._target = _core().available_devices[device.index]

    def lower(self, op: Op, wanted: Settings) -> Program:
        return InferRequestProgram(op, self, self._precision(op), self._is_native(op, wanted))

    def _is_native(self, op: Op, wanted: Mapping[str, str]) -> bool:
        return wants_native(wanted) and self._target == "CPU" and isinstance(op, Convolution) and not op.depth

    def build_model(self, model: Model, variant: str) -> Program:
        return WholeRequest(model, self, self._precision(model), self._looser_defaults(model))

    def _looser_defaults(self, model: Model) -> str:
        known = self._properties(model)
        shipped = {key: _core().get_property(self._target, key) for key in (_HINT, _GROUPS) if key in known}
        hint = shipped[_HINT].get_type_name() if _HINT in shipped else ""
        math = next((math for math, (_, own) in _PRECISIONS.items() if own == hint != known[_HINT]), STRICT)
        quantises = shipped.get(_GROUPS) and model.integer_weights
        groups = "as shipped, OpenVINO quantises the activations before integer weights, and it was timed without that"
        return "; ".join(filter(None, [as_shipped("OpenVINO", math, model), groups if quantises else ""]))

    def reproducer(self, failing: FailingRun) -> Reproducer:
        op, native = failing.op, self._is_native(failing.op, failing.wanted)
        files = {"model.onnx": onnx_graph.model(op, failing.inputs, contrib=True).SerializeToString()}
        facts = {"target": self._target, "properties": self._properties(op), "native": native}
        return model_reproducer("libraries/openvino.py.j2", failing, _tensors(op, native), files, **facts)

    def _properties(self, op: Problem) -> dict[str, str]:
        """By default it takes the narrowest type that the device has, and quantises x before integer weights."""
        able = _core().get_property(self._target, "OPTIMIZATION_CAPABILITIES")
        needs, narrow = _PRECISIONS.get(op.math, ("FP32", "f32"))
        if needs not in able and "FP32" not in able:
            raise Unsupported(f"OpenVINO's {self._target} has no float32 arithmetic; allow less with math=float16")
        properties = {"PERFORMANCE_HINT": "LATENCY", _HINT: narrow if needs in able else "f32"}
        properties |= {_GROUPS: "0", "INFERENCE_NUM_THREADS": str(self.threads)}
        known = _core().get_property(self._target, "SUPPORTED_PROPERTIES")
        return {key: value for key, value in properties.items() if key in known}

    def _precision(self, op: Problem) -> str:
        return self._properties(op).get(_HINT, "")

    def request(self, source: str | bytes, op: Problem, inputs: Arrays, nhwc: bool = False) -> Any:
        """Compiles a model, whose free sizes are taken from the inputs, and returns a request to run it."""
        try:
            model = _core().read_model(source)
        except Exception as error:  # its exceptions share no other base
            reason = [line.strip(" -") for line in str(error).splitlines() if line.strip()][-2:]
            raise Unsupported(f"OpenVINO cannot read it: {' '.join(reason)}") from None
        try:
            if model.is_dynamic():
                model.reshape({name: list(each.shape) for name, each in inputs.items()})
            compiled = _core().compile_model(_in_nhwc(model) if nhwc else model, self._target, self._properties(op))
            return compiled.create_infer_request()
        except RuntimeError as error:
            raise CompileError(str(error)) from None


def _in_nhwc(model: Any) -> Any:
    """OpenVINO's convolutions on a CPU work in NHWC, so it then has nothing to convert."""
    steps = ov.preprocess.PrePostProcessor(model)
    for end in (steps.input(), steps.output()):
        end.tensor().set_layout(ov.Layout("NHWC"))
        end.model().set_layout(ov.Layout("NCHW"))
    return steps.build()


def _tensors(op: Op, native: bool) -> dict[str, Tensor]:
    tensors = onnx_graph.tensors(op)
    return tensors | {name: replace(tensors[name], channels_last=True) for name in "xy" if native}


def _infer(request: Any) -> Any:
    """Returns the binding's own `infer`, without the wrapper that sorts out inputs and copies outputs."""
    return partial(ov._pyopenvino.InferRequest.infer, request, {}, share_outputs=True, decode_strings=False)


class InferRequestProgram(ArrayProgram, ModelProgram[OpenVINO]):
    def __init__(self, op: Op, runtime: OpenVINO, variant: str, native: bool) -> None:
        super().__init__(op, runtime, _tensors(op, native), variant)
        self._native = native
        if native:
            self.settings = NATIVE_SETTING
        self._arrays = self.allocate_arrays([each for each in self.tensors.values() if not each.constant])

    def load(self, inputs: Arrays) -> None:
        model = onnx_graph.model(self.op, inputs, contrib=True).SerializeToString()
        self._request = self.runtime.request(model, self.op, {}, self._native)
        for name, array in self._arrays.items():
            if (shape := tuple(self._request.get_tensor(name).shape)) != array.shape:
                raise Unsupported(f"OpenVINO gives {name} the shape {shape}, where ONNX gives it {array.shape}")
            self._request.set_tensor(name, ov.Tensor(array, shared_memory=True))
        self.invoke = _infer(self._request)

    def feed(self, inputs: Arrays) -> None:
        for name in self.operands:
            self._arrays[name][...] = self.tensors[name].to_device(inputs[name])

    def read(self, name: str) -> Array:
        return self._arrays[name].copy()


class WholeRequest(WholeOnnxModel[OpenVINO]):
    def load(self, inputs: Arrays) -> None:
        self._request = self.runtime.request(onnx_file.source(self.model), self.model, inputs)
        self.invoke = _infer(self._request)

    def feed(self, inputs: Arrays) -> None:
        used = {name for each in self._request.model_inputs for name in each.names}
        for name in used & inputs.keys():
            self._request.set_tensor(name, ov.Tensor(inputs[name]))

    def download(self) -> Arrays:
        return {f"output {number}": np.array(each.data) for number, each in enumerate(self._request.output_tensors)}

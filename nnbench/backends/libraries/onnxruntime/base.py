"""What ONNX Runtime is asked for, whether it runs on this machine or on a remote one."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from onnx import helper

from nnbench.backends.base import Program
from nnbench.backends.libraries import onnx_graph
from nnbench.backends.libraries.base import COMMON_DTYPES, Library
from nnbench.backends.libraries.model import as_shipped, wants_native
from nnbench.backends.libraries.onnxruntime import blocked
from nnbench.backends.reproducer import FailingRun, Reproducer, model_reproducer
from nnbench.kernels.launch import Settings
from nnbench.problems.arithmetic import STRICT
from nnbench.problems.base import Problem
from nnbench.problems.models.model import Model
from nnbench.problems.ops import Deconv, Dense, Op, Pool
from nnbench.problems.ops.conv import Convolution
from nnbench.support.device import Device, Kind
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import FLOAT32, INT4, INT8
from nnbench.tensors.tensor import Array, Arrays, Tensor

CPU, XNNPACK = "CPUExecutionProvider", "XnnpackExecutionProvider"
ON_CUDA = CUDA, TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"
"""The providers whose tensors live in CUDA's memory."""
_ON_THE_NETWORK = "AzureExecutionProvider"
_KINDS: dict[str, Kind] = {CPU: "cpu", XNNPACK: "cpu", "DnnlExecutionProvider": "cpu", CUDA: "gpu", TENSORRT: "gpu"}
_UNSIGNED_WEIGHTS = "session.x64quantprecision"


class SessionOptions(NamedTuple):
    provider: str = CPU
    provider_options: Mapping[str, str] = {}
    entries: Mapping[str, str] = {}
    optimises: bool = True


class LayerModel(NamedTuple):
    model: bytes
    tensors: dict[str, Tensor]
    """They are as the model lays them out."""
    options: SessionOptions


class OnnxRuntimeBase(Library):
    name, lowerings = "onnxruntime", onnx_graph.lowerings
    dtypes = (*COMMON_DTYPES, INT4, *onnx_graph.N_BITS_FORMATS)
    dtype_refusal = "ONNX Runtime is given no tensors of {dtype}"

    @abstractmethod
    def layer_program(self, op: Op, native: bool) -> Program: ...

    @abstractmethod
    def optimised(self, model: bytes, options: SessionOptions) -> bytes:
        """Returns the model as the runtime would run it."""

    @abstractmethod
    def evaluate(self, model: bytes, inputs: Arrays) -> Array:
        """Runs a model once on the CPU, and returns its only output."""

    @classmethod
    def wants_one_pool(cls) -> bool:
        """With a pool of threads each, the copies of a rotation would spin against each other."""
        return cls.config.cache in ("rotate", "weights")

    @classmethod
    def described(cls, providers: Iterable[str], driver: str) -> list[Device]:
        names = sorted(set(providers) - {_ON_THE_NETWORK}, key=lambda name: (name != CPU, name))
        return [Device(cls.name, index, name, _KINDS.get(name, "other"), driver) for index, name in enumerate(names)]

    def lower(self, op: Op, wanted: Settings) -> Program:
        if isinstance(op, Pool) and any(max(axis.before, axis.after) >= axis.kernel for axis in op.axes()):
            raise Unsupported("ONNX Runtime needs a pool's padding to be smaller than its kernel")
        if isinstance(op, Pool) and op.quantised and op.mode == "avg" and max(op.dilation) > 1:
            raise Unsupported("ONNX Runtime's quantised average has no dilation")
        if isinstance(op, Deconv) and any(pad >= step for pad, step in zip(op.output_pad, op.stride, strict=True)):
            raise Unsupported("ONNX Runtime needs a deconv's output_pad to be smaller than its stride")
        return self.layer_program(op, self._is_native(op, wanted))

    def _is_native(self, op: Op, wanted: Settings) -> bool:
        blocks = self.device.name == CPU and isinstance(op, Convolution | Pool) and op.dtype == FLOAT32 and not op.depth
        return wants_native(wanted) and blocks

    def layer_model(self, op: Op, inputs: Arrays, native: bool) -> LayerModel:
        """A layer may not fall back to the CPU. A native model has been optimised already."""
        entries = {_UNSIGNED_WEIGHTS: str(int(self._needs_unsigned_weights(op)))}
        options = self._options(op, entries, "session.disable_cpu_ep_fallback")
        model, tensors = onnx_graph.model(op, inputs, contrib=True).SerializeToString(), onnx_graph.tensors(op)
        if native:
            model, tensors = blocked.without_reorders(self.optimised(model, options), tensors, lambda: self._block)
        return LayerModel(model, tensors, options._replace(optimises=not native))

    def whole_options(self, model: Model) -> SessionOptions:
        return self._options(model, {}, "session.record_ep_graph_assignment_info")

    def looser_note(self, model: Model) -> str:
        return as_shipped("ONNX Runtime", "tf32" if self.device.name == CUDA else STRICT, model)

    def placement(self, parts: Iterable[tuple[str, int]]) -> tuple[int, int] | None:
        """Each part of a model is a provider and its number of nodes. An older release tells of none."""
        parts = list(parts)
        return (sum(nodes for name, nodes in parts if name == CPU), sum(x for _, x in parts)) if parts else None

    def reproducer(self, failing: FailingRun) -> Reproducer:
        model, tensors, asked = self.layer_model(
            failing.op, failing.inputs, self._is_native(failing.op, failing.wanted)
        )
        facts = {"provider": asked.provider, "options": asked.provider_options, "native": not asked.optimises}
        facts["unsigned_weights"] = asked.entries[_UNSIGNED_WEIGHTS]
        return model_reproducer("libraries/onnxruntime/repro.py.j2", failing, tensors, {"model.onnx": model}, **facts)

    def _options(self, problem: Problem, entries: dict[str, str], off_the_cpu: str) -> SessionOptions:
        """A provider may use the arithmetic that the case allows, and no looser."""
        provider, own = self.device.name, {}
        if provider == CUDA:
            own = {"use_tf32": str(int(problem.math != STRICT))}
        elif provider == TENSORRT and problem.sum_type.is_narrow_float:
            own = {"trt_fp16_enable": "True"}
        elif provider == XNNPACK:
            own = {"intra_op_num_threads": str(self.threads)}
        return SessionOptions(provider, own, entries | ({} if provider == CPU else {off_the_cpu: "1"}))

    def _needs_unsigned_weights(self, op: Op) -> bool:
        """Such weights cannot saturate, but halve the speed of a processor that has VNNI.

        For int8 by int8 on x86, ONNX Runtime has only a kernel that is slower than either.
        """
        if (isinstance(op, Dense) and op.w_reduced) or all(each.dtype != INT8 for each in op.all_tensors()):
            return False
        return op.dtype == INT8 or self._saturates

    @cached_property
    def _saturates(self) -> bool:
        """On x86 without VNNI, its sums of uint8 by int8 saturate at 16 bits. Only Linux would name VNNI."""
        inputs = {"x": np.full((4, 64), 255, np.uint8), "w": np.full((64, 16), 127, np.int8)}
        return bool((self._one_node("MatMulInteger", "", 13, inputs, np.int32) != 64 * 255 * 127).any())

    @cached_property
    def _block(self) -> int:
        """It depends on the processor, and shows in how far a conversion pads four channels."""
        inputs = {"x": np.zeros((1, 4, 1, 1), np.float32)}
        return int(self._one_node("ReorderInput", blocked.DOMAIN, 1, inputs, np.float32).shape[1])

    def _one_node(self, operator: str, domain: str, opset: int, inputs: Arrays, result: type) -> Array:
        types = {name: each.dtype for name, each in inputs.items()} | {"y": np.dtype(result)}
        *fed, y = (helper.make_tensor_value_info(x, helper.np_dtype_to_tensor_dtype(types[x]), None) for x in types)
        graph = helper.make_graph([helper.make_node(operator, list(inputs), ["y"], domain=domain)], "probe", fed, [y])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(domain, opset)], ir_version=9)
        return self.evaluate(model.SerializeToString(), inputs)

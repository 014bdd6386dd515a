"""ggml's devices, and a case's graph on one of them."""

import ctypes
import itertools
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property

import numpy as np

from nnbench.backends.base import Program
from nnbench.backends.common import quirks
from nnbench.backends.libraries.base import Library
from nnbench.backends.libraries.ggml import bindings
from nnbench.backends.libraries.ggml.graph import MOST_NODES, TYPE_NUMBERS, Graph, OutputNode, head
from nnbench.backends.libraries.ggml.layers import lowerings
from nnbench.backends.libraries.ggml.signatures import InitParams
from nnbench.backends.libraries.ggml.whole import WholeGgufModel
from nnbench.backends.libraries.model import run_cold_on_cpu
from nnbench.kernels.launch import Settings
from nnbench.measure.sampling import Span
from nnbench.problems.models.model import Model
from nnbench.problems.ops import Op
from nnbench.problems.ops.linear import Linear
from nnbench.support import host
from nnbench.support.device import Device, Kind
from nnbench.support.errors import Unavailable, Unsupported
from nnbench.tensors.dtypes import FLOAT32, DType
from nnbench.tensors.tensor import Arrays

_KINDS: tuple[Kind, ...] = ("cpu", "gpu", "gpu", "other", "other")
"""They are in the order of `ggml_backend_dev_type`."""
_INSTRUCTIONS = {"avx2": "AVX2", "avx512f": "AVX512", "asimddp": "DOTPROD", "i8mm": "MATMUL_INT8"}
"""Each of a processor's flags has ggml's name for it."""
_WEIGHTS = 1


class Ggml(Library):
    name, lowerings, thread_variables = "ggml", lowerings, (quirks.MESA_THREAD_VARIABLE,)
    dtype_refusal = "ggml has no tensors of {dtype}"

    @classmethod
    def devices(cls) -> list[Device]:
        ggml = bindings.load(cls.config.ggml_root)
        found = []
        for index, each in enumerate(_handles(ggml)):
            name = ggml.ggml_backend_dev_description(each).decode().strip()
            kind: Kind = "cpu" if quirks.is_software(name) else _KINDS[ggml.ggml_backend_dev_type(each)]
            driver = f"ggml {ggml.ggml_version().decode()} {ggml.ggml_backend_dev_name(each).decode()}"
            lacking = _lacking(ggml, each)
            found.append(Device(cls.name, index, name, kind, driver + f", built without {lacking}" * bool(lacking)))
        if not found:
            raise Unavailable(f"its libraries have no backend for any device; {bindings.HOW}")
        return found

    def __init__(self, device: Device) -> None:
        self.device, self.ggml = device, bindings.load(self.config.ggml_root)
        self.handle = _handles(self.ggml)[device.index]
        self.is_host = not self.ggml.ggml_backend_dev_type(self.handle)
        lacking = _lacking(self.ggml, self.handle)
        self.note = f"this ggml was built without {lacking}, so its times mislead; build it here" if lacking else ""

    @cached_property
    def threadpool(self) -> int | None:
        """Without one, a build that lacks OpenMP starts its threads anew for each graph."""
        if not (create := self.ggml.extension(_handles(self.ggml)[0], "ggml_threadpool_new")):
            return None
        self.ggml.ggml_threadpool_params_init(params := ctypes.create_string_buffer(4096), self.threads)
        return int(create(params))

    @cached_property
    def stream(self) -> int:
        """It is what ggml calls a backend."""
        stream: int = self.ggml.ggml_backend_dev_init(self.handle, None)
        if set_threads := self.ggml.extension(self.handle, "ggml_backend_set_n_threads"):
            set_threads(stream, self.threads)
        if set_pool := self.ggml.extension(self.handle, "ggml_backend_cpu_set_threadpool"):
            set_pool(stream, self.threadpool)
        return stream

    def takes(self, dtype: DType) -> bool:
        return dtype in TYPE_NUMBERS

    def lower(self, op: Op, wanted: Settings) -> Program:
        return GraphProgram(op, self)

    def build_model(self, model: Model, variant: str) -> Program:
        if self.device.kind == "other":
            raise Unsupported("llama.cpp uses this device only beside the CPU")
        return WholeGgufModel(model, self)


def _handles(ggml: bindings.Bindings) -> list[int]:
    """The CPU comes first."""
    return sorted(map(ggml.ggml_backend_dev_get, range(ggml.ggml_backend_dev_count())), key=ggml.ggml_backend_dev_type)


def _lacking(ggml: bindings.Bindings, device: int) -> str:
    """Names the vector instructions that the processor has, and its backend does not use."""
    if ggml.ggml_backend_dev_type(device) or not (features := ggml.extension(device, "ggml_backend_get_features")):
        return ""
    listed = features(ggml.ggml_backend_dev_backend_reg(device))
    used = {each.name.decode() for each in itertools.takewhile(lambda each: each.name, listed)}
    return " or ".join(name for flag, name in _INSTRUCTIONS.items() if flag in host.cpu_flags() and name not in used)


class GraphProgram(Program):
    """A batch of runs is one graph that repeats its nodes, as a network's layers would follow each other."""

    max_batch, tolerance_reason = 256, "8-bit activations"

    def __init__(self, op: Op, runtime: Ggml) -> None:
        self._op, self._runtime, self._ggml = op, runtime, runtime.ggml
        self._batches: dict[int, int] = {}
        self.settings = "activations=float32" * (op.dtype != FLOAT32)
        if isinstance(op, Linear) and op.w_format:
            self.x_block = op.w_format.block_size
        host.require_memory(2 * op.bytes_moved(), "ggml")
        with ExitStack() as self._held:
            self._graph = graph = Graph(self._ggml, op, runtime.handle, runtime.is_host)
            self._held.callback(graph.close)
            graph.results.setdefault("y", OutputNode(lowerings.find(op)(graph, op)))
            self.variant, self.note = graph.variant, runtime.note or graph.note
            self._allocate(list(self._nodes(self._batch(1))))
            self._held = self._held.pop_all()

    def _nodes(self, batch: int) -> Iterator[int]:
        return (self._ggml.ggml_graph_node(batch, at) for at in range(self._ggml.ggml_graph_n_nodes(batch)))

    def _batch(self, count: int) -> int:
        if count not in self._batches:
            ggml, size = self._ggml, MOST_NODES * count
            context = ggml.ggml_init(InitParams(ggml.ggml_graph_overhead_custom(size, False), None, True))
            self._held.callback(ggml.ggml_free, context)
            self._batches[count] = batch = ggml.ggml_new_graph_custom(context, size, False)
            for each in self._graph.results.values():
                ggml.ggml_build_forward_expand(batch, each.node)
            for node in list(self._nodes(batch)) * (count - 1):
                ggml.ggml_graph_add_node(batch, node)
        return self._batches[count]

    def _allocate(self, nodes: list[int]) -> None:
        ggml, graph, stream = self._ggml, self._graph, self._runtime.stream
        for each in nodes:
            if not ggml.ggml_backend_dev_supports_op(graph.device, each):
                raise Unsupported(f"ggml's device lacks {ggml.ggml_op_desc(each).decode()} for these types and sizes")
        if graph.matrix:
            if repacking := self._repacking(nodes):
                weights = self._kept(ggml.ggml_backend_alloc_ctx_tensors_from_buft(graph.weights_context, repacking))
            else:
                weights = self._kept(ggml.ggml_backend_alloc_ctx_tensors(graph.weights_context, stream))
            ggml.ggml_backend_buffer_set_usage(weights, _WEIGHTS)
            self.variant = "repacked" * bool(repacking)
        self._kept(ggml.ggml_backend_alloc_ctx_tensors(graph.context, stream))

    def _kept(self, buffer: int | None) -> int:
        if not buffer:
            raise Unsupported("ggml's device has too little memory")
        self._held.callback(self._ggml.ggml_backend_buffer_free, buffer)
        return buffer

    def _repacking(self, nodes: list[int]) -> int:
        """Returns the first of the device's own layouts for weights that suits the product, as llama.cpp picks it."""
        ggml, graph = self._ggml, self._graph
        listed = ggml.extension(graph.device, "ggml_backend_dev_get_extra_bufts")
        for layout in itertools.takewhile(bool, (listed and listed(graph.device)) or ()):
            head(graph.matrix).buffer = empty = ggml.ggml_backend_buft_alloc_buffer(layout, 0)
            suits = all(ggml.ggml_backend_dev_supports_op(graph.device, each) for each in nodes)
            head(graph.matrix).buffer = None
            ggml.ggml_backend_buffer_free(empty)
            if suits:
                return int(layout)
        return 0

    def upload(self, inputs: Arrays) -> None:
        self._set(inputs, 0)

    def feed(self, inputs: Arrays) -> None:
        self._set(inputs, self._graph.matrix)

    def _set(self, inputs: Arrays, but: int) -> None:
        for leaf in self._graph.leaves:
            if leaf.node != but:
                data = leaf.data(inputs)
                self._ggml.ggml_backend_tensor_set(leaf.node, data.ctypes.data, 0, data.nbytes)

    def poison(self, byte: int) -> None:
        for each in self._graph.results.values():
            data = np.full(self._ggml.ggml_nbytes(each.node), byte, np.uint8)
            self._ggml.ggml_backend_tensor_set(each.node, data.ctypes.data, 0, data.nbytes)

    def run(self, count: int) -> Span:
        batch, start = self._batch(count), time.perf_counter()
        if status := self._ggml.ggml_backend_graph_compute(self._runtime.stream, batch):
            raise RuntimeError(f"ggml could not run the graph: {' '.join(self._ggml.errors) or status}")
        return Span(time.perf_counter() - start, None)

    def run_cold(self) -> Span:
        return run_cold_on_cpu(self, self._runtime.device)

    def download(self) -> Arrays:
        outputs = {}
        for each in self._op.outputs():
            node, arranged = self._graph.results[each.name]
            data = np.empty(self._ggml.ggml_nbytes(node) // 4, np.float32 if each.dtype.is_float else np.int32)
            self._ggml.ggml_backend_tensor_get(node, data.ctypes.data, 0, data.nbytes)
            with np.errstate(over="ignore"):
                outputs[each.name] = arranged(data).reshape(each.shape).astype(each.dtype.numpy)
        return outputs

    def close(self) -> None:
        self._held.close()

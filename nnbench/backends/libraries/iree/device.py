"""Loads a compiled module on an IREE device, and invokes it on buffers that stay there."""

from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnx.version_converter
from iree import runtime as rt

from nnbench.backends.base import Program
from nnbench.backends.common import quirks
from nnbench.backends.libraries import onnx_graph
from nnbench.backends.libraries.base import COMMON_DTYPES, Library
from nnbench.backends.libraries.iree.compiler import TARGETS, VERSION, compile_model, flags_for
from nnbench.backends.libraries.model import ModelProgram, WholeOnnxModel
from nnbench.backends.reproducer import FailingRun, Reproducer, model_reproducer
from nnbench.kernels.launch import Settings
from nnbench.problems.models import onnx as onnx_file
from nnbench.problems.models.model import Model
from nnbench.problems.ops import Attention, Op, Reshape, Resize, Rope
from nnbench.problems.ops.conv import Convolution
from nnbench.support import host
from nnbench.support.device import Device
from nnbench.support.errors import CompileError, Unsupported
from nnbench.tensors.tensor import Array, Arrays

_LEAST_OPSET = 17
"""IREE's importer takes no older model."""
_HOST_MEMORY = int(rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE)
_STAGING = int(rt.BufferUsage.TRANSFER | rt.BufferUsage.MAPPING_SCOPED)


@cache
def _found() -> list[tuple[str, Any, dict[str, Any]]]:
    found = []
    for name in TARGETS:
        try:
            driver = rt.get_driver(name)
            found += [(name, driver, info) for info in driver.query_available_devices()]
        except (RuntimeError, ValueError):  # no such hardware, or no loader for it
            continue
    return found


class Iree(Library):
    name, lowerings, thread_variables = "iree", onnx_graph.lowerings, (quirks.MESA_THREAD_VARIABLE,)
    dtypes, dtype_refusal = COMMON_DTYPES, "IREE is given no tensors of {dtype}"

    @classmethod
    def limit_threads(cls, threads: int) -> None:
        super().limit_threads(threads)
        rt.flags.parse_flags(f"--task_topology_group_count={threads}")

    @classmethod
    def devices(cls) -> list[Device]:
        devices = []
        for index, (driver, _, info) in enumerate(_found()):
            name = host.cpu_name() if driver == "local-task" else info["name"]
            cpu = driver == "local-task" or quirks.is_software(name)
            devices.append(Device(cls.name, index, name, "cpu" if cpu else "gpu", f"IREE {VERSION} {driver}"))
        return devices

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.driver, driver, info = _found()[device.index]
        self.native = driver.create_device(info)

    def lower(self, op: Op, wanted: Settings) -> Program:
        if isinstance(op, Reshape):
            raise Unsupported("IREE makes a reshape a view, which leaves nothing to time")
        if isinstance(op, Attention | Rope):
            raise Unsupported(f"IREE does not compile ONNX's {op.name} operator")
        if isinstance(op, Convolution) and op.depth and op.group_count > 1:
            raise Unsupported("IREE has no grouped convolution in three dimensions")
        if isinstance(op, Resize) and (op.interpolation, op.coords) == ("nearest", "align_corners"):
            raise Unsupported("IREE has no nearest resize with align_corners")
        return ModuleProgram(op, self, onnx_graph.tensors(op), self.driver)

    def build_model(self, model: Model, variant: str) -> Program:
        return WholeModule(model, self, self.driver)

    def reproducer(self, failing: FailingRun) -> Reproducer:
        model, driver = onnx_graph.model(failing.op, failing.inputs), self.driver
        files = {"model.onnx": model.SerializeToString()}
        with suppress(CompileError):  # the program then shows that
            files["model.vmfb"] = compile_model(model, driver)
        layout = onnx_graph.tensors(failing.op)
        return model_reproducer(
            "libraries/iree/repro.py.j2", failing, layout, files, driver=driver, flags=flags_for(driver)
        )


class _Module:
    def __init__(self, model: onnx.ModelProto, runtime: Iree) -> None:
        binary, instance, self._device = compile_model(model, runtime.driver), rt.VmInstance(), runtime.native
        module = rt.VmModule.copy_buffer(instance, binary)
        self._context = rt.VmContext(instance, [rt.create_hal_module(instance, self._device), module])
        self._function, self._results = module.lookup_function("main"), rt.VmVariantList(1)

    def feed(self, inputs: Arrays) -> None:
        self._arguments = rt.VmVariantList(len(inputs))
        self._fed = {name: self._resident(values) for name, values in inputs.items()}
        for view in self._fed.values():
            self._arguments.push_ref(view)

    def invoke(self) -> None:
        self._results = rt.VmVariantList(1)
        self._context.invoke(self._function, self._arguments, self._results)

    def input(self, name: str) -> Array:
        return self._read(self._fed[name])

    def outputs(self) -> list[Array]:
        return [self._read(self._results.get_as_object(at, rt.HalBufferView)) for at in range(len(self._results))]

    def _read(self, view: Any) -> Array:
        source = view.get_buffer()
        staging = self._device.allocator.allocate_buffer(_HOST_MEMORY, _STAGING, source.byte_length())
        self._copy(source, staging)
        return np.array(staging.map().asarray(view.shape, rt.HalElementType.map_to_dtype(view.element_type)))

    def _resident(self, values: Array) -> Any:
        """It stages the values, since `asdevicearray` imports the host's memory, which lavapipe refuses unaligned."""
        allocator = self._device.allocator
        staging = allocator.allocate_buffer(_HOST_MEMORY, _STAGING, values.nbytes)
        mapping = staging.map()
        mapping.asarray([values.nbytes], np.dtype(np.uint8))[:] = values.reshape(-1).view(np.uint8)
        del mapping
        buffer = allocator.allocate_buffer(int(rt.MemoryType.DEVICE_LOCAL), int(rt.BufferUsage.DEFAULT), values.nbytes)
        self._copy(staging, buffer)
        return rt.HalBufferView(buffer, values.shape, rt.dtypes.map_dtype_to_hal_element_type(values.dtype))

    def _copy(self, source: Any, target: Any) -> None:
        semaphore = self._device.create_semaphore(0)
        before, after = (rt.HalFence.create_at(semaphore, value) for value in (0, 1))
        self._device.queue_copy(source, target, wait_semaphores=before, signal_semaphores=after)
        after.wait()


class ModuleProgram(ModelProgram[Iree]):
    def load(self, inputs: Arrays) -> None:
        self._module = _Module(onnx_graph.model(self.op, inputs), self.runtime)
        self.invoke = self._module.invoke

    def feed(self, inputs: Arrays) -> None:
        self._module.feed({name: self.tensors[name].to_device(inputs[name]) for name in self.operands})

    def read(self, name: str) -> Array:
        names, module = self.op.output_names, self._module
        stored = module.outputs()[names.index(name)] if name in names else module.input(name)
        return stored.view(self.tensors[name].dtype.numpy)  # IREE's integers have no sign


class WholeModule(WholeOnnxModel[Iree]):
    def load(self, inputs: Arrays) -> None:
        model = onnx_file.read(self.model)
        model.graph.name = "main"
        if max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx")) < _LEAST_OPSET:
            model = onnx.version_converter.convert_version(model, _LEAST_OPSET)
        self._module = _Module(onnx.shape_inference.infer_shapes(model, data_prop=True), self.runtime)
        self.invoke = self._module.invoke

    def feed(self, inputs: Arrays) -> None:
        self._module.feed(inputs)

    def download(self) -> Arrays:
        return {f"output {number}": each for number, each in enumerate(self._module.outputs())}

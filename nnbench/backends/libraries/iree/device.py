"""Loads a compiled module on an IREE device, and invokes it on buffers that stay there."""

from functools import cache
from typing import Any

import numpy as np
import onnx
import pynvml
from iree import runtime as rt

from nnbench.backends.base import Program
from nnbench.backends.libraries import onnx_graph
from nnbench.backends.libraries.iree import targets
from nnbench.backends.libraries.iree.base import IreeBase
from nnbench.backends.libraries.iree.compiler import VERSION, compile_model, importable
from nnbench.backends.libraries.model import ModelProgram, WholeOnnxModel
from nnbench.measure.meters.clock import gpus_like
from nnbench.problems.models.model import Model
from nnbench.problems.ops import Op
from nnbench.support import host
from nnbench.support.device import Device
from nnbench.tensors.tensor import Array, Arrays

_HOST_MEMORY = int(rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE)
_STAGING = int(rt.BufferUsage.TRANSFER | rt.BufferUsage.MAPPING_SCOPED)


@cache
def _found() -> list[tuple[str, Any, dict[str, Any]]]:
    found = []
    for name in (targets.CPU_DRIVER, "vulkan", "cuda"):
        try:
            driver = rt.get_driver(name)
            found += [(name, driver, info) for info in driver.query_available_devices()]
        except (RuntimeError, ValueError):  # no such hardware, or no loader for it
            continue
    return found


def _target(driver: str, device: Device) -> list[str]:
    if driver == "vulkan":
        from nnbench.backends.compute.vulkan.physical import physical_devices  # which needs Vulkan's loader

        return targets.vulkan(device.name, physical_devices(validated=False))
    if driver == "cuda":
        return targets.cuda(*pynvml.nvmlDeviceGetCudaComputeCapability(gpus_like(device)[0]))
    return targets.this_cpu()


class Iree(IreeBase):
    @classmethod
    def limit_threads(cls, threads: int) -> None:
        super().limit_threads(threads)
        rt.flags.parse_flags(f"--task_topology_group_count={threads}")

    @classmethod
    def devices(cls) -> list[Device]:
        return [
            cls.described(index, driver, host.cpu_name() if driver == targets.CPU_DRIVER else info["name"], VERSION)
            for index, (driver, _, info) in enumerate(_found())
        ]

    def __init__(self, device: Device) -> None:
        name, driver, info = _found()[device.index]
        super().__init__(device, name, _target(name, device))
        self.native = driver.create_device(info)

    def layer_program(self, op: Op) -> Program:
        return ModuleProgram(op, self, onnx_graph.tensors(op), self.driver)

    def build_model(self, model: Model, variant: str) -> Program:
        return WholeModule(model, self, self.driver)


class _Module:
    def __init__(self, model: onnx.ModelProto, runtime: Iree) -> None:
        binary, instance, self._device = compile_model(model, runtime.flags), rt.VmInstance(), runtime.native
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
        self._module = _Module(importable(self.model), self.runtime)
        self.invoke = self._module.invoke

    def feed(self, inputs: Arrays) -> None:
        self._module.feed(inputs)

    def download(self) -> Arrays:
        return {f"output {number}": each for number, each in enumerate(self._module.outputs())}

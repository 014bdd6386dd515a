"""Loads a compiled module on an IREE device, and invokes it on buffers that stay there."""

from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from iree import runtime as rt

from nnbench import host
from nnbench.backends.base import Backend, Program
from nnbench.backends.common import quirks
from nnbench.backends.exhibit import Exhibit, Scene, model_exhibit
from nnbench.backends.libraries import onnx_graph
from nnbench.backends.libraries.iree.compiler import TARGETS, VERSION, compile_model, flags_for
from nnbench.backends.libraries.model import ModelProgram
from nnbench.device import Device
from nnbench.errors import CompileError, Unsupported
from nnbench.ops import Attention, Op, Reshape, Resize, Rope
from nnbench.ops.dtypes import BFLOAT16, FLOAT8
from nnbench.ops.tensor import Array, Arrays, Tensor

if TYPE_CHECKING:
    from nnbench.kernels.user.file import UserKernel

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


class Iree(Backend):
    name = "iree"

    @classmethod
    def limit_threads(cls, threads: int) -> None:
        quirks.limit_mesa_threads(threads)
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
        self._driver, driver, info = _found()[device.index]
        self._device, self._cpu = driver.create_device(info), device.kind == "cpu"

    def build(self, op: Op, kernel: "UserKernel | None") -> Program:
        if foreign := next((each.dtype for each in op.all_tensors() if each.dtype in (BFLOAT16, FLOAT8)), None):
            raise Unsupported(f"nnbench hands IREE no tensors of {foreign}")
        if isinstance(op, Reshape):
            raise Unsupported("IREE makes a reshape a view, which leaves nothing to time")
        if isinstance(op, Attention | Rope):
            raise Unsupported(f"IREE does not compile ONNX's {op.name} operator")
        if isinstance(op, Resize) and (op.interpolation, op.coords) == ("nearest", "align_corners"):
            raise Unsupported("IREE has no nearest resize with align_corners")
        return ModuleProgram(op, self._driver, self._device, self._cpu)

    def exhibit(self, scene: Scene) -> Exhibit:
        model, driver = onnx_graph.model(scene.op, scene.inputs), self._driver
        files = {"model.onnx": model.SerializeToString()}
        with suppress(CompileError):  # the program then shows that
            files["model.vmfb"] = compile_model(model, driver)
        layout = onnx_graph.tensors(scene.op)
        return model_exhibit("libraries/iree/repro.py.j2", scene, layout, files, driver=driver, flags=flags_for(driver))


class ModuleProgram(ModelProgram):
    def __init__(self, op: Op, driver: str, device: Any, cpu: bool) -> None:
        super().__init__(op, cpu)
        self.variant, self._device = driver, device
        self._tensors, self.settings = onnx_graph.tensors(op), onnx_graph.settings(op)
        self._results = rt.VmVariantList(1)

    def load(self, inputs: Arrays) -> None:
        binary, instance = compile_model(onnx_graph.model(self.op, inputs), self.variant), rt.VmInstance()
        module = rt.VmModule.copy_buffer(instance, binary)
        self._context = rt.VmContext(instance, [rt.create_hal_module(instance, self._device), module])
        self._function = module.lookup_function("main")

    def feed(self, inputs: Arrays) -> None:
        arguments, self._fed = rt.VmVariantList(len(inputs)), {}
        for name, values in inputs.items():
            if not (tensor := self._tensors[name]).constant:
                self._fed[name] = self._resident(tensor.to_device(values))
                arguments.push_ref(self._fed[name])

        def invoke() -> None:
            self._results = rt.VmVariantList(1)
            self._context.invoke(self._function, arguments, self._results)

        self.invoke = invoke

    def poison(self, byte: int) -> None:
        """IREE allocates each output itself."""

    def read_inputs(self) -> Arrays:
        return {name: self._read(view, self._tensors[name]) for name, view in self._fed.items()}

    def download(self) -> Arrays:
        views = {
            name: self._results.get_as_object(at, rt.HalBufferView) for at, name in enumerate(self.op.output_names)
        }
        return {name: self._read(view, self._tensors[name]) for name, view in views.items()}

    def _read(self, view: Any, tensor: Tensor) -> Array:
        source = view.get_buffer()
        staging = self._device.allocator.allocate_buffer(_HOST_MEMORY, _STAGING, source.byte_length())
        self._copy(source, staging)
        return tensor.from_bytes(np.array(staging.map().asarray([tensor.nbytes], np.dtype(np.uint8))))

    def _resident(self, values: Array) -> Any:
        """Through a staging buffer: `asdevicearray` imports the host's memory, which lavapipe refuses unaligned."""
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

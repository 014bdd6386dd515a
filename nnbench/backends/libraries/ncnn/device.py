"""Loads a case's network on the CPU or a Vulkan device, and runs it."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ncnn
import numpy as np

from nnbench.backends.base import Backend, Program
from nnbench.backends.common import quirks
from nnbench.backends.libraries.model import ModelProgram
from nnbench.backends.libraries.ncnn.layers import Layers, fed, shape_of
from nnbench.backends.libraries.ncnn.network import Network
from nnbench.backends.reproducer import FailingRun, Reproducer
from nnbench.kernels.launch import DEFAULTS, Settings
from nnbench.problems.ops import Conv, Gather, Lstm, Op
from nnbench.support import host
from nnbench.support.device import Device
from nnbench.support.errors import CompileError, Unsupported
from nnbench.tensors.dtypes import FLOAT32
from nnbench.tensors.tensor import Array, Arrays, Tensor

if TYPE_CHECKING:
    from nnbench.kernels.user.file import UserKernel

_PLAIN, _AS_STORED = 0, 1
"""How a tensor is extracted: as float32 in logical order, or packed and in the type that the next layer would get."""
_VULKAN_CPU = 3
_WINOGRAD_AMPLIFICATION = 32.0
"""Its tiles give up to 6x6 outputs."""


class Ncnn(Backend):
    name = "ncnn"

    @classmethod
    def limit_threads(cls, threads: int) -> None:
        quirks.limit_mesa_threads(threads)

    @classmethod
    def devices(cls) -> list[Device]:
        version = f"ncnn {ncnn.__version__}"
        found = [Device(cls.name, 0, host.cpu_name(), "cpu", version)]
        for info in map(ncnn.get_gpu_info, range(ncnn.get_gpu_count() if hasattr(ncnn, "get_gpu_count") else 0)):
            kind = info.type() == _VULKAN_CPU
            found.append(
                Device(cls.name, len(found), info.device_name(), "cpu" if kind else "gpu", f"{version} vulkan")
            )
        return found

    def __init__(self, device: Device) -> None:
        self._device = device

    def reproducer(self, failing: FailingRun) -> Reproducer:
        op, network = failing.op, Layers(failing.op, failing.inputs)
        files = {"model.param": network.text.encode(), "model.bin": bytes(network.weights)}
        blobs = {each.name: _blobs(op, each, failing.inputs[each.name]) for each in fed(op)}
        files |= {f"data/{name}.bin": each.tobytes() for name, each in blobs.items()}
        facts = {
            "gpu": self._device.index - 1 if self._device.index else None,
            "options": _options(op, self.threads, bool(self._device.index)),
            "blobs": blobs,
            "output": network.output,
            "count": shape_of(op, op.output())[0],
            "axis": int(isinstance(op, Lstm)),
        }
        return Reproducer("libraries/ncnn/repro.py.j2", {"y": replace(op.output(), channels_last=False)}, files, facts)

    def build(self, op: Op, kernel: "UserKernel | None", wanted: Settings = DEFAULTS) -> Program:
        if any(each.dtype != FLOAT32 and not (isinstance(op, Gather) and each.bounds) for each in op.all_tensors()):
            raise Unsupported("ncnn takes float32 tensors; with math=float16 or bfloat16 it stores them in that type")
        return NetProgram(op, self._device, self.threads)


def _options(op: Op, threads: int, vulkan: bool) -> dict[str, int]:
    halves = dict.fromkeys(("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic"), op.math == "float16")
    brains = dict.fromkeys(("use_bf16_packed", "use_bf16_storage"), op.math == "bfloat16")
    return {"num_threads": threads, "use_vulkan_compute": vulkan, **halves, **brains}


def _blobs(op: Op, tensor: Tensor, values: Array) -> Array:
    """ncnn has no batches, so it is given these one at a time."""
    ordered = values.swapaxes(0, 1) if isinstance(op, Lstm) else values
    if isinstance(op, Gather):  # it has no indices that count from the end
        ordered = values % op.shape[0]
    return np.ascontiguousarray(ordered).reshape(shape_of(op, tensor))


class NetProgram(ModelProgram):
    def __init__(self, op: Op, device: Device, threads: int) -> None:
        super().__init__(op, device.kind == "cpu")
        self._gpu, self._threads = device.index - 1 if device.index else None, threads
        self.variant = "vulkan, with copies" if device.index else "cpu"
        self.note = "its times include the copies to and from the device" if device.index else ""
        self.settings = "layout=NCHW" if op.output().channels_last else ""
        if isinstance(op, Conv) and (op.kernel, op.stride, op.dilation) == ((3, 3), (1, 1), (1, 1)):
            self.amplification = _WINOGRAD_AMPLIFICATION
        converter = Network()
        self._converted = converter.layer("Noop", [converter.layer("Input", name="x")])
        self._converter = self._net(converter, None)

    def _net(self, network: Network, gpu: int | None) -> Any:
        net = ncnn.Net()
        for name, value in _options(self.op, self._threads, gpu is not None).items():
            setattr(net.opt, name, value)
        if gpu is not None:
            net.set_vulkan_device(gpu)
        with tempfile.TemporaryDirectory() as folder:
            (weights := Path(folder, "model.bin")).write_bytes(network.weights)
            if net.load_param_mem(network.text) or net.load_model(str(weights)):
                raise CompileError(f"ncnn cannot load this network:\n{network.text}")
        if gpu is not None and (lacking := next((each for each in net.layers() if not each.support_vulkan), None)):
            raise Unsupported(f"ncnn would run its {lacking.type} layer on the CPU")
        return net

    def load(self, inputs: Arrays) -> None:
        network = Layers(self.op, inputs)
        self._loaded, self._output = self._net(network, self._gpu), network.output
        self._table = inputs["x"] if isinstance(self.op, Gather) else None

    def feed(self, inputs: Arrays) -> None:
        if self._table is not None and not np.array_equal(self._table, inputs["x"], equal_nan=True):
            self.load(inputs)
        mats = {each.name: self._mats(each, inputs[each.name]) for each in fed(self.op)}
        count = shape_of(self.op, self.op.output())[0]
        turns = [([(name, each[at % len(each)]) for name, each in mats.items()], ncnn.Mat()) for at in range(count)]
        net, output, form = self._loaded, self._output, _AS_STORED if self._gpu is None else _PLAIN

        def invoke() -> None:
            for operands, result in turns:
                extractor = net.create_extractor()
                for name, mat in operands:
                    extractor.input(name, mat)
                if extractor.extract(output, result, form):
                    raise RuntimeError("ncnn could not run the network")

        self.invoke, self._results = invoke, [result for _, result in turns]

    def _mats(self, tensor: Tensor, values: Array) -> list[Any]:
        """On the CPU they are packed beforehand, as an earlier layer would have left them."""
        mats = [ncnn.Mat(each).clone() for each in _blobs(self.op, tensor, values)]
        return mats if tensor.bounds or self._gpu is not None else [self._convert(each, _AS_STORED) for each in mats]

    def _convert(self, mat: Any, form: int) -> Any:
        extractor = self._converter.create_extractor()
        extractor.input("x", mat)
        return extractor.extract(self._converted, form)[1]

    def download(self) -> Array:
        y = np.stack([np.array(self._convert(each, _PLAIN)) for each in self._results])
        return (y.swapaxes(0, 1) if isinstance(self.op, Lstm) else y).reshape(self.op.output().shape)

    def close(self) -> None:
        for name in ("invoke", "_results", "_loaded", "_converter"):  # a tensor must go before its network's allocator
            vars(self).pop(name, None)

"""Loads a case's network on the CPU or a Vulkan device, and runs it."""

import tempfile
from pathlib import Path
from typing import Any

import ncnn
import numpy as np

from nnbench.backends.base import Program
from nnbench.backends.common import quirks
from nnbench.backends.libraries.base import Library, in_nchw
from nnbench.backends.libraries.model import ModelProgram
from nnbench.backends.libraries.ncnn.layers import CaseNetwork, fed, lowerings, shape_of
from nnbench.backends.libraries.ncnn.network import Network
from nnbench.backends.reproducer import FailingRun, Reproducer
from nnbench.kernels.launch import Settings
from nnbench.problems.ops import Conv, Gather, Lstm, Op
from nnbench.support import host
from nnbench.support.device import Device, Kind
from nnbench.support.errors import CompileError, Unsupported
from nnbench.tensors.dtypes import FLOAT32, INT32
from nnbench.tensors.tensor import Array, Arrays, Tensor

_PLAIN, _AS_STORED = 0, 1
"""A tensor is extracted as float32 in logical order, or packed and in the type that the next layer would get."""
_VULKAN_CPU = 3
_WINOGRAD_AMPLIFICATION = 32.0
"""Its tiles give up to 6x6 outputs."""


class Ncnn(Library):
    name, lowerings, thread_variables = "ncnn", lowerings, (quirks.MESA_THREAD_VARIABLE,)
    dtypes = (FLOAT32, INT32)
    dtype_refusal = "ncnn takes float32 tensors; with math=float16 or bfloat16 it stores them in that type"

    @classmethod
    def devices(cls) -> list[Device]:
        version = f"ncnn {ncnn.__version__}"
        found = [Device(cls.name, 0, host.cpu_name(), "cpu", version)]
        for info in map(ncnn.get_gpu_info, range(ncnn.get_gpu_count() if hasattr(ncnn, "get_gpu_count") else 0)):
            kind: Kind = "cpu" if info.type() == _VULKAN_CPU else "gpu"
            found.append(Device(cls.name, len(found), info.device_name(), kind, f"{version} vulkan"))
        return found

    @property
    def gpu(self) -> int | None:
        """ncnn's number for the Vulkan device, or None on the CPU."""
        return self.device.index - 1 if self.device.index else None

    def reproducer(self, failing: FailingRun) -> Reproducer:
        op, network = failing.op, CaseNetwork(failing.op, failing.inputs)
        files = {"model.param": network.text.encode(), "model.bin": bytes(network.weights)}
        blobs = {each.name: _blobs(op, each, failing.inputs[each.name]) for each in fed(op)}
        files |= {f"data/{name}.bin": each.tobytes() for name, each in blobs.items()}
        facts = {
            "gpu": self.gpu,
            "options": _options(op, self.threads, self.gpu is not None),
            "blobs": blobs,
            "output": network.output,
            "count": shape_of(op, op.output())[0],
            "axis": int(isinstance(op, Lstm)),
        }
        return Reproducer("libraries/ncnn/repro.py.j2", in_nchw(op), files, facts)

    def lower(self, op: Op, wanted: Settings) -> Program:
        return NetProgram(op, self)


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


class NetProgram(ModelProgram[Ncnn]):
    def __init__(self, op: Op, runtime: Ncnn) -> None:
        self._gpu = runtime.gpu
        super().__init__(op, runtime, in_nchw(op), "cpu" if self._gpu is None else "vulkan, with copies")
        self.note = "" if self._gpu is None else "its times include the copies to and from the device"
        if isinstance(op, Conv) and (op.kernel, op.stride, op.dilation) == ((3, 3), (1, 1), (1, 1)):
            self.amplification = _WINOGRAD_AMPLIFICATION
        converter = Network()
        self._converted = converter.layer("Noop", [converter.layer("Input", name="x")])
        self._converter = self._net(converter, None)

    def _net(self, network: Network, gpu: int | None) -> Any:
        net = ncnn.Net()
        for name, value in _options(self.op, self.runtime.threads, gpu is not None).items():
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
        network = CaseNetwork(self.op, inputs)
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

    def read_inputs(self) -> Arrays:
        """ncnn has packed copies of them, which are not read back."""
        return {}

    def read(self, name: str) -> Array:
        y = np.stack([np.array(self._convert(each, _PLAIN)) for each in self._results])
        return (y.swapaxes(0, 1) if isinstance(self.op, Lstm) else y).reshape(self.op.output().shape)

    def close(self) -> None:
        for name in ("invoke", "_results", "_loaded", "_converter"):  # a tensor must go before its network's allocator
            vars(self).pop(name, None)

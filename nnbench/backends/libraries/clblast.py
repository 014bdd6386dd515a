"""CLBlast's matrix products, through the system's library, on OpenCL's devices."""

import ctypes
import ctypes.util
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pyopencl as cl

from nnbench.backends.base import Program
from nnbench.backends.compute.opencl.device import OpenCL
from nnbench.backends.compute.opencl.loader import without_event
from nnbench.backends.compute.program import Call, PlanProgram
from nnbench.backends.libraries.base import Library, Lowerings
from nnbench.kernels.builtin.core.builder import Builder
from nnbench.kernels.builtin.core.epilogue import Epilogue, weighted_epilogue
from nnbench.kernels.builtin.gemm.product import Product, add_partial_sums, dense_product, matmul_product, partial_sums
from nnbench.kernels.launch import Launch, Settings
from nnbench.problems.ops import Dense, Matmul, Op
from nnbench.support.device import Device
from nnbench.tensors.dtypes import FLOAT32, UINT8

_NAME = ctypes.util.find_library("clblast") or "libclblast.so.1"
_LIBRARY = ctypes.CDLL(_NAME)
_ROW_MAJOR, _AS_STORED, _TRANSPOSED = 101, 111, 112
_Size, _Pointer = ctypes.c_size_t, ctypes.c_void_p

lowerings = Lowerings[tuple[Product, "Gemm"]]("CLBlast is run for matmul and dense only")


class Gemm(NamedTuple):
    matrices: int
    m: int
    n: int
    k: int
    transpose_a: bool
    transpose_b: bool
    alpha: float

    def shape(self) -> list[Any]:
        flags = (_TRANSPOSED if each else _AS_STORED for each in (self.transpose_a, self.transpose_b))
        return [_ROW_MAJOR, *flags, _Size(self.m), _Size(self.n), _Size(self.k)]

    def leading(self) -> tuple[int, int, int]:
        return self.m if self.transpose_a else self.k, self.k if self.transpose_b else self.n, self.n


def _call(routine: str, *arguments: Any) -> None:
    if status := getattr(_LIBRARY, routine)(*arguments):
        raise RuntimeError(f"{routine} failed with status {status}")


@lowerings.register
def _matmul(builder: Builder, op: Matmul) -> tuple[Product, Gemm]:
    product = matmul_product(op)
    gemm = Gemm(op.matrices, op.m, op.n, op.k, op.transpose_a, op.transpose_b, op.alpha)
    return replace(product, epilogue=replace(product.epilogue, factor=1.0)), gemm


@lowerings.register
def _dense(builder: Builder, op: Dense) -> tuple[Product, Gemm]:
    x, w = op.inputs()[:2]
    gemm = Gemm(1, op.batch, op.out_channels, op.channels, False, True, 1.0)
    return dense_product(x, w, weighted_epilogue(builder, op)), gemm


class CLBlast(Library, OpenCL):
    """A plan's first launch stands for the library's call. Any bias, activation or c is one kernel after it."""

    name, lowerings = "clblast", lowerings
    dtypes = (FLOAT32,)
    dtype_refusal = "CLBlast has no 8-bit types, and keeps float16 sums in float16"

    @classmethod
    def devices(cls) -> list[Device]:
        return [replace(device, driver=f"{device.driver}, {_library_file()}") for device in super().devices()]

    def __init__(self, device: Device) -> None:
        OpenCL.__init__(self, device)

    def lower(self, op: Op, wanted: Settings) -> Program:
        builder, (a, b, *_) = Builder(op, self.limits), op.inputs()
        product, self._gemm = lowerings.find(op)(builder, op)
        plain = product.epilogue == Epilogue(op.output())
        buffers = [a.name, b.name, "y" if plain else partial_sums(builder, product, 1).name]
        if size := self._workspace_bytes():
            buffers.append(builder.scratch("workspace", UINT8, size).name)
        builder.plan.launches.append(Launch("", "clblast", (1, 1, 1), None, tuple(buffers)))
        if not plain:
            add_partial_sums(builder, product, 1)
        builder.plan.variant = "sgemm" if self._gemm.matrices == 1 else "sgemm_strided_batched"
        return PlanProgram(self, op, builder.plan)

    def build_probe(self, op: Op) -> Program:
        """It uses nnbench's own kernel, since the library takes seconds to compile all of its products at once."""
        return OpenCL.build(self, op, None)

    def compile(self, launch: Launch) -> tuple[Any, str]:
        return (None, "") if launch.entry == "clblast" else super().compile(launch)

    def _workspace_bytes(self) -> int:
        """Without one of its own, the library allocates a workspace in every call."""
        size = _Size()
        if self._gemm.matrices == 1:
            places = (_Size(value) for leading in self._gemm.leading() for value in (0, leading))
            _call("CLBlastSGemmTempBufferSize", *self._gemm.shape(), *places, self._handle(), ctypes.byref(size))
        return size.value

    def _handle(self) -> Any:
        return ctypes.byref(_Pointer(self._queue.int_ptr))

    def _enqueue(self, calls: Sequence[Call], count: int, gate: cl.Event | None = None) -> tuple[cl.Event, cl.Event]:
        """The library reports only its last kernel's event, so markers enclose the batch."""
        if calls[0].launch.entry != "clblast":
            return super()._enqueue(calls, count, gate)
        first = cl.enqueue_marker(self._queue, wait_for=[gate] if gate else None)
        for _ in range(count):
            for call in calls:
                if call.launch.entry == "clblast":
                    self._multiply(*(_Pointer(buffer.inner.int_ptr) for buffer in call.buffers))
                else:
                    self._set_arguments(call)
                    without_event(self._queue, call.kernel, call.launch)()
        last = cl.enqueue_marker(self._queue)
        self._queue.flush()
        return first, last

    def _multiply(self, a: Any, b: Any, y: Any, workspace: Any = None) -> None:
        gemm = self._gemm
        batched, sizes = gemm.matrices > 1, (gemm.m * gemm.k, gemm.k * gemm.n, gemm.m * gemm.n)
        left, right, out = (
            [buffer, _Size(0), _Size(leading), *[_Size(size)] * batched]
            for buffer, leading, size in zip((a, b, y), gemm.leading(), sizes, strict=True)
        )
        common = [*gemm.shape(), ctypes.c_float(gemm.alpha), *left, *right, ctypes.c_float(0), *out]
        if batched:
            _call("CLBlastSgemmStridedBatched", *common, _Size(gemm.matrices), self._handle(), None)
        else:
            _call("CLBlastSgemmWithTempBuffer", *common, self._handle(), None, workspace)


def _library_file() -> str:
    """CLBlast has no call for its version, which on Linux ends its file's name."""
    maps = Path("/proc/self/maps")
    loaded = re.search(r"libclblast\S*", maps.read_text()) if maps.exists() else None
    return loaded[0] if loaded else _NAME

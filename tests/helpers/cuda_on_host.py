"""Runs the built-in CUDA kernels as plain C++, which tests their prelude where there is no GPU.

A block's threads are coroutines, which take turns at each barrier. Matrix cores are not emulated.
"""

import ctypes
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from nnbench.backends.compute.device import ComputeDevice
from nnbench.kernels.language import CUDA
from nnbench.kernels.launch import Limits
from nnbench.measure.sampling import Span
from nnbench.support.device import Device
from nnbench.support.errors import CompileError

BEFORE = """
#include <initializer_list>
#include <stdint.h>
#include <ucontext.h>
#define __device__
#define __global__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(n)
static struct { unsigned x, y; } blockIdx, threadIdx;
static ucontext_t block_context, contexts[1024];
static void __syncthreads() { swapcontext(&contexts[threadIdx.x], &block_context); }
#define __float_as_int(v) __builtin_bit_cast(int, v)
static float __int_as_float(int v) { return __builtin_bit_cast(float, v); }
static int min(int a, int b) { return a < b ? a : b; }
static int max(int a, int b) { return a > b ? a : b; }
static float min(float a, float b) { return __builtin_fminf(a, b); }
static float max(float a, float b) { return __builtin_fmaxf(a, b); }
static float fmin(float a, float b) { return min(a, b); }
static float fmax(float a, float b) { return max(a, b); }
static float rsqrt(float v) { return 1 / __builtin_sqrtf(v); }
static long make_int2(int, int) { return 0; }
""" + "".join(
    f"static float {name}(float v) {{ return __builtin_{name}f(v); }}\n" for name in ("exp", "fabs", "rint", "sqrt")
)
AFTER = """
static char** given;
static int given_step, live_threads;
static char stacks[1024][1 << 16];
static void thread() { %s(%s); --live_threads; }
extern "C" void run(char** buffers, int step, unsigned columns, unsigned rows, unsigned threads) {
    given = buffers, given_step = step;
    for (blockIdx.y = 0; blockIdx.y < rows; ++blockIdx.y) for (blockIdx.x = 0; blockIdx.x < columns; ++blockIdx.x) {
        bool ended[1024] = {};
        for (unsigned i = 0; i < threads; ++i) {
            getcontext(&contexts[i]);
            contexts[i].uc_stack = {stacks[i], 0, sizeof stacks[i]};
            contexts[i].uc_link = &block_context;
            makecontext(&contexts[i], thread, 0);
        }
        for (live_threads = threads; live_threads;) for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) {
            int before = live_threads;
            if (!ended[threadIdx.x]) swapcontext(&block_context, &contexts[threadIdx.x]);
            ended[threadIdx.x] |= live_threads < before;
        }
    }
}
"""
INSTRUCTIONS = {
    r'asm\("cvt.f32.f16.*?\)\);': "v = __builtin_bit_cast(_Float16, bits);",
    r'asm\("cvt.rn.f16.f32.*?\)\);': "bits = __builtin_bit_cast(half, (_Float16)v);",
    r'__asm__\("dp4a.s32.s32.*?\)\);': "for (int at : {0, 8, 16, 24}) sum += (int8_t)(a >> at) * (int8_t)(b >> at);",
}


class CudaOnHost(ComputeDevice):
    name = "cuda-on-host"

    @classmethod
    def devices(cls):
        return [Device(cls.name, 0, "g++", "cpu", "")]

    def __init__(self, device):
        self.limits = Limits(CUDA, False, 1024, (1024, 1024, 64), (2**31 - 1, 65535, 65535), 49152, 2**32, None, 4)
        self._folder = tempfile.TemporaryDirectory()

    def allocate(self, nbytes):
        return np.zeros(nbytes, np.uint8)

    def write(self, buffer, offset, data):
        buffer[offset : offset + len(data)] = data

    def read(self, buffer, offset, nbytes):
        return buffer[offset : offset + nbytes].copy()

    def compile(self, launch):
        source = launch.source
        for instruction, plain in INSTRUCTIONS.items():
            source = re.sub(instruction, plain, source)
        types = re.findall(r"^ +(.*\*) __restrict__", source, re.M)
        arguments = [f"({each})given[{at}]" for at, each in enumerate(types)] + ["given_step"] * (
            launch.step is not None
        )
        library = Path(self._folder.name, f"{abs(hash(source))}.so")
        # A vector that is not aligned is a fault on a GPU, so here it traps.
        flags = "-w -shared -fPIC -fno-strict-aliasing -fwrapv -fsanitize=alignment -fsanitize-undefined-trap-on-error"
        whole = BEFORE + source + AFTER % (launch.entry, ", ".join(arguments))
        command = ["g++", *flags.split(), "-x", "c++", "-", "-o", library]
        if (done := subprocess.run(command, input=whole, capture_output=True, text=True)).returncode:
            raise CompileError(done.stderr)
        return ctypes.CDLL(library), ""

    def launch(self, calls, count):
        for launch, library, buffers in list(calls) * count:
            pointers = (ctypes.c_void_p * len(buffers))(*(each.ctypes.data + self.guard_bytes for each in buffers))
            library.run(pointers, launch.step or 0, *launch.groups[:2], launch.local[0])
        return Span(1.0, None)

    def release(self, buffers, kernels):
        pass

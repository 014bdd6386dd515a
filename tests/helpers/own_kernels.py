"""Users' kernels and programs that several tests share."""

from pathlib import Path

from nnbench.kernels.user import starters


def written(language):
    for op in starters.OPS:
        for name, text in starters.files(op, language).items():
            Path(name).write_text(text)
    return [f"my_{op}.yaml" for op in starters.OPS]


SCALE = """
#include <cuda_fp16.h>
#include <cuda_bf16.h>
__global__ void twice(const __half* x, const __half* x2, __half* y) {
    extern __shared__ __half staged[];
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    staged[LAST - threadIdx.x] = at < NN_Y_SIZE ? __hadd(x[at], x2[at]) : __half(0);
    __syncthreads();
    if (at < NN_Y_SIZE) y[at] = staged[LAST - threadIdx.x];
}
"""
KEYS = """
backend: cuda
op: elementwise
dtypes: [float16]
source: k.cu
entry: twice
global: [y_size]
local: [128]
tune: {LAST: [39999]}
shared_bytes: 2 * (LAST + 1)
"""


COPY = 'cd "$NNBENCH_DIR"; cp x.bin y.bin; for i in $(seq "$NNBENCH_RUNS"); do echo 0.5; done > times.txt'
SCRIPTS = {
    "right": (COPY, "ok", ""),
    "early": ("exit 0", "run_error", "without writing y.bin or times.txt"),
    "fails": ("echo no device >&2; exit 9", "run_error", "exited with status 9: no device"),
    "declines": ("echo no reshape >&2; exit 3", "unsupported", "no reshape"),
    "cannot build": ("echo bad graph >&2; exit 4", "compile_error", "bad graph"),
    "segfaults": ("kill -SEGV $$", "crashed", "signal 11"),
    "hangs": ("sleep 86399", "timeout", "no answer"),
    "short": (COPY + "; head -c 22 x.bin > y.bin", "wrong", "has shape (22,)"),
    "zeros": (COPY + "; head -c 24 /dev/zero > y.bin", "wrong", "6 of 6 elements differ"),
    "right only once": (COPY + '; [ "$NNBENCH_RUNS" = 1 ] || head -c 24 /dev/zero > y.bin', "wrong", "after repeated"),
    "nanoseconds": (COPY + "; echo 9e9 > times.txt", "run_error", "write microseconds"),
    "no number": (COPY + "; echo fast > times.txt", "run_error", "'fast'"),
}

"""Counts how often a regression is found in identical runs, and in a kernel that was made slower.

Runs use the default config and alternate: plain, slowed, plain, ... Each plain run is compared with the next plain
one, and with the slowed one between them. With --ab, each pair is a test of its own by `nnbench ab`. The slowed
kernel computes some rows of a product twice. With --bert, the workload is `bert-base`, the kernel serves one of its
layers, and the slowed one takes more steps along the sum.
"""

import argparse
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

import pandas as pd
import yaml

import nnbench
from nnbench.analysis.verdicts import REGRESSIONS, THRESHOLD

SOURCE = """
__kernel void gemm(__global const float* a, __global const float* b, __global float* y) {
    int column = get_global_id(0), row = get_global_id(1) % NN_M;
    float sum = 0;
    for (int i = 0; i < NN_K; ++i) sum += a[row * NN_K + i] * b[i * NN_N + column];
    y[row * NN_N + column] = sum;
}
"""
DENSE = """
__kernel void dense(__global const float* x, __global const float* w, __global const float* bias, __global float* y) {
    __local float xs[8][8], ws[8][9];
    int across = get_local_id(0), down = get_local_id(1);
    float sum = 0;
    // The compiler cannot know the first step, so it makes the same loop whether or not any are wasted.
    #pragma unroll 1
    for (int step = -(int)get_global_id(2) - WASTED_STEPS; step < NN_CHANNELS / 8; ++step) {
        int k = step * 8 + across + (step < 0 ? NN_CHANNELS : 0);
        xs[down][across] = x[get_global_id(1) * NN_CHANNELS + k];
        ws[down][across] = w[(get_group_id(0) * 8 + down) * NN_CHANNELS + k];
        barrier(CLK_LOCAL_MEM_FENCE);
        sum *= step != 0;
        for (int i = 0; i < 8; ++i) sum += xs[down][i] * ws[across][i];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    y[get_global_id(1) * NN_OUT_CHANNELS + get_global_id(0)] = sum + bias[get_global_id(0)];
}
"""
BERT_WIDTH = 768
# Each m is a multiple of 160, so that a tenth more is a whole number of work groups. A GPU needs many waves of them.
# On a CPU, a launch of a few milliseconds takes once or twice its time, by whether a second core joins in.
CPU_SHAPES = [[320, 272, 288], [480, 240, 224], [640, 208, 192], [800, 176, 176]]
GPU_SHAPES = [[1600, 1024, 512], [1280, 1536, 384]]


Pairs = Iterator[tuple[pd.DataFrame, pd.DataFrame]]
"""The comparisons of identical kernels, and of a plain one with a slowed one."""


def write_products(folder: Path, shapes: list[list[int]], factor: float) -> str:
    """Writes plain.yaml and slowed.yaml, and returns their workload."""
    kernel = {"name": "naive", "backend": "opencl", "op": "matmul", "source": "gemm.cl", "entry": "gemm"}
    (folder / "gemm.cl").write_text(SOURCE)
    (folder / "gate.yaml").write_text(yaml.safe_dump({"cases": [{"op": "matmul", "sweep": {"m,n,k": shapes}}]}))
    for name, work in (("plain", 1), ("slowed", factor)):
        grid = {"global": ["n", f"m * {round(100 * work)} // 100"], "local": [16, 16]}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(kernel | grid))
    return str(folder / "gate.yaml")


def write_bert(folder: Path, factor: float) -> str:
    kernel = {"name": "naive", "backend": "opencl", "op": "dense", "source": "dense.cl", "entry": "dense"}
    grid = {"global": ["out_channels", "batch"], "local": [8, 8], "when": f"channels == out_channels == {BERT_WIDTH}"}
    (folder / "dense.cl").write_text(DENSE)
    for name, work in (("plain", 1), ("slowed", factor)):
        wasted = {"options": f"-DWASTED_STEPS={round((work - 1) * BERT_WIDTH / 8)}"}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(kernel | grid | wasted))
    return "bert-base"


def separate_runs(folder: Path, workload: str, options: argparse.Namespace) -> Pairs:
    def run(kernel: str, number: int) -> pd.DataFrame:
        file, output = folder / f"{kernel}.yaml", folder / f"{kernel}-{number}.csv"
        return nnbench.run(workload, backend=options.backend, kernel_file=file, output=output, force=True, environ={})

    before, threshold = run("plain", 0), options.threshold
    for pair in count(1):
        slowed, after = run("slowed", pair), run("plain", pair)
        yield nnbench.compare(before, after, threshold=threshold), nnbench.compare(before, slowed, threshold=threshold)
        before = after


def in_turns(folder: Path, workload: str, options: argparse.Namespace) -> Pairs:
    def ab(kernel: str, number: int) -> pd.DataFrame:
        command = [sys.executable, "-m", "nnbench", "ab", workload, "-b", options.backend]
        command += [f"--threshold={options.threshold}", f"--budget={options.budget}"]
        command += ["--before", "NNBENCH_KERNEL_FILE=plain.yaml", "--after", f"NNBENCH_KERNEL_FILE={kernel}.yaml"]
        command += ["-o", f"{kernel}-{number}", "--force", "--format", "csv"]
        return pd.read_csv(io.BytesIO(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout))

    return ((ab("plain", pair), ab("slowed", pair)) for pair in count(1))


def shapes_for(backend: str) -> list[list[int]]:
    row = nnbench.run("matmul", backend=backend, set=dict.fromkeys("mnk", 1), check_only=True, environ={}).iloc[0]
    print(f"{row['device']}, {row['driver']}")
    return GPU_SHAPES if row["device_kind"] == "gpu" else CPU_SHAPES


def describe(changes: pd.DataFrame) -> str:
    ratios = changes.query("scope == 'case' and implementation == 'naive'")["ratio"]
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in changes["verdict"].value_counts().items())
    return f"{ratios.min():.3f} to {ratios.max():.3f} ({verdicts})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="opencl", metavar="opencl[:DEVICE]")
    parser.add_argument("--factor", type=float, default=2.0, help="work of the slowed kernel over the plain one's")
    parser.add_argument("--threshold", type=float, default=THRESHOLD, metavar="PERCENT")
    parser.add_argument("--pairs", type=int, default=10)
    parser.add_argument("--ab", action="store_true", help="run the two sides in turns")
    parser.add_argument("--budget", type=float, default=100, metavar="SECONDS", help="of each `nnbench ab`")
    parser.add_argument("--bert", action="store_true", help="slow one layer of bert-base")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the results here")
    options = parser.parse_args()
    start, shapes = time.monotonic(), shapes_for(options.backend)
    alarms = caught = 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        workload = (
            write_bert(folder, options.factor) if options.bert else write_products(folder, shapes, options.factor)
        )
        pairs = (in_turns if options.ab else separate_runs)(folder, workload, options)
        for pair, (identical, slowed) in enumerate(islice(pairs, options.pairs), 1):
            rows = pd.concat([identical, slowed]).query("scope == 'case'")
            if options.bert:  # the kernel declines the other layers
                rows = rows.query("implementation != 'naive' or case == 'qkv_and_output'")
            if (rows[["before_status", "after_status"]] != "ok").any(axis=None):
                raise SystemExit("a row failed; look at the results with --keep")
            alarms += any(identical["verdict"].isin(REGRESSIONS))
            caught += any(slowed.query("implementation == 'naive'")["verdict"] == "slower")
            print(f"{pair}: identical {describe(identical)}; slowed {describe(slowed)}", flush=True)
    print(f"identical runs had a false regression in {alarms} of {options.pairs} pairs")
    print(f"{options.factor:g} times the work was caught in {caught} of {options.pairs}")
    print(f"{time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()

"""Counts how often the regression gate trips on identical runs, and on a kernel that was made slower.

Runs use the default config and alternate: plain, slowed, plain, ... Each plain run is compared with the next plain
one, and with the slowed one between them. With --ab, each pair is a test of its own by `nnbench ab`. The slowed
kernel computes some rows of a product twice.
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
# Each m is a multiple of 160, so that a tenth more is a whole number of work groups. A GPU needs many waves of them.
# On a CPU, a launch of a few milliseconds takes once or twice its time, by whether a second core joins in.
CPU_SHAPES = [[320, 272, 288], [480, 240, 224], [640, 208, 192], [800, 176, 176]]
GPU_SHAPES = [[1600, 1024, 512], [1280, 1536, 384]]


Pairs = Iterator[tuple[pd.DataFrame, pd.DataFrame]]
"""The comparisons of identical kernels, and of a plain one with a slowed one."""


def write_files(folder: Path, shapes: list[list[int]], factor: float) -> None:
    kernel = {"name": "naive", "backend": "opencl", "op": "matmul", "source": "gemm.cl", "entry": "gemm"}
    (folder / "gemm.cl").write_text(SOURCE)
    (folder / "gate.yaml").write_text(yaml.safe_dump({"cases": [{"op": "matmul", "sweep": {"m,n,k": shapes}}]}))
    for name, work in (("plain", 1), ("slowed", factor)):
        grid = {"global": ["n", f"m * {round(100 * work)} // 100"], "local": [16, 16]}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(kernel | grid))


def separate_runs(folder: Path, backend: str, threshold: float) -> Pairs:
    def run(kernel: str, number: int) -> pd.DataFrame:
        file, output = folder / f"{kernel}.yaml", folder / f"{kernel}-{number}.csv"
        return nnbench.run(
            folder / "gate.yaml", backend=backend, kernel_file=file, output=output, force=True, environ={}
        )

    before = run("plain", 0)
    for pair in count(1):
        slowed, after = run("slowed", pair), run("plain", pair)
        yield nnbench.compare(before, after, threshold=threshold), nnbench.compare(before, slowed, threshold=threshold)
        before = after


def in_turns(folder: Path, backend: str, threshold: float) -> Pairs:
    def ab(kernel: str, number: int) -> pd.DataFrame:
        command = [sys.executable, "-m", "nnbench", "ab", "gate.yaml", "-b", backend, f"--threshold={threshold}"]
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
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the results here")
    options = parser.parse_args()
    start, shapes = time.monotonic(), shapes_for(options.backend)
    alarms = caught = 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        write_files(folder, shapes, options.factor)
        pairs = (in_turns if options.ab else separate_runs)(folder, options.backend, options.threshold)
        for pair, (identical, slowed) in enumerate(islice(pairs, options.pairs), 1):
            statuses = pd.concat([identical, slowed]).query("scope == 'case'")[["before_status", "after_status"]]
            if (statuses != "ok").any(axis=None):
                raise SystemExit("a row failed; look at the results with --keep")
            alarms += any(identical["verdict"].isin(REGRESSIONS))
            caught += any(slowed.query("implementation == 'naive'")["verdict"] == "slower")
            print(f"{pair}: identical {describe(identical)}; slowed {describe(slowed)}", flush=True)
    print(f"identical runs tripped the gate in {alarms} of {options.pairs} pairs")
    print(f"{options.factor:g} times the work was caught in {caught} of {options.pairs}")
    print(f"{time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()

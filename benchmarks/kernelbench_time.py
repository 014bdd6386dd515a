"""Times the judging of one Triton candidate for each problem on a GPU, beside KernelBench's own evaluator.

Usage: python -m benchmarks kernelbench_time KERNELBENCH/src PROBLEM.py...

A candidate passes the reference's result through a Triton kernel. The evaluator has its scripts' five trials and 100
timed runs. Each side works in one program, and an untimed first problem pays for its imports and for the build.
"""

import importlib
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import Mock

import nnbench

CANDIDATE = """
import triton, triton.language as tl

@triton.jit(do_not_specialize=["size"])
def copy(x, y, size):
    at = tl.program_id(0).to(tl.int64) * 1024 + tl.arange(0, 1024)
    tl.store(y + at, tl.load(x + at, at < size), at < size)

class ModelNew(Model):
    def forward(self, *inputs):
        x = super().forward(*inputs).contiguous()
        y = torch.empty_like(x)
        copy[(triton.cdiv(x.numel(), 1024),)](x, y, x.numel())
        return y
"""
_FOR_PROMPTING = ("dotenv", "openai", "litellm")
"""The evaluator's package imports these, and only its generator of candidates uses them."""


def main(source: str, problems: list[Path]) -> None:
    sys.path.insert(0, source)
    sys.modules.update(dict.fromkeys(_FOR_PROMPTING, Mock()))
    evaluate, totals = importlib.import_module("kernelbench.eval").eval_kernel_against_ref, [0.0, 0.0]
    print("| problem | KernelBench, s | correct | nnbench, s | reference, candidate |\n|---|---|---|---|---|")
    for number, problem in enumerate([problems[0], *problems]):
        with tempfile.TemporaryDirectory() as folder:
            (candidate := Path(folder, "mine.py")).write_text((text := problem.read_text()) + CANDIDATE)
            options = {"num_correct_trials": 5, "num_perf_trials": 100, "measure_performance": True}
            start, theirs = time.perf_counter(), evaluate(text, text + CANDIDATE, backend="triton", **options)
            middle, rows = time.perf_counter(), nnbench.run(problem=problem, candidate=candidate, backend="torch:gpu")
            seconds = middle - start, time.perf_counter() - middle
        if number:
            totals = [total + each for total, each in zip(totals, seconds, strict=True)]
            statuses = ", ".join(rows["status"] + (": " + rows["message"]).where(rows["status"] != "ok", ""))
            print(
                f"| {problem.stem} | {seconds[0]:.1f} | {theirs.correctness} | {seconds[1]:.1f} | {statuses} |",
                flush=True,
            )
    print(f"| all | {totals[0]:.0f} | | {totals[1]:.0f} | {totals[1] / totals[0]:.2f} of KernelBench's time |")


if __name__ == "__main__":
    main(sys.argv[1], list(map(Path, sys.argv[2:]))) if sys.argv[2:] else sys.exit(__doc__)

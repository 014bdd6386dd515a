"""Times the way to a verdict in this checkout and in another commit, in turns, beside the targets for it.

Usage: python -m benchmarks verdict_time COMMIT cpu|gpu [PAIRS [WORD...]]

For example: python -m benchmarks verdict_time d760411 cpu 3 check
With words, only the lines whose names hold one of them are run. Every run starts with empty caches. The time of
a run that fails is shown as nan.
"""

import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks._checkouts import checkouts, python

TORCH = """
import nnbench, torch

def softmax(x):
    return torch.softmax(x, 1)
"""
NUMPY = """
import nnbench, numpy

def softmax(x):
    powers = numpy.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)
"""
TRITON = """
import nnbench, torch, triton, triton.language as tl

@triton.jit
def rows(x, y, CHANNELS: tl.constexpr):
    at = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)
    logits = tl.load(x + at)
    powers = tl.exp(logits - tl.max(logits))
    tl.store(y + at, powers / tl.sum(powers))

def softmax(x, y):
    rows[(x.shape[0],)](x, y, x.shape[1])
"""
SECOND_CHECK = """
import time
for _ in range(2):
    start = time.perf_counter()
    nnbench.check(softmax, "softmax", batch=4096, channels=4096)
print(time.perf_counter() - start)
"""
SMALL_CHECKS = """
for channels in range(10, 150, 7):
    nnbench.check(softmax, "softmax", channels=channels)
"""
RUN = """
nnbench.run("softmax", kernel=softmax, backend="torch", set={"batch": 4096, "channels": 4096})
"""
PRODUCT = "matmul -s m=4096 -s n=4096 -s k=4096 -s dtype=bfloat16 -b cuda -b torch"


class Line(NamedTuple):
    name: str
    target: float | None
    arguments: str
    """They are Python's, and `{folder}` stands for a temporary one, which holds the script."""
    script: str = ""
    """If it prints a number, that is its time."""


_SCRIPT, _RUN = "{folder}/script.py", "-m nnbench run -o {folder}/rows.csv "
LINES = {
    "gpu": [
        Line("`check` of a Triton softmax of 4096x4096, the second time", 0.04, _SCRIPT, TRITON + SECOND_CHECK),
        Line("`run` of that softmax", 0.15, _SCRIPT, TRITON + RUN),
        Line("`run matmul` of 4096³ in bfloat16, on `cuda` and `torch`", 0.4, _RUN + PRODUCT),
        Line("`run resnet50`, with no flags", 0.3, _RUN + "resnet50"),
    ],
    "cpu": [
        Line("a program that makes twenty small `check` calls", 0.2, _SCRIPT, NUMPY + SMALL_CHECKS),
        Line("`check` of PyTorch's softmax of 4096x4096, the second time", None, _SCRIPT, TORCH + SECOND_CHECK),
        Line("`run resnet50`, with no flags and every extra", 0.4, _RUN + "resnet50"),
        Line("the tests of `scripts/test`", 0.6, "-m pytest -q -n 2 --dist worksteal"),
    ],
}


def seconds(line: Line, checkout: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "script.py").write_text(line.script)
        taken, printed = python(checkout, [each.format(folder=folder) for each in line.arguments.split()], folder)
    return float(printed) if line.script and printed else taken


def main(commit: str, device: str, pairs: int, words: list[str]) -> None:
    print(f"| work | {commit} | now | ratio | target |\n|---|---|---|---|---|")
    with checkouts(commit) as sides:
        for line in (each for each in LINES[device] if not words or any(word in each.name for word in words)):
            turns = [[seconds(line, checkout) for checkout in sides.values()] for _ in range(pairs)]
            before, after = map(statistics.median, zip(*turns, strict=True))
            print(
                f"| {line.name} | {before:.3g} s | {after:.3g} s | {after / before:.2f} | {line.target or ''} |",
                flush=True,
            )


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[2] not in LINES:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else 1, sys.argv[4:])

"""Times `nnbench.check` of one small PyTorch function in a fresh interpreter, against importing PyTorch twice."""

import statistics
import subprocess
import sys
import time

IMPORT = "import torch"
CHECK = "import nnbench, torch; nnbench.check(lambda x: torch.softmax(x, 1), 'softmax', channels=1000)"
TURNS = 7


def seconds(code: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    turns = [(seconds(IMPORT) + seconds(IMPORT), seconds(CHECK)) for _ in range(TURNS)]
    twice, check = map(statistics.median, zip(*turns, strict=True))
    print(f"check: {check:.2f} s; importing PyTorch twice: {twice:.2f} s; ratio: {check / twice:.2f}")

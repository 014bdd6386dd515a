"""Times a whole run with cold caches, in this checkout and in another commit, and compares their results.

Usage: python scripts/time_run.py COMMIT PAIRS RUN-ARGUMENTS...

For example: python scripts/time_run.py 6cdf8fb 3 resnet50 -b numpy -b opencl
COMMIT may also be a folder that holds another checkout.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).resolve().parent.parent
CACHES = ("XDG_CACHE_HOME", "POCL_CACHE_DIR", "MESA_SHADER_CACHE_DIR", "CUDA_CACHE_PATH", "__GL_SHADER_DISK_CACHE_PATH")
COLUMNS = ["backend", "case", "median_us", "ci_low_us", "ci_high_us"]


def timed(checkout: Path, arguments: list[str]) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "nnbench", "run", *arguments, "-o", f"{folder}/rows.csv"]
        environ, start = os.environ | dict.fromkeys(CACHES, folder), time.perf_counter()
        subprocess.run(command, cwd=checkout, env=environ, capture_output=True, check=True)
        seconds, rows = time.perf_counter() - start, pd.read_csv(f"{folder}/rows.csv", usecols=COLUMNS)
    return rows.assign(seconds=seconds, width=(rows["ci_high_us"] - rows["ci_low_us"]) / rows["median_us"])


def main(commit: str, pairs: int, arguments: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if not os.path.isdir(commit):
            archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        sides = {"before": Path(commit if os.path.isdir(commit) else folder), "after": ROOT}
        rows = pd.concat(
            timed(checkout, arguments).assign(side=side, pair=pair)
            for pair in range(pairs)
            for side, checkout in sides.items()
        )
    seconds = rows.groupby(["pair", "side"])["seconds"].first().unstack()[list(sides)]
    print("Seconds:", seconds.assign(ratio=seconds["after"] / seconds["before"]).round(2), sep="\n")
    medians = rows.groupby(["backend", "case", "side"])["median_us"].median().unstack()
    ratios = (medians["after"] / medians["before"]).groupby("backend").quantile(pd.Series([0.1, 0.5, 0.9])).unstack()
    print("\nThe rows' times, after over before, by quantile:", ratios.round(3), sep="\n")
    widths = rows.groupby(["backend", "side"])["width"].median().unstack()[list(sides)]
    widths["ratio"] = widths["after"] / widths["before"]
    print("\nThe typical interval's width, over its median:", widths.round(3), sep="\n")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3:]) if sys.argv[3:] else sys.exit(__doc__)

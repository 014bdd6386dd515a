"""Times a whole run, with cold caches or warm, in this checkout and in another commit, and compares their results.

Usage: python -m benchmarks whole_run [--warm] COMMIT PAIRS RUN-ARGUMENTS...

For example: python -m benchmarks whole_run main 3 resnet50 -b numpy -b opencl
COMMIT may also be a folder that holds another checkout. With --warm, each side keeps its caches, which an
untimed run fills.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks._checkouts import checkouts, python

COLUMNS = ["backend", "case", "median_us", "ci_low_us", "ci_high_us"]


def timed(checkout: Path, arguments: list[str], cache: Path | None) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = python(checkout, ["-m", "nnbench", "run", *arguments, "-o", f"{folder}/rows.csv"], cache or folder)
        rows = pd.read_csv(f"{folder}/rows.csv", usecols=COLUMNS)
    return rows.assign(seconds=seconds, width=(rows["ci_high_us"] - rows["ci_low_us"]) / rows["median_us"])


def main(commit: str, pairs: int, arguments: list[str], warm: bool) -> None:
    with checkouts(commit) as sides, tempfile.TemporaryDirectory() as kept:
        caches = {side: Path(kept, side) for side in sides if warm}
        for side, cache in caches.items():
            cache.mkdir()
            timed(sides[side], arguments, cache)
        rows = pd.concat(
            timed(checkout, arguments, caches.get(side)).assign(side=side, pair=pair)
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
    warm = sys.argv[1:2] == ["--warm"]
    words = sys.argv[1 + warm :]
    main(words[0], int(words[1]), words[2:], warm) if words[2:] else sys.exit(__doc__)

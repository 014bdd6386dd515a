"""Times `compare` on files of 100,000 rows, and the opening of a report of 10,000 rows in headless Chromium.

The files are the H100 example, repeated with other batch sizes and with noise. It needs playwright.
"""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import nnbench
from nnbench.results.columns import AFTER_PARAMETERS
from nnbench.results.csv_file import write_results
from nnbench.support.columns import REAL

EXAMPLE = Path(__file__).parent.parent / "results" / "example-h100-resnet50.csv"


def enlarged(path: Path, size: int, seed: int) -> Path:
    example, random = nnbench.read_results(EXAMPLE), np.random.default_rng(seed)
    batch, row = np.divmod(np.arange(size), len(example))
    rows = example.iloc[row].reset_index(drop=True)
    rows["batch"] = batch + 1
    rows["case_id"] = [f"{text[:9]}{number:04x}" for text, number in zip(rows["case_id"], batch, strict=True)]
    scale = (batch + 1) * random.lognormal(0, 0.01, size)
    for key in (key for key, kind in AFTER_PARAMETERS.items() if kind == REAL and key in rows):
        rows[key] = (rows[key] * (scale if key.endswith("_us") else scale / (batch + 1))).round(4)
    rounds = rows["median_us"].to_numpy()[:, None] * random.lognormal(0, 0.01, (size, 3))
    rows["round_medians_us"] = [" ".join(f"{each:.6g}" for each in times) for times in rounds]
    write_results(rows, path)
    return path


def timed(title: str, *arguments: object) -> None:
    start, used = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, "-m", "nnbench", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
    print(f"{title}: {time.monotonic() - start:.1f} s ({used:.1f} s of CPU)")


def main(folder: Path) -> None:
    before, after = (enlarged(folder / f"{seed}.csv", 100_000, seed) for seed in (0, 1))
    timed("compare, one file of 100,000 rows", "compare", before)
    timed("compare, two such files", "compare", before, after)
    timed("report of 10,000 rows, written", "report", enlarged(folder / "report.csv", 10_000, 2))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.monotonic()
        page.goto((folder / "report.html").as_uri())
        print(f"opened, with its answer and table: {time.monotonic() - start:.1f} s")
        page.wait_for_selector("body[aria-busy=false]")
        print(f"and with every chart drawn: {time.monotonic() - start:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

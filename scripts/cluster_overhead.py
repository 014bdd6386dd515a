"""What a cluster adds to each case, and the client's peak memory: the same tiny cases, here and through Dask.

    python scripts/cluster_overhead.py [--cases 10000] [--workers 1] [more flags of nnbench run]

The scheduler and the workers are started on loopback. With no more flags, cases are checked and not timed.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@contextmanager
def _dask(ready: str, log: Path, *arguments: str, **variables: str) -> Iterator[None]:
    command = [sys.executable, "-m", "dask", *arguments, *_LOOPBACK]
    with log.open("w") as file, subprocess.Popen(command, stderr=file, env=os.environ | variables) as process:
        try:
            while ready not in log.read_text():
                if process.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.1)
            yield
        finally:
            process.terminate()


def _run(output: Path, cases: int, *arguments: str) -> tuple[float, float]:
    """Seconds, and the peak resident megabytes."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "nnbench", "run", "-b", "numpy", "-o", str(output), *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        usage = os.wait4(process.pid, 0)[2]
    seconds = time.perf_counter() - start
    with output.open(newline="") as file:
        if (rows := [row["status"] for row in csv.DictReader(file)]) != ["ok"] * cases:
            sys.exit(f"{output.name} has {rows.count('ok')} good rows of {len(rows)}, for {cases} cases")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--workers", type=int, default=1, help="Each is a host, and they split the cases.")
    given, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        sizes = [[1 + n % 25, 1 + n // 25 % 20, 1 + n // 500] for n in range(given.cases)]
        (folder / "tiny.yaml").write_text(json.dumps({"cases": [{"op": "matmul", "sweep": {"m,n,k": sizes}}]}))
        run = (str(folder / "tiny.yaml"), *(flags or ["--check-only"]))
        local, _ = _run(folder / "local.csv", given.cases, *run)

        file = folder / "scheduler.json"
        scheduler = ("scheduler", "--port", "0", "--scheduler-file", str(file))
        stack.enter_context(_dask("Scheduler at", folder / "scheduler.log", *scheduler))
        while not file.exists() or not file.read_text():
            time.sleep(0.1)
        address = json.loads(file.read_text())["address"]
        for host in (f"host{n}" for n in range(given.workers)):
            stack.enter_context(_dask("Registered to", folder / host, "worker", address, DASK_NNBENCH__HOST=host))
        cluster, megabytes = _run(folder / "cluster.csv", given.cases, *run, "--cluster", address, "--split")
    print(f"{given.cases:,} cases: {local:.1f} s here, {cluster:.1f} s on the cluster")
    print(f"added: {(cluster - local) / given.cases * 1e3:.1f} ms a case; the client's peak: {megabytes:.0f} MB")


if __name__ == "__main__":
    main()

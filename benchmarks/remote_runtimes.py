"""Sets the times of the runtimes through an agent on this machine beside those of their local backends.

Usage: python -m benchmarks remote_runtimes TURNS [WORKLOAD...]

The two sides take turns, with one round each time. A ratio is the median of the agent's times over that of the local
backend's. Each runs on one thread, since with two IREE's times differ by half from one process to the next.
"""

import statistics
import sys
from importlib.util import find_spec
from typing import Any

import pandas as pd

import nnbench

PACKAGES = {"onnxruntime": "onnxruntime", "litert": "ai_edge_litert", "iree": "iree._runtime_libs"}


def main(turns: int, workloads: list[str]) -> None:
    print("| backend | rows | geometric mean | least | most |\n|---|---|---|---|---|")
    for name, package in PACKAGES.items():
        found = find_spec(package)
        assert found
        assert found.submodule_search_locations
        sides: dict[str, dict[str, Any]] = {
            "local": {},
            "agent": {"remote": "local://", "device_library": list(found.submodule_search_locations)},
        }
        rows = pd.concat(
            nnbench.run(workloads, backend=name, rounds=1, threads=1, cache="warm", **options).assign(side=side)
            for _ in range(turns)
            for side, options in sides.items()
        )
        times = rows.pivot_table("median_us", ["workload", "case", "case_id"], "side", "median").dropna()
        ratios = times["agent"] / times["local"]
        print(times.assign(ratio=ratios).droplevel("case_id").to_string(), file=sys.stderr)
        figures = " | ".join(f"{x:.2f}" for x in (statistics.geometric_mean(ratios), ratios.min(), ratios.max()))
        print(f"| {name} | {len(ratios)} | {figures} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2 or not sys.argv[1].isdecimal():
        sys.exit(__doc__)
    main(int(sys.argv[1]), sys.argv[2:] or ["quickstart"])

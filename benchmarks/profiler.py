"""Sets the PyTorch CUDA rows of a results file beside the kernel time that PyTorch's profiler reports.

Usage: python -m benchmarks profiler RESULTS.csv

The run must have had `--cache warm`, as the profiled calls do.
"""

import sys

import pandas as pd
import torch
from torch.profiler import ProfilerActivity, profile

import nnbench
from nnbench.backends.libraries.torch.device import Torch
from nnbench.checking.inputs import make_inputs
from nnbench.problems.case import Case
from nnbench.problems.ops import OPS

RUNS = 50
SHORTEST_US = 20


def kernel_time(device: Torch, case: Case) -> tuple[float, float]:
    """Microseconds a run: while any kernel is running, and summed over kernels, which may overlap."""
    program = device.build(case.op, None)
    program.upload(make_inputs(case, "real", 0))
    program.run(RUNS)
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        program.run(RUNS)
    program.close()
    events = [each for each in profiler.events() or [] if each.device_type == torch.profiler.DeviceType.CUDA]
    spans = sorted((each.time_range.start, each.time_range.end) for each in events if "spin_kernel" not in each.name)
    busy = reached = 0.0
    for start, end in spans:
        busy += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return busy / RUNS, sum(end - start for start, end in spans) / RUNS


def main(path: str) -> None:
    rows = nnbench.read_results(path).query("backend == 'torch' and device_kind == 'gpu' and status == 'ok'")
    device, lines = Torch(Torch.devices()[rows["device_index"].iloc[0]]), []
    for row in rows.query(f"median_us >= {SHORTEST_US}").to_dict("records"):
        kind = OPS[row["op"]]
        op = kind.model_validate({key: row[key] for key in kind.model_fields if pd.notna(row.get(key))})
        lines.append((row["case"], row["batch"], row["median_us"], *kernel_time(device, Case("", "", op))))
    table = pd.DataFrame(lines, columns=["case", "batch", "median_us", "busy_us", "summed_us"])
    table["ratio"] = table["median_us"] / table["busy_us"]
    print(table.to_string(index=False, float_format="%.3f"))
    print(f"{len(table)} rows; nnbench over the profiler: {table['ratio'].min():.3f} to {table['ratio'].max():.3f}")


if __name__ == "__main__":
    main(sys.argv[1]) if sys.argv[1:] else sys.exit(__doc__)

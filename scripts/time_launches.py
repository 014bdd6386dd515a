"""Prints the time of a launch that does next to no work, for each of several openings of a GPU.

Usage: python scripts/time_launches.py BACKEND...
"""

import statistics
import sys

from nnbench.backends import registry
from nnbench.ops import Elementwise
from nnbench.ops.case import Case
from nnbench.ops.data import make_inputs

OPENINGS, BATCH, SAMPLES = 8, 256, 9
RELU = Case("", "", Elementwise.model_validate({"fn": "relu", "channels": 512, "height": 7, "width": 7}))


def main(name: str) -> None:
    backend = registry.load(name, "")
    device = max(backend.devices(), key=lambda each: each.kind == "gpu")
    programs, times = [backend(device).build(RELU.op, None) for _ in range(OPENINGS)], []
    for program in programs:
        program.upload(make_inputs(RELU, "real", 0))
        spans = [program.run(BATCH) for _ in range(SAMPLES)]
        times.append(statistics.median(span.device or span.wall for span in spans) / BATCH * 1e6)
    print(f"{name} on {device.name}, µs:", *(f"{each:.2f}" for each in times))


if __name__ == "__main__":
    for backend_name in sys.argv[1:] or sys.exit(__doc__):
        main(backend_name)

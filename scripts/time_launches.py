"""Prints the time of a launch that does next to no work, for each of several openings of a GPU.

Usage: python scripts/time_launches.py BACKEND...
"""

import statistics
import sys

from nnbench.backends import registry
from nnbench.backends.base import Program
from nnbench.checking.inputs import make_inputs
from nnbench.measure.cuda_contexts import switch_context
from nnbench.problems.case import Case
from nnbench.problems.ops import Elementwise

OPENINGS, BATCH, SAMPLES = 8, 256, 9
RELU = Case("", "", Elementwise.model_validate({"fn": "relu", "channels": 512, "height": 7, "width": 7}))


def main(name: str) -> None:
    backend = registry.load(name, "")
    device = max(backend.devices(), key=lambda each: each.kind == "gpu")
    programs = [backend(device).build(RELU.op, None) for _ in range(OPENINGS)]
    for program in programs:
        program.upload(make_inputs(RELU, "real", 0))
    print(f"{name} on {device.name}, µs:", *map(microseconds, programs))
    if name == "torch" and "CUDA" in device.driver:
        import torch

        x, w = (torch.randn(shape, device="cuda") for shape in ((1, 128, 28, 28), (128, 128, 3, 3)))
        torch.nn.functional.conv2d(x, w, padding=1)
        print("after cuDNN has tried its algorithms:", microseconds(programs[-1]))
        switch_context()
        print("after a switch of context:", microseconds(programs[-1]))


def microseconds(program: Program) -> str:
    spans = [program.run(BATCH) for _ in range(SAMPLES)]
    return f"{statistics.median(span.device or span.wall for span in spans) / BATCH * 1e6:.2f}"


if __name__ == "__main__":
    for backend_name in sys.argv[1:] or sys.exit(__doc__):
        main(backend_name)

"""Checks a workload on one device with its limits changed, so that a CPU driver runs the GPU kernels.

Usage: drive.py BACKEND DEVICE_NAME WORKLOAD LIMITS_AS_JSON. Prints each fault, then how many cases ran.
A case that is named after a variant runs that, with random settings but for those that follow, as in "gemv tile=4".
"""

import json
import random
import sys
from dataclasses import replace

from cuda_on_host import CudaOnHost
from shapes import random_settings, wanted_by

from nnbench.backends import registry
from nnbench.backends.base import GUARD_BYTES
from nnbench.checking.elements import check
from nnbench.checking.expected import Expected
from nnbench.checking.inputs import make_inputs, passes
from nnbench.checking.steps import first_step
from nnbench.runner.job import prepare


def end_buffers_at_their_guard_bands(device):
    """Oclgrind can then see a read that strays into one."""
    allocate = device.allocate

    def exact(nbytes):
        buffer = allocate(nbytes)
        return buffer._replace(inner=buffer.whole.get_sub_region(GUARD_BYTES, max(16, nbytes - 2 * GUARD_BYTES)))

    device.allocate = exact


def main(name, wanted, workload, limits):
    backend = CudaOnHost if name == "cuda-on-host" else registry.load(name)
    backend.limit_threads(2)
    device = backend(next(each for each in backend.devices() if wanted in each.name))
    device.limits = replace(device.limits, **json.loads(limits))
    if wanted == "Oclgrind":
        end_buffers_at_their_guard_bands(device)
    cases = prepare([workload], (), {}, {}).cases
    for case in cases:
        wanted = wanted_by(case.name)
        wanted = wanted and random_settings(case.op, device.limits, random.Random(case.id), wanted)
        program = device.build(case.op, None, wanted)
        for which in passes(case):
            program.upload(make_inputs(case, which, 0))
            program.poison(first_step(which).fill)
            program.run_plainly() if which == "integer" else program.run(2)
            verdict = check(program.download(), Expected(case, which, 0), program.amplification)
            if fault := program.guard_violation() or verdict.message:
                print(case.op.identity(), case.op.name, program.variant, program.settings, fault)
        program.close()
    print(len(cases), "cases")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Makes a real run on one device whose limits are changed, so that a CPU driver runs the GPU kernels.

Usage: drive.py BACKEND DEVICE_NAME WORKLOAD LIMITS_AS_JSON. It prints each fault, and then how many cases ran.
Whatever a driver prints comes out on the stream that the driver chose.
A case that is named after a variant runs that, with random settings but for those that follow, as in "gemv tile=4".
"""

import json
import os
import random
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from shapes import random_settings, wanted_by

import nnbench
from nnbench.backends import registry
from nnbench.backends.base import GUARD_BYTES
from nnbench.checking.steps import first_step
from nnbench.runner.workers import service

IN_WORKERS = "import drive\ndrive.service.Service = drive.DrivenService\n"
registry.BACKENDS["cuda-on-host"] = replace(registry.BACKENDS["cuda"], location="cuda_on_host:CudaOnHost")


class DrivenService(service.Service):
    """It finds the limits in the folder `DRIVE_FOLDER`, and leaves its logs there."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.folder = Path(os.environ["DRIVE_FOLDER"])
        for number, name in enumerate(("stdout", "stderr"), 1):
            os.dup2(os.open(self.folder / name, os.O_WRONLY | os.O_APPEND), number)

    def open(self, device, config):
        super().open(device, config)
        self._device.limits = replace(self._device.limits, **json.loads((self.folder / "limits").read_text()))
        if "Oclgrind" in device.name:
            end_buffers_at_their_guard_bands(self._device)

    def precompile(self, orders, seed):
        """Some of these drivers have no cache, and would compile everything twice."""
        return [(0.0, 0.0)] * len(orders)

    def build(self, case, kernel, wanted):
        if wanted := wanted_by(case.name):
            wanted = random_settings(case.op, self._device.limits, random.Random(case.id), wanted)
        with (self.folder / "built").open("a") as log:
            print(case.id, case.name, file=log)
        return super().build(case, kernel, wanted)

    def check(self, step, *more):
        """The first run on real values is a batch of two, which takes the path of a timed sample."""
        if step != first_step("real"):
            return super().check(step, *more)
        program = self._program
        program.run_plainly = lambda: program.run(2).wall
        output = super().check(step, *more)
        del program.run_plainly
        return output


def end_buffers_at_their_guard_bands(device):
    """Oclgrind can then see a read that strays into one."""
    allocate = device.allocate

    def exact(nbytes):
        buffer = allocate(nbytes)
        return buffer._replace(inner=buffer.whole.get_sub_region(GUARD_BYTES, max(16, nbytes - 2 * GUARD_BYTES)))

    device.allocate = exact


def main(folder, backend, device, workload, limits):
    files = {"sitecustomize.py": IN_WORKERS, "limits": limits, "stdout": "", "stderr": "", "built": ""}
    for name, text in files.items():
        (folder / name).write_text(text)
    os.environ.update(DRIVE_FOLDER=str(folder), PYTHONPATH=os.pathsep.join([str(folder), *sys.path]))
    try:
        rows = nnbench.run(
            workload, backend=f"{backend}:{device}", check_only=True, strict=True, threads=2, timeout=900
        )
    finally:
        sys.stdout.write((folder / "stdout").read_text())
        sys.stderr.write((folder / "stderr").read_text())
    for _, row in rows[rows["status"] != "ok"].iterrows():
        print(row["case":"host"].dropna().to_dict(), *row[["variant", "settings", "status", "message"]])
    # A worker that started without `DrivenService` would have checked other kernels, so its cases do not count.
    print(len(set((folder / "built").read_text().splitlines())), "cases")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), *sys.argv[1:])

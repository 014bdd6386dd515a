"""The processes that a run starts, and what they do besides running a row."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from running import CASES
from support import cli

import nnbench
from nnbench.tensors.bitwise import digest


def test_a_worker_collects_garbage_once_it_has_loaded(workload):
    Path("mine.py").write_text("import gc\n\ndef product(a, b):\n    return a @ b * gc.isenabled()\n")
    file = workload("{backend: numpy, op: matmul, source: mine.py, entry: product}", "k.yaml")
    frame = nnbench.run(workload(CASES[:1]), backend="numpy", kernel_file=file, check_only=True)
    assert frame["status"].tolist() == ["ok", "ok"]


@pytest.mark.slow
def test_the_first_worker_starts_before_pandas_is_imported():
    script = """
        import sys
        from nnbench.cli import main

        def stop_at_a_worker(event, arguments):
            if event == "subprocess.Popen" and arguments[0] == sys.executable:
                sys.exit(f"pandas is imported: {'pandas' in sys.modules}")

        sys.addaudithook(stop_at_a_worker)
        main(["run", "matmul", "-b", "numpy"])
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)
    assert done.stderr == "pandas is imported: False\n"


@pytest.mark.parametrize("size", [1, 2**18, 2**18 + 1, 3 * 2**18])
def test_a_digest_tells_every_bit_and_the_type(size):
    values = np.zeros(size, np.float32)
    digests = {digest({"y": values}), digest({"y": values.view(np.int32)})}
    for at in (places := {0, size // 2, size - 1}):
        changed = values.copy()
        changed[at] = -0.0
        digests.add(digest({"y": changed}))
    assert len(digests) == 2 + len(places)
    assert digest({"y": values.copy()}) in digests


PLUGIN = """
import os
from nnbench.backends.libraries.numpy.program import NumpyBackend
from nnbench.support.device import Device

class Half(NumpyBackend):
    name = "half"

    @classmethod
    def devices(cls):
        return [Device("half", index, name, "cpu", "1") for index, name in enumerate(["broken", "sound"])]

    def __init__(self, device):
        if device.name == "broken":
            os.abort()
        super().__init__(device)
"""


@pytest.mark.slow
def test_a_device_that_crashes_the_survey_is_named_and_spoils_no_other(without_extras):
    Path("bare/half.py").write_text(PLUGIN)
    Path("bare/half-1.dist-info").mkdir()
    Path("bare/half-1.dist-info/METADATA").write_text("Name: half\nVersion: 1\n")
    Path("bare/half-1.dist-info/entry_points.txt").write_text("[nnbench.backends]\nhalf = half:Half\n")
    found = {(each["backend"], each["device_index"]): each for each in json.loads(cli("devices", "--json").stdout)}
    assert "SIGABRT" in found["half", 0]["message"]
    assert found["half", 1]["available"]
    assert found["numpy", 0]["available"]
    assert "pip install torch" in found["torch", None]["message"]

"""The README's job on Windows' CPython under wine, and on an Arm CPython under qemu."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import platforms
import psutil
import pytest
import yaml
from running import rounds
from support import INSTANT, failures

import nnbench

pytestmark = pytest.mark.full

KERNELS = """
import ctypes, time

def crashes(x):
    ctypes.CDLL({runtime!r}).abort()

def hangs(x):
    time.sleep(600)
"""
JOB = [
    "-m",
    "nnbench",
    "run",
    "resnet50",
    "-k",
    "conv1",
    "-k",
    "pool1",
    "-k",
    "fc*",
    "-s",
    "height=16",
    "-s",
    "width=16",
]
JOB += ["-b", "numpy", "-b", "onnxruntime", "-c", "c.yaml", "-o", "r.csv"]


@pytest.mark.parametrize(
    ("name", "runtime", "system"), [("windows", "ucrtbase", "Windows"), ("arm", "libc.so.6", "aarch64")]
)
def test_a_run_survives_a_crash_and_a_timeout_and_is_resumed_after_a_kill(name, runtime, system, tmp_path):
    python, variables = getattr(platforms, f"{name}_python")(tmp_path)
    environment = {key: value for key, value in (os.environ | variables).items() if key != "PYTHONDONTWRITEBYTECODE"}
    Path("own.py").write_text(KERNELS.format(runtime=runtime))
    for each in ("crashes", "hangs"):
        Path(f"{each}.yaml").write_text(
            yaml.safe_dump({"backend": "numpy", "op": "pool", "source": "own.py", "entry": each})
        )
    Path("c.yaml").write_text(INSTANT.replace("rounds: 2", "rounds: 1") + "kernel_file: [crashes.yaml, hangs.yaml]")

    def start(*more):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return psutil.Popen([*python, *JOB, "--timeout", "10", *more], env=environment, text=True, **pipes)

    first = start()
    while not rounds():
        assert first.poll() is None, first.stdout.read()
        time.sleep(0.01)
    for each in (first, *first.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            each.kill()
    first.communicate()
    kept = rounds()

    said = (second := start("--resume")).communicate(timeout=900)[0]
    assert (second.returncode, "Traceback" in said, "Fastest correct" in said) == (1, False, True), said
    assert 0 < len(kept) < len(rounds())
    assert rounds()[: len(kept)] == kept
    assert system in Path("r.jsonl").read_text().partition("\n")[0]
    frame = nnbench.read_results("r.csv")
    own, built_in = frame.query("implementation != 'builtin'"), frame.query("implementation == 'builtin'")
    assert dict(zip(own["implementation"], own["status"], strict=True)) == {"crashes": "crashed", "hangs": "timeout"}
    assert (len(built_in), failures(built_in)) == (6, [])
    assert (built_in["median_us"] > 0).all()

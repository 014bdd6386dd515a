"""A large case is checked in blocks."""

import subprocess
import sys

import pytest
from support import COMMAND, cases_of

LARGEST_PROCESS = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""
CONSTANT = 2**30
"""Python with its libraries, one block, and the expected results that are kept between rounds."""


@pytest.mark.full
@pytest.mark.parametrize(
    ("op", "sizes"),
    [
        ("elementwise", "fn=relu channels=20000000 height=1 width=1"),
        ("conv", "batch=512 channels=8 out_channels=8 height=56 width=56 kernel=3"),
        ("attention", "heads=1 queries=12000 head_size=4 causal=true"),
    ],
)
def test_a_process_needs_four_times_the_tensors_and_a_constant(op, sizes, pocl):
    (case,) = cases_of(op, sets=sizes.split())
    command = [*COMMAND, "run", op, *(f"--set={each}" for each in sizes.split()), "-b", pocl, "--check-only"]
    done = subprocess.run([sys.executable, "-c", LARGEST_PROCESS, *command], capture_output=True, text=True, check=True)
    assert "1 ok" in done.stdout
    assert int(done.stdout.split()[-1]) < 4 * sum(each.nbytes for each in case.op.all_tensors()) + CONSTANT

"""Digests say whether stored tunings and results are of the kernels at hand."""

from dataclasses import replace
from pathlib import Path

import pytest

from nnbench.kernels.language import OPENCL_C
from nnbench.kernels.user import planner as user
from nnbench.kernels.user.file import read_kernel_file
from nnbench.problems.ops import Elementwise
from nnbench.results import migrations

KERNEL_FILE = """
name: twice
backend: opencl
op: elementwise
source: twice.cl
entry: twice
global: [y_size]
local: [GROUP]
dtypes: [float32, float16]
tune: {GROUP: [4, 8], options: ["", -cl-mad-enable]}
constraints: [GROUP <= 8]
scratch: {spare: y_size}
prepare: [{entry: clear, buffers: [spare]}]
"""


@pytest.fixture
def users_kernel():
    Path("twice.cl").write_text("__kernel void twice() {}\n")
    Path("twice.yaml").write_text(KERNEL_FILE)
    return read_kernel_file(Path("twice.yaml"), {"opencl": OPENCL_C})


def test_a_users_kernel_is_known_by_its_digest_of_format_1(users_kernel):
    """Their stored tunings are found by it."""
    assert migrations.earlier_source(users_kernel) == "8a2fd5769f0e"


def test_a_users_kernel_and_its_plan_keep_their_digests(users_kernel):
    """They are the `source` of stored tunings and the `kernel_hash` of stored results."""
    assert users_kernel.digest() == "cd660710275e"
    assert user.plan(users_kernel, Elementwise(channels=16, fn="relu")).digest() == "f8781ced662b"


@pytest.mark.parametrize(
    ("source", "same"),
    [
        ("// Doubles x.\n  __kernel void twice() {} /* Nothing yet. */\n\n", True),
        ("__kernel void twice() { ; }\n", False),
        ('__kernel void twice() {}\n#include "// not a comment"', False),
    ],
)
def test_only_code_changes_a_plans_digest(users_kernel, source, same):
    plan = user.plan(users_kernel, Elementwise(channels=16, fn="relu"))
    before, (launch,) = plan.digest(), plan.launches
    plan.launches = [replace(launch, source=launch.source.replace("__kernel void twice() {}\n", source))]
    assert (plan.digest() == before) == same

"""Digests say whether stored tunings and results are of the kernels at hand."""

import shutil
from pathlib import Path

import pytest

from nnbench.kernels import planning
from nnbench.kernels.language import OPENCL_C
from nnbench.kernels.user import planner as user
from nnbench.kernels.user.file import read_kernel_file
from nnbench.problems.ops import Elementwise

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
def copy(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(planning.__file__).parent, tmp_path / "kernels", ignore=ignore)


@pytest.fixture
def users_kernel():
    Path("twice.cl").write_text("__kernel void twice() {}\n")
    Path("twice.yaml").write_text(KERNEL_FILE)
    return read_kernel_file(Path("twice.yaml"), {"opencl": OPENCL_C})


def test_the_builtin_digest_is_of_the_whole_folder_wherever_it_lies(copy):
    assert planning.folder_digest(copy) == planning.source_digest(None)


def test_a_change_to_any_template_or_planner_changes_the_digest(copy):
    files = [file for file in copy.rglob("*") if file.is_file()]
    assert {file.suffix for file in files} >= {".j2", ".py"}
    before = planning.folder_digest(copy)
    for file in files:
        content = file.read_bytes()
        file.write_bytes(content + b"\n")
        assert planning.folder_digest(copy) != before, file
        file.write_bytes(content)


def test_pythons_caches_do_not_change_the_digest(copy):
    (copy / "gemm/__pycache__").mkdir()
    (copy / "gemm/__pycache__/tiled.pyc").write_bytes(b"compiled")
    assert planning.folder_digest(copy) == planning.source_digest(None)


def test_a_users_kernel_has_the_digest_that_was_released(users_kernel):
    """Their stored tunings are found by it."""
    assert planning.source_digest(users_kernel) == "8a2fd5769f0e"


def test_a_users_plan_has_the_digest_that_was_released(users_kernel):
    """It is the `kernel_hash` of their stored results."""
    assert user.plan(users_kernel, Elementwise(channels=16, fn="relu")).digest() == "1922c3d724ab"

"""Which backends run when none is named."""

from pathlib import Path

import pytest
from support import cli

import nnbench
from nnbench.backends.registry import BACKENDS
from nnbench.runner import job

PRODUCT = {"op": "matmul", "m": 4, "n": 4, "k": 4}
POOLS = [
    {"name": f"pool{size}", "op": "pool", "channels": 1, "height": size, "width": 20, "kernel": 2}
    for size in range(20, 30)
]


@pytest.fixture
def having(monkeypatch, require, findings):
    """The machine has only these backends. It returns those that a check of the cases then runs."""
    if (findings["device_kind"] == "gpu").any():
        pytest.skip("it needs a machine whose only GPU drivers are software ones")

    def run(backends, cases, **options):
        monkeypatch.setattr(job, "reachable", lambda _: {require(name): BACKENDS[name] for name in backends.split()})
        return " ".join(nnbench.run(cases, check_only=True, **options)["backend"].unique())

    return run


def test_a_software_gpu_driver_is_left_out_where_there_is_something_else_to_compare(having, caplog):
    assert having("numpy opencl vulkan gles", "pool") == "numpy opencl"
    assert caplog.messages == ["Left out: vulkan, gles (on a software GPU driver). Give -b all to run every backend."]
    assert having("numpy vulkan gles", "pool") == "numpy vulkan gles"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"backend": "all"}, "numpy opencl vulkan"),
        ({"backend": ["vulkan", "All"]}, "vulkan numpy opencl"),
        ({"backend": ["numpy", "opencl", "vulkan"]}, "numpy opencl vulkan"),
        ({"variant": "all"}, "numpy opencl vulkan"),
    ],
)
def test_it_runs_when_it_is_asked_for(options, expected, having, workload):
    assert having("numpy opencl vulkan", workload([PRODUCT]), **options) == expected


def test_it_runs_a_kernel_that_is_written_for_it(having, workload):
    assert cli("new", "matmul", "-l", "glsl").returncode == 0
    (kernel,) = Path().glob("*.yaml")
    assert having("numpy opencl vulkan gles", workload([PRODUCT]), kernel_file=kernel) == "numpy opencl vulkan"


def test_a_library_is_left_out_if_it_has_few_of_the_cases_and_little_of_their_arithmetic(having, workload, caplog):
    assert having("numpy clblast", workload([PRODUCT, *POOLS])) == "numpy"
    assert "Left out: clblast (able to run almost none of this workload)" in caplog.text
    assert having("numpy clblast", workload([PRODUCT | {"dtype": "float16"}])) == "numpy"
    assert having("numpy clblast", workload(POOLS), backend="all") == "numpy clblast"
    assert having("clblast", workload(POOLS)) == "clblast"


@pytest.mark.slow
@pytest.mark.parametrize("cases", [[PRODUCT, POOLS[0]], [PRODUCT | {"k": 512}, *POOLS]], ids=["cases", "arithmetic"])
def test_a_library_with_enough_of_either_stays(cases, having, workload):
    assert having("numpy clblast", workload(cases)) == "numpy clblast"


def test_a_library_that_is_left_out_is_nothing_to_compare_with(having, workload):
    assert having("numpy vulkan clblast", workload(POOLS[:1])) == "numpy vulkan"


def test_all_takes_no_device():
    with pytest.raises(nnbench.InputError, match="-b all takes no device; name a backend, as in -b opencl:gpu"):
        nnbench.run("pool", backend="all:gpu")

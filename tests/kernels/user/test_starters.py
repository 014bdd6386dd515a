"""`nnbench new`: every kernel that it writes is right on every case that it claims."""

from pathlib import Path

import pytest
from own_kernels import written
from support import cases_of, cli, failures

import nnbench
from nnbench.kernels.user import starters

ODD = {
    "matmul": {"batch": 2, "m": 33, "n": 7, "k": 45},
    "conv": {"batch": 2, "channels": 2, "height": 7, "width": 6, "out_channels": 3, "kernel": "3x2"}
    | {"stride": "2x1", "pad": "1x2x0x1", "dilation": "1x2"},
    "softmax": {"batch": 3, "channels": 1100, "logit_scale": -0.7},
    "elementwise": {"channels": 13, "height": 9, "width": 11},
}


def run_all(language, workload, backend):
    cases = workload([{"op": op} | sizes for op, sizes in ODD.items()])
    frame = nnbench.run(cases, backend=backend, kernel_file=written(language), check_only=True, strict=True)
    assert failures(frame) == []
    assert set(frame["implementation"]) == {"builtin", *(f"my_{op}" for op in starters.OPS)}


@pytest.mark.slow
@pytest.mark.parametrize(
    "language", ["opencl", "glsl", "wgsl", "torch", pytest.param("triton", marks=pytest.mark.full)]
)
def test_each_starter_is_right_and_not_fragile(language, require, workload, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    backend = require(starters.LANGUAGES[language].backend)
    run_all(language, workload, "torch:cpu" if language == "triton" else backend)


@pytest.mark.gpu
@pytest.mark.parametrize("language", ["cuda", "wgsl", "triton", "torch"])
def test_each_starter_on_a_gpu(language, workload):
    run_all(language, workload, starters.LANGUAGES[language].backend + ":gpu")


@pytest.mark.parametrize("language", starters.LANGUAGES)
def test_each_starter_takes_its_ops_usual_case(language):
    from nnbench.kernels.user import planner
    from nnbench.runner.job import prepare

    job = prepare(starters.OPS, (), {"kernel_file": written(language)}, {})
    for kernel, case in zip(job.kernels, cases_of(*starters.OPS), strict=True):
        assert planner.plan(kernel, case.op).launches


def test_the_command_that_it_prints_runs_and_no_file_is_lost(pocl):
    done = cli("new", "Softmax", "--language", "OpenCL", "-o", "my folder")
    assert done.stdout.endswith("nnbench run softmax -b opencl --kernel-file 'my folder/my_softmax.yaml'\n")
    assert (
        "2 rows: 2 ok"
        in cli("run", "softmax", "-b", pocl, "--kernel-file", "my folder/my_softmax.yaml", "--check-only").stdout
    )
    Path("my folder/my_softmax.cl").write_text("mine")
    Path("my folder/my_softmax.yaml").unlink()
    again = cli("new", "softmax", "--language", "opencl", "-o", "my folder")
    assert again.returncode == 2
    assert "my_softmax.cl exists" in again.stderr
    assert [path.read_text() for path in Path("my folder").iterdir()] == ["mine"]

"""Python functions that are passed to `run` and `check` themselves, also from notebooks."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import example, missing, own_rows

import nnbench
from nnbench import InputError, PythonKernel


def stable(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def test_check_passes_a_right_function_and_reads_like_a_row_for_a_wrong_one():
    nnbench.check(stable, "softmax", channels=[1, 1000])
    with pytest.raises(AssertionError) as error:
        nnbench.check(
            lambda x: np.where(np.arange(x.shape[1])[:, None, None] < 64, stable(x), 0), "softmax", channels=[64, 99]
        )
    head, line = str(error.value).splitlines()
    assert head == "lambda fails 1 of 2 cases:"
    assert "channels=99: wrong: " in line
    assert "channels from 64" in line


def test_the_docs_example_runs():
    exec(example("kernels#a-python-function", "python"), scope := {"__name__": "__main__"})
    assert list(scope["rows"]["implementation"]) == ["builtin", "softmax"]
    assert scope["rows"]["median_us"].notna().all()


def test_check_fails_a_fragile_function_unless_it_states_its_limit():
    def naive(x):
        return np.exp(x) / np.exp(x).sum(1, keepdims=True)

    with pytest.warns(UserWarning, match="fragile"):
        nnbench.check(naive, "softmax", strict=False)
    with pytest.raises(AssertionError, match="fragile"):
        nnbench.check(naive, "softmax")
    nnbench.check(naive, "softmax", input_limit=80)


def test_check_fails_on_a_case_that_its_when_allows_and_that_did_not_run():
    def short(x, channels):
        if channels > 64:
            raise NotImplementedError("too long")
        return stable(x)

    with pytest.raises(AssertionError, match=r"fails 1 of 2 cases:\n.*channels=65: unsupported: .*too long"):
        nnbench.check(short, "softmax", backend="numpy", channels=[64, 65])
    nnbench.check(PythonKernel(short, when="channels <= 64"), "softmax", backend="numpy", channels=[64, 65])


@pytest.mark.parametrize("name", ["NNBENCH_ATOL", "CK_ABS_DIFF_THRESHOLD"])
def test_check_obeys_only_the_variables_that_it_is_given(name, monkeypatch):
    def rough(x):
        return stable(x) * np.float32(1.001)

    monkeypatch.setenv(name, "1e-4")
    with pytest.raises(AssertionError, match="wrong"):
        nnbench.check(rough, "softmax")
    nnbench.check(rough, "softmax", environ={name: "1e-4"}, input_limit=4)


def test_check_fails_when_it_checked_nothing():
    with pytest.raises(AssertionError, match="unsupported: the kernel needs channels < 5"):
        nnbench.check(PythonKernel(stable, when="channels < 5"), "softmax")


@pytest.mark.parametrize(
    ("function", "keywords", "words"),
    [
        (stable, {"chanels": 3}, "did you mean channels"),
        ("mine.yaml", {}, "is not a function"),
        (stable, {"backend": "opencl"}, "is not one of torch, numpy"),
        (PythonKernel(stable, tune={"a b": [1]}), {}, "is not a name"),
        (lambda x, held=(each for each in ()): x, {}, "cannot be sent to a worker"),
    ],
)
def test_check_names_a_mistake_in_its_arguments(function, keywords, words):
    with pytest.raises(InputError, match=words):
        nnbench.check(function, "softmax", **keywords)


def test_an_own_op_may_return_its_outputs_in_order(workload):
    Path("op.py").write_text(example("kernels#an-op-of-your-own", "python"))

    def backward(x, dy, scale, epsilon):
        wide = x.astype(float)
        spread = np.sqrt(wide.var(1, keepdims=True) + epsilon)
        unit, g = (wide - wide.mean(1, keepdims=True)) / spread, dy * scale
        dx = (g - g.mean(1, keepdims=True) - unit * (g * unit).mean(1, keepdims=True)) / spread
        return tuple(each.astype(x.dtype) for each in (dx, (dy * unit).sum(0), dy.sum(0)))

    nnbench.check(backward, "norm_backward", op_file="op.py")


@pytest.mark.slow
def test_pytorchs_own_callables_are_kernels(require):
    import torch

    require("torch")
    convolution = {"channels": 3, "height": 9, "width": 7, "out_channels": 4, "layout": ["NCHW", "NHWC"]}

    def conv(x, w, bias, stride, pad):
        return torch.nn.functional.conv2d(x, w, bias, stride, pad[:2])

    nnbench.check(conv, "conv", bias=[True, False], **convolution)
    kernels = [torch.relu, torch.nn.ReLU(), PythonKernel(lambda t: t.clamp(min=0), name="method"), torch.relu_]
    sets = {"fn": "relu", "channels": 33, "dtype": ["float32", "bfloat16"]}
    rows = own_rows(nnbench.run("elementwise", backend="torch", set=sets, kernel=kernels, check_only=True))
    assert list(rows["implementation"][:4]) == ["relu", "ReLU", "method", "relu_"]
    assert list(rows["status"]) == ["ok", "ok", "ok", "wrong"] * 2


NOTEBOOK = """
import torch, triton, triton.language as tl

@triton.jit
def doubled(value):
    return value + value

@triton.jit
def kernel(x, x2, y, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < size) + tl.load(x2 + at, at < size), at < size + SPILL)

def add(x, x2, y):
    kernel[(triton.cdiv(y.numel(), 64),)](x, x2, y, y.numel(), 64)
"""
CELL = """
import linecache, sys, nnbench
source = sys.stdin.read()
linecache.cache["<cell 1>"] = 0, None, source.splitlines(True), "<cell 1>"
exec(compile(source, "<cell 1>", "exec"))
"""


@pytest.mark.full
@pytest.mark.parametrize("spill", [0, 1])
def test_a_triton_kernel_from_a_notebook_is_checked(spill, monkeypatch):
    if sys.platform != "linux":
        missing("Triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    source = (
        NOTEBOOK.replace("SPILL", str(spill)) + "nnbench.check(add, 'elementwise', height=1, width=1, channels=100)"
    )
    done = subprocess.run([sys.executable, "-c", CELL], input=source, capture_output=True, text=True)
    assert done.returncode == spill, done.stderr
    assert ("wrote past the end of y" in done.stderr) == bool(spill)


@pytest.mark.full
def test_a_compiled_function_from_a_notebook_is_checked_and_timed(timed):
    source = f"""
import torch

@torch.compile(backend="aot_eager")
def softmax(x):
    return torch.softmax(x, 1)

print(*nnbench.run("softmax", kernel=softmax, backend="torch:cpu", **{timed})["status"])
"""
    done = subprocess.run([sys.executable, "-c", CELL], input=source, capture_output=True, text=True)
    assert done.stdout == "ok ok\n", done.stderr


def test_a_module_that_is_not_on_the_path_is_found_by_its_file(tmp_path):
    from nnbench.kernels.user.pickling import _module

    (file := tmp_path / "built" / "extension.py").parent.mkdir()
    file.write_text("import numpy\ndef relu(x):\n    return numpy.maximum(x, 0)\n")
    try:
        nnbench.check(_module("extension", str(file)).relu, "elementwise", fn="relu", channels=7)
    finally:
        del sys.modules["extension"]

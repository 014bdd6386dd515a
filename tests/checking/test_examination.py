"""What a failure's message says, and the rounding that the checks must tell from a fault."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import cli

import nnbench
from nnbench.checking.bias import bias
from nnbench.checking.comparator import Leeway
from nnbench.checking.expected import Expected
from nnbench.checking.hard import hard_passes
from nnbench.checking.inputs import make_inputs
from nnbench.checking.places import error_map, where
from nnbench.plugin import Backend, Program, Span
from nnbench.problems.case import Case
from nnbench.problems.ops import Elementwise, Matmul, Softmax
from nnbench.runner.checker import Checker
from nnbench.runner.job import prepare
from nnbench.runner.workers import service
from nnbench.runner.workers.process import Wrong
from nnbench.support.device import Device
from nnbench.tensors.bitwise import equal
from nnbench.tensors.dtypes import DTYPES, FLOATS


@pytest.mark.parametrize(
    ("index", "said"),
    [
        (np.s_[:, -1], "only the last column"),
        (np.s_[0], "only the first row"),
        (np.s_[64:], "rows from 64"),
        (np.s_[8:16, 3], "rows 8 to 15, only column 3"),
        (np.s_[:, 3::4], "one column in 4, from 3"),
        (np.s_[[0, 99]], "only rows 0 and 99"),
        (np.s_[:], ""),
    ],
)
def test_where_the_errors_lie(index, said):
    wrong = np.zeros((100, 40), bool)
    wrong[index] = True
    assert where(wrong, ("row", "column")) == said


def test_a_map_that_is_scaled_down_loses_no_error():
    wrong = np.zeros((3, 48, 144), bool)
    wrong[1, 47, 1] = True
    title, *lines = error_map(wrong, ("channel", "row", "column"))
    assert title.startswith("48 rows by 144 columns, 2 by 2 to a mark")
    assert lines[-1] == "    46  #" + "." * 71
    assert "".join(lines).count("#") == 1


ROUNDINGS = {
    "ties to even": (np.rint, ""),
    "ties up": (lambda x: np.floor(x + 0.5), ""),
    "twice, as gemmlowp": (lambda x: np.floor(np.rint(x * 4) / 4 + 0.5), ""),
    "floor": (np.floor, "down"),
    "ceil": (np.ceil, "up"),
    "cast": (np.trunc, "toward zero"),
}


@pytest.mark.parametrize("name", ROUNDINGS)
@pytest.mark.parametrize("seed", range(5))
def test_only_rounding_that_leans_is_biased(name, seed):
    op, (rounding, way) = Matmul(m=16, n=16, k=64, dtype="int8"), ROUNDINGS[name]
    expected, zero = Expected(Case("w", "c", op), "real", seed), op.quant("y").zero_point
    (whole,) = expected
    got = np.clip(rounding(whole.unrounded(op.output()) - zero) + zero, -128, 127)
    assert bias({"y": got}, expected, Leeway()).partition(" (")[0] == (way and f"y is rounded {way}")


@pytest.mark.parametrize("sign", [1, -1])
def test_values_of_one_sign_that_are_cut_short_are_rounded_toward_zero(sign):
    op = Matmul(m=32, n=32, k=64, dtype="float16")
    case = Case("w", "c", op)
    inputs = {name: np.abs(each) * (sign if name == "a" else 1) for name, each in make_inputs(case, "real", 0).items()}
    expected = Expected(case, "real", 0, inputs=lambda: inputs)
    got = cut(expected.values["y"], np.float16)
    assert bias({"y": got}, expected, Leeway()).startswith("y is rounded toward zero")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("limit", [1, 7.3, 88, 999, 70_000])
def test_hard_inputs_reach_the_input_limit_and_never_pass_it(limit, dtype):
    for op in (Softmax(channels=999, dtype=dtype), Elementwise(fn="sqrt", channels=999, dtype=dtype)):
        cases = (Case("w", "c", op, input_limit=each) for each in (limit, None))
        drawn = (np.abs([make_inputs(case, each, 0)["x"] for each in hard_passes(case, 0)]) for case in cases)
        limited, free = (float(each[np.isfinite(each)].max()) for each in drawn)
        assert 0.97 * min(limit, free) < limited <= limit


def cut(exact, dtype=np.float32):
    """Rounds toward zero."""
    nearest = exact.astype(dtype)
    return np.where(np.abs(nearest) > np.abs(exact), np.nextafter(nearest, dtype(0)), nearest)


class Cutting(Backend, Program):
    """No driver here rounds toward zero. This one's products do, and its sums too if `everywhere` is set."""

    name, everywhere = "cutting", True

    @classmethod
    def devices(cls):
        return [Device(cls.name, 0, "cutter", "cpu", "1")]

    def __init__(self, device):
        pass

    def build(self, op, kernel):
        return type(self)(None)

    def upload(self, inputs):
        self.inputs = {name: each.astype(float) for name, each in inputs.items()}

    def poison(self, byte):
        pass

    def run(self, count):
        if "x" in self.inputs:
            self.y = (cut if self.everywhere else np.float32)(self.inputs["x"] + self.inputs["x2"])
        else:
            self.y = np.float32(0)
            for column, row in zip(self.inputs["a"][0].T, self.inputs["b"][0], strict=True):
                self.y = cut(self.y + np.outer(column, row)[None])
        return Span(0.0, None)

    def download(self):
        return self.y


@pytest.mark.parametrize("everywhere", [True, False])
def test_only_a_device_that_rounds_toward_zero_excuses_it(everywhere, monkeypatch):
    monkeypatch.setattr(Cutting, "everywhere", everywhere)
    monkeypatch.setattr(service.registry, "load", lambda *_: Cutting)
    monkeypatch.setattr(service.registry, "registered", dict)
    job, served = prepare(["matmul"], ["m=4", "n=4", "k=2048"], {}, {}), service.Service(lambda _: None)
    served.open(Cutting.devices()[0], job.options)
    served.build(job.cases[0], None)

    def submit(method, *arguments):
        return SimpleNamespace(result=lambda _: method(served, *arguments))

    checker = Checker(SimpleNamespace(submit=submit), job.oracle(job.cases[0]), job.options)
    if everywhere:
        checker.ordinary()
    else:
        with pytest.raises(Wrong, match="real-valued"):
            checker.ordinary()
    assert checker.truncates == everywhere


@pytest.mark.parametrize("dtype", [each for each in DTYPES if each.is_float])
def test_a_driver_that_rounds_to_nearest_is_excused_in_no_type(dtype, pocl):
    job, served = prepare(["matmul"], ["m=4", "n=4", "k=4"], {}, {}), service.Service(lambda _: None)
    served.open(service.registry.load("opencl").devices()[int(pocl.partition(":")[2])], job.options)
    served.build(job.cases[0], None)
    assert served.truncates(dtype) is False


@pytest.mark.full
def test_pytorch_without_onednn_declares_nnpacks_transform(require):
    import torch

    if not torch._nnpack_available():
        pytest.skip("NNPACK does not run on this processor")
    Path("sitecustomize.py").write_text("import torch\ntorch.backends.mkldnn.enabled = False\n")
    sizes = [f"--set={each}" for each in ("batch=15,16", "channels=16", "height=14", "width=14", "kernel=3,5")]
    path = {"PYTHONPATH": os.pathsep.join([os.getcwd(), *sys.path])}
    cli("run", "conv", *sizes, "-b", require("torch"), "--check-only", "-o", "r.csv", env=path)
    frame = nnbench.read_results("r.csv")
    assert frame["status"].tolist() == ["ok"] * 4
    assert frame["tolerance"].tolist() == ["derived"] * 2 + ["derived (transform)"] * 2


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_an_input_has_changed_only_if_one_of_its_values_has(dtype):
    given = np.arange(12).reshape(3, 4).astype(dtype.numpy).T
    signed, changed = given.copy(), given.copy()
    signed[0, 0], changed[3, 2] = -0.0, 10
    assert equal(given.copy(), given)
    assert equal(signed, given)
    assert not equal(changed, given)
    assert not equal(given.T, given)

"""Ops that the user defines, from the docs' example to their faults."""

import pickle
import shlex
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import INSTANT, cases_of, cli, example

import nnbench
from nnbench.backends.registry import BACKENDS
from nnbench.checking.elements import check, zeros_pass
from nnbench.checking.expected import Expected
from nnbench.checking.hard import hard_passes
from nnbench.checking.inputs import make_inputs
from nnbench.plugin import UserOp
from nnbench.problems.case import Case
from nnbench.problems.ops import BUILT_IN, OPS

MINE = {"op_file": "backward.py", "kernel_file": "backward.yaml"}
FLAGS = ("--op-file", "backward.py", "--kernel-file", "backward.yaml")
SCALED = """
from typing import Literal
import numpy as np
from nnbench.plugin import UserOp

class Scaled(UserOp):
    length: int = 5
    factor: float = 0.5
    twice: bool = False
    side: Literal["left", "right"] = "left"
    tile: tuple[int, int] = (2, 3)

    def input_shapes(self):
        return {"x": self.length}

    def output_shapes(self):
        return {"y": self.length}

    def compute(self, x):
        return x * self.factor
"""


@pytest.fixture
def backward():
    for name, language in (("backward.py", "python"), ("backward.yaml", "yaml"), ("backward.cl", "c")):
        Path(name).write_text(example("kernels#an-op-of-your-own", language))


def plant(right, wrong):
    source = Path("backward.cl").read_text()
    assert source.count(right) == 1
    Path("backward.cl").write_text(source.replace(right, wrong))


def scaled(old="", new=""):
    assert old in SCALED
    Path("mine.py").write_text(SCALED.replace(old, new))
    return "mine.py"


def test_the_docs_example_is_checked_timed_tuned_and_compared(backward, pocl, workload):
    command = shlex.split(example("kernels#an-op-of-your-own", "sh").replace("-b opencl", f"-b {pocl}"))[1:]
    more = ("-c", workload(INSTANT, "c.yaml"), "--tune", "--tune-cache", "t.jsonl", "--strict", "-o", "r.csv")
    assert cli(*command, *more, env={"NNBENCH_NORM_BACKWARD_BATCH": "33"}).returncode == 0
    frame = nnbench.read_results("r.csv")
    assert list(frame["status"]) == ["unsupported", "ok"] * 2
    mine = frame[frame["status"] == "ok"]
    assert list(mine["channels"]) == [7, 768]
    assert list(mine["batch"]) == [33, 33]
    assert mine["tuned"].all()
    assert (mine["median_us"] > 0).all()


def test_the_docs_reference_is_pytorchs_gradient(backward):
    import torch

    (case,) = cases_of("norm_backward", op_file="backward.py")
    x, dy, scale = (torch.from_numpy(x).double().requires_grad_() for x in make_inputs(case, "real", 0).values())
    bias = torch.zeros_like(scale, requires_grad=True)
    torch.nn.functional.layer_norm(x, [768], scale, bias).backward(dy)
    for got, tensor in zip(Expected(case, "real", 0).values.values(), (x, scale, bias), strict=True):
        np.testing.assert_allclose(got, tensor.grad, atol=1e-12)


@pytest.mark.parametrize(
    ("right", "wrong", "found"),
    [
        ("i < NN_X_SIZE", "i < NN_X_SIZE - 1", "first dscale[767]"),
        ("variance / NN_CHANNELS", "variance / (NN_CHANNELS - 1)", "first dx["),
        ("dbias[c] = by_bias", "dbias[c] += by_bias", "first dbias[0]"),
        ("by_bias += dy[i]", "by_bias += as_float(as_uint(dy[i]) + 0x1000 & ~0x1FFFu)", "first dbias["),
    ],
)
def test_a_fault_in_any_output_is_wrong(right, wrong, found, backward, pocl):
    plant(right, wrong)
    row = nnbench.run("norm_backward", backend=pocl, check_only=True, **MINE).iloc[1]
    assert row["status"] == "wrong"
    assert found in row["message"]


def test_a_variance_from_the_squared_mean_is_fragile(backward, pocl):
    plant("(x[i] - mean) * (x[i] - mean)", "x[i] * x[i] - mean * mean")
    row = nnbench.run("norm_backward", backend=pocl, check_only=True, **MINE).iloc[1]
    assert (row["status"], row["warnings"]) == ("wrong", "fragile")


@pytest.mark.slow
def test_fuzz_passes_the_example_and_debug_writes_up_a_fault(backward, pocl):
    assert cli("fuzz", "norm_backward", *FLAGS, "-b", pocl, "--cases", "6", "--strict", "-o", "f").returncode == 0
    plant("i < NN_X_SIZE", "i < NN_X_SIZE - 1")
    assert cli("debug", "norm_backward", *FLAGS, "-b", pocl, "-o", "d").returncode == 1
    (case,) = cases_of("d/case.yaml", op_file="backward.py")
    assert case.op.inputs()[0].size == 1
    rerun = next(line for line in Path("d/README.md").read_text().splitlines() if "nnbench run" in line)
    assert (
        cli(
            *(
                word.replace("case.yaml", "d/case.yaml") if word == "case.yaml" else word
                for word in shlex.split(rerun)[1:]
            )
        ).returncode
        == 1
    )
    done = subprocess.run("cc repro.c -o repro -lOpenCL -lm && ./repro", shell=True, cwd="d", capture_output=True)
    assert b"of dbias are wrong" in done.stdout


def test_results_open_without_the_file(pocl, workload):
    Path("k.cl").write_text(
        "__kernel void k(__global const float* x, __global float* y) {"
        " y[get_global_id(0)] = x[get_global_id(0)] * NN_FACTOR * NN_SIDE_LEFT * (NN_TILE_1 / 4); }"
    )
    kernel = workload("{backend: opencl, op: scaled, source: k.cl, entry: k, global: [length]}", "k.yaml")
    cases = workload([{"name": "s", "op": "scaled", "tile": 4, "side": "LEFT", "sweep": {"factor": [2, 0.25]}}])
    options = {"backend": pocl, "kernel_file": kernel, "config": workload(INSTANT, "c.yaml")}
    frame = nnbench.run(cases, op_file=scaled(), output="r.csv", **options)
    assert list(frame["status"]) == ["unsupported", "ok"] * 2
    assert [case.id for case in cases_of("r.csv", op_file="mine.py")] == list(frame["case_id"].unique())
    scaled("x * self.factor", "self.factor * x")
    with pytest.raises(nnbench.InputError, match="was begun with op_file"):
        nnbench.run(cases, op_file="mine.py", output="r.csv", resume=True, **options)
    Path("mine.py").unlink()
    for file in ("r.csv", "r.jsonl"):
        pd.testing.assert_frame_equal(nnbench.read_results(file), frame)
    assert list(frame.loc[0, ["length", "factor", "twice", "side", "tile"]]) == [5, 2.0, False, "left", "4x4"]
    assert "s factor=0.25" in cli("compare", "r.csv").stdout
    assert cli("compare", "r.csv", "r.csv").returncode == 0
    assert cli("report", "r.csv", "-o", "r.html").returncode == 0
    assert "needs --op-file" in cli("run", "r.csv").stderr


@pytest.mark.full
def test_every_backend_declines_an_op_that_it_does_not_know(backward, require):
    backends = [require(name) for name in BACKENDS if name not in ("program", "cuda", "armcl", "nnapi", "ggml")]
    frame = nnbench.run("norm_backward", op_file="backward.py", backend=backends, check_only=True)
    assert list(frame["status"]) == ["unsupported"] * len(backends)


def test_an_op_lasts_for_one_run_and_travels_with_its_code(workload):
    Path("sub").mkdir()
    Path(scaled()).rename("sub/mine.py")
    (case,) = cases_of("scaled", config=workload("op_files: [mine.py]", "sub/c.yaml"))
    assert list(OPS.values()) == list(BUILT_IN)
    assert "factor" in cli("ops", "scaled", "--op-file", "sub/mine.py").stdout
    assert "tile=2x3" in cli("list", "scaled", "--op-file", "sub/mine.py").stdout
    Path("sub/mine.py").unlink()
    assert pickle.loads(pickle.dumps(case)).op == case.op


def test_an_edited_default_changes_the_id():
    (before,) = cases_of("scaled", op_file=scaled())
    assert cases_of("scaled", op_file=scaled("= 5", "= 6"))[0].id != before.id
    assert cases_of("scaled", sets=["length=5"], op_file="mine.py")[0].id == before.id


def test_a_package_adds_an_op_and_a_broken_one_stops_nothing():
    Path("site/ops-1.dist-info").mkdir(parents=True)
    Path("site/ops-1.dist-info/METADATA").write_text("Name: ops\nVersion: 1\n")
    Path("site/ops-1.dist-info/entry_points.txt").write_text("[nnbench.ops]\na = mine:Scaled\nb = absent:Op\n")
    Path(scaled()).rename("site/mine.py")
    done = cli("run", "scaled", "-b", "numpy", "--check-only", env={"PYTHONPATH": str(Path("site").resolve())})
    assert "the NumPy backend has no scaled" in done.stdout
    assert "the installed op 'b' is left out" in done.stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import numpy", "import numpi", r"mine.py:3: ModuleNotFoundError"),
        ("(self, x):", "(self, x)", r"mine.py:19: SyntaxError"),
        ("(UserOp)", "", "defines no op"),
        ("def compute", "def reckon", "no method compute"),
        ("class Scaled", "class Conv", "nnbench has an op named conv"),
        ("twice: bool", "seed: bool", "seed has another meaning"),
        ("twice: bool", "status: bool", "status has another meaning"),
        ("twice: bool", "twice: str", "twice must be annotated as"),
        ("factor: float", "batch: float", "column batch holds another type"),
        ("int = 5", "int", "give length a default"),
        ("int = 5", "int = 0", r"x would have the shape \(0,\)"),
        ('{"x": self.length}', '{"x": self.lenght}', "mine.py:14: AttributeError"),
        ('{"x": self.length}', "[self.length]", "must each return a dictionary"),
        ('{"x": self.length}', '{"x": self.length / 2}', "must be whole numbers"),
        ('{"x": self.length}', '{"y": self.length}', "two tensors have the same name"),
        ('{"x": self.length}', '{"x y": 5}', "cannot name a tensor"),
        ('{"x": self.length}', '{"x": {"shape": 5, "domian": abs}}', "did you mean domain"),
        ('{"x": self.length}', '{"x": {"shape": 5, "dtype": "int32"}}', "as `bounds`"),
        ("x * self.factor", "x @ x[1:]", "mine.py:20: ValueError"),
        ("x * self.factor", "x[1:]", r"y of shape \(4,\), and not \(5,\)"),
        ("x * self.factor", "x.astype(np.float32)", "compute it in float64"),
        ("x * self.factor", "{'z': x}", "compute must return y"),
        ("x * self.factor", "np.log(x - 9)", "100% of y is NaN"),
    ],
)
def test_a_faulty_file_is_named_with_its_line(old, new, message):
    with pytest.raises(nnbench.InputError, match=message):
        Expected(*cases_of("scaled", op_file=scaled(old, new)), "real", 0)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [("side=up", "not one of left, right"), ("tile=1x2x3", "one number or 2"), ("length=7", "mine.py:14: .*: odd")],
)
def test_a_bad_value_is_refused(assignment, message):
    file = scaled('return {"x"', 'if self.length == 7: raise ValueError("odd")\n        return {"x"')
    with pytest.raises(nnbench.InputError, match=message):
        cases_of("scaled", sets=[assignment], op_file=file)


def in_order(terms):
    """The sum with the most error that a sound kernel has."""
    return np.cumsum(terms, -1).take([-1], -1)


def loss(x, labels, add):
    return (top := x.max(1)) + np.log(add(np.exp(x - top[:, None]))[:, 0]) - x[range(len(x)), labels]


FORMULAS = {
    "product": ({"a": (9, 1, 4096), "b": (7, 4096)}, lambda a, b, add: add(a * b)[..., 0]),
    "dot": ({"a": 20_000, "b": 20_000}, lambda a, b, add: add(a * b)),
    "squares": ({"x": (3, 50_000)}, lambda x, add: add(x * x)),
    "softmax": ({"x": (3, 50_257)}, lambda x, add: (weights := np.exp(x - x.max(1, keepdims=True))) / add(weights)),
    "mish": ({"x": 300_000}, lambda x, add: x * np.tanh(np.logaddexp(0, x))),
    "cancelling": ({"x": 100_000}, lambda x, add: 1 - np.tanh(3 * x) ** 2),
    "root": ({"x": {"shape": 1000, "domain": np.abs}}, lambda x, add: np.sqrt(x)),
    "loss": ({"x": (50, 300), "labels": {"shape": 50, "dtype": "int32", "bounds": (0, 299)}}, loss),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_the_default_allowance_passes_float32_and_not_float16(name):
    shapes, formula = FORMULAS[name]
    kernel = partial(formula, add=in_order)

    class Formula(UserOp):
        def input_shapes(self):
            return shapes

        def output_shapes(self):
            return {"y": shape}

        def compute(self, **inputs):
            return formula(**inputs, add=lambda terms: terms.sum(-1, np.float64, keepdims=True))

    sizes = {key: each["shape"] if isinstance(each, dict) else each for key, each in shapes.items()}
    shape = kernel(**{key: np.ones(each, int) for key, each in sizes.items()}).shape
    case = Case("w", "c", Formula())
    with np.errstate(all="ignore"):
        for seed, which in [(0, "integer"), (0, "real"), (1, "real"), *((0, each) for each in hard_passes(case, 0))]:
            assert check(kernel(**make_inputs(case, which, seed)), Expected(case, which, seed)).message == ""
        halves = {
            key: x.astype(np.float16) if x.dtype.kind == "f" else x for key, x in make_inputs(case, "real", 0).items()
        }
        assert check(kernel(**halves), expected := Expected(case, "real", 0)).message
    assert not zeros_pass(case.op.output(), [expected])


def test_a_magnitude_sharpens_the_allowance():
    sharper = """x * self.factor

    def magnitude(self, values, y):
        return abs(y) / 6

    def error_growth(self, values):
        return 0
"""
    ratios = []
    for body in ("x * self.factor", sharper):
        expected = Expected(*cases_of("scaled", op_file=scaled("x * self.factor", body)), "real", 0)
        ratios.append(check(expected.values["y"] * (1 + 2**-22), expected).err_ratio)
    assert ratios[0] < 1 < ratios[1]


def test_an_op_of_the_users_replaces_a_newer_one_of_that_name():
    Path("mine.py").write_text(
        "from nnbench.plugin import UserOp\n"
        "class Mine(UserOp):\n"
        "    name = 'cumsum'\n"
        "    length: int = 9\n"
        "    def input_shapes(self): return {'x': (self.length,)}\n"
        "    def output_shapes(self): return {'y': (self.length,)}\n"
        "    def compute(self, x): return x[::-1].cumsum()\n"
    )
    options = {"op_file": "mine.py", "length": 12, "backend": "numpy"}
    nnbench.check(lambda x: x[::-1].cumsum(), "cumsum", **options)
    with pytest.raises(AssertionError, match="elements differ"):
        nnbench.check(lambda x: x.cumsum(), "cumsum", **options)

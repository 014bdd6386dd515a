"""An op, a block format and a meter are each one new file in a copy of the package, and nothing else is edited.

The op's kernel is one new folder.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import INSTANT, ROOT, cli, failures

from nnbench.backends import registry
from nnbench.problems.ops import OPS, RESERVED_NAMES
from nnbench.tensors.dtypes import DType, PackedType
from nnbench.tensors.tensor import Tensor

FORMAT = """
from nnbench.tensors.block_format import HALF, BlockFormat, BlockCodes, ScaleField

TOY = BlockFormat("toy", 32, 34, 8, 128, ScaleField(32, HALF, (0.01,)), lambda x: BlockCodes(x[:, :32] ^ 128))
"""
KERNELS = """
import numpy as np

def product(x, w, bias, signed=True):
    blocks = w.reshape(-1, 34)
    values = blocks[:, 32:].copy().view(np.float16) * blocks[:, :32].view(np.int8 if signed else np.uint8).astype(float)
    return (x @ values.reshape(len(w), -1).T + bias).astype(np.float32)

def unsigned(x, w, bias):
    return product(x, w, bias, False)

def cube(x):
    return x * x * x
"""
METER = """
import statistics
from typing import Annotated, NamedTuple

from nnbench.measure.meters.base import Meter
from nnbench.support.columns import Advice, Column


class FanMeter(Meter):
    class Readings(NamedTuple):
        fan_rpm: Annotated[float, Column("The speed of the fan.", statistics.mean)]
        loud: Annotated[bool, Advice("Shut the door.")]

    def before(self, program, alive):
        self.speeds = []

    def during(self):
        self.speeds.append(1200.0)

    def after(self):
        return self.Readings(max(self.speeds), True)
"""
BUILT_IN_OP = '''
import numpy as np

from nnbench.problems.ops.base import Op
from nnbench.support.schema import Size


class Square(Op):
    """The square of each element."""

    name = "square"
    rows: Size = 2
    length: Size = 100

    def inputs(self):
        return [self.tensor("x", self.rows, self.length)]

    def output(self):
        return self.tensor("y", self.rows, self.length)

    def reference(self, values):
        return np.square(values["x"])

    def magnitude(self, values, y):
        return y
'''
PLANNER = """
from nnbench.kernels.builtin.core import Kernel, bind, implements
from nnbench.problems.ops.square import Square


@implements(Square, "plain")
def plan(builder, op):
    builder.launch_items(Kernel("square/square.j2"), [bind(each) for each in op.all_tensors()], op.output().size)
"""
TEMPLATE = """
% import "core/kernel.j2" as kernel
% macro source(frame)
% call kernel.main(frame)
    int at = GLOBAL_ID;
    if (at >= {{ frame.items }} || SPARE_GROUP) return;
    store_y(at, load_x(at) * load_x(at));
% endcall
% endmacro
"""
OP = """
import os

from nnbench.plugin import UserOp


class Cube(UserOp):
    name = "cube"
    reference_runs_in = "worker"
    length: int = 64

    def input_shapes(self):
        return {"x": (self.length,)}

    def output_shapes(self):
        return {"y": (self.length,)}

    def compute(self, x):
        with open("references", "a") as log:
            print(os.getpid(), file=log)
        return x**3
"""


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    top = tmp_path_factory.mktemp("package")
    for folder in ("nnbench", "configs", "workloads"):
        shutil.copytree(ROOT / folder, top / folder)
    (top / "nnbench/tensors/formats/toy.py").write_text(FORMAT)
    (top / "nnbench/measure/meters/fan.py").write_text(METER)
    (top / "nnbench/problems/ops/square.py").write_text(BUILT_IN_OP)
    (folder := top / "nnbench/kernels/builtin/square").mkdir()
    (folder / "__init__.py").write_text(PLANNER)
    (folder / "square.j2").write_text(TEMPLATE)
    return top


@pytest.fixture
def run(package, workload):
    def start(*arguments, **entries):
        Path("mine.py").write_text(KERNELS)
        command = [sys.executable, "-m", "nnbench", "run", *arguments, "-c", workload(INSTANT, "c.yaml"), "-o", "r.csv"]
        for entry, op in entries.items():
            text = f"{{name: {entry}, backend: numpy, op: {op}, source: mine.py, entry: {entry}}}"
            command += ["--kernel-file", workload(text, f"{entry}.yaml")]
        environ = os.environ | {"PYTHONPATH": str(package)}
        with subprocess.Popen(command, env=environ, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as own:
            said = own.communicate()[0]
        assert Path("r.csv").exists(), said
        return pd.read_csv("r.csv"), said, own.pid

    return start


@pytest.mark.slow
def test_a_built_in_op(run, pocl, findings):
    libraries = findings.query("available")["backend"].drop_duplicates()
    libraries = libraries[~libraries.isin(registry.languages())]
    rows, _, _ = run("square", "-s", "length=7,300", "-b", pocl, *(f"-b{each}" for each in libraries))
    own = rows.query("backend == 'opencl'")
    assert own[["length", "variant", "status"]].to_numpy().tolist() == [[7, "plain", "ok"], [300, "plain", "ok"]]
    assert failures(rows.drop(own.index), ["unsupported"]) == []
    assert set(rows["backend"]) == {"opencl", *libraries}


@pytest.mark.slow
def test_a_built_in_op_is_listed_after_the_others_and_fuzzed(package, pocl):
    env = {"PYTHONPATH": str(package)}
    listed = [line.split()[0] for line in cli("ops", env=env).stdout.splitlines() if line.strip()]
    later = sorted({*OPS, "square"} - RESERVED_NAMES)
    assert [name for name in listed if name in (*OPS, "square")] == [*filter(RESERVED_NAMES.__contains__, OPS), *later]
    assert "NNBENCH_SQUARE_LENGTH" in cli("ops", "square", env=env).stdout
    done = cli("fuzz", "square", "-b", pocl, "--cases", "3", "-o", "found", env=env)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_a_block_format(run, workload, pocl, require):
    cases = workload([{"op": "dense", "batch": 3, "channels": 64, "out_channels": 5, "w_dtype": "toy"}])
    backends = [f"-b{each}" for each in ("numpy", pocl, require("torch"), require("onnxruntime"))]
    rows, _, _ = run(cases, *backends, product="dense", unsigned="dense")
    assert rows.query("backend == 'numpy'")["status"].tolist() == ["ok", "ok", "wrong"]
    assert rows.query("backend != 'numpy'")["status"].tolist() == ["ok", "unsupported", "unsupported"]
    assert set(rows["w_dtype"]) == {"toy"}


@pytest.mark.slow
def test_a_meter(run):
    rows, said, _ = run("softmax", "-b", "numpy")
    assert rows["fan_rpm"].tolist() == [1200]
    assert "loud" in rows["warnings"][0]
    assert "Shut the door." in said


@pytest.mark.slow
def test_an_op_whose_reference_runs_in_a_worker(run, findings):
    Path("cube.py").write_text(OP)
    backends = [f"-b{each}" for each in findings.query("available")["backend"].unique()]
    rows, _, process = run("cube", "--op-file", "cube.py", *backends, cube="cube")
    assert rows.query("implementation == 'cube'")["status"].tolist() == ["ok"]
    assert set(rows.query("implementation != 'cube'")["status"]) <= {"unsupported"}
    assert set(Path("references").read_text().split()) - {str(process)}


@pytest.mark.parametrize("name", ["int4", "uint4", "int2", "float4_e2m1fn"])
@pytest.mark.parametrize("rank", [3, 4, 5])
def test_a_packed_type_of_any_rank_comes_back_from_a_device(name, rank):
    dtype, random = PackedType(name, "float" if "float" in name else "int"), np.random.default_rng(rank)
    tensor = Tensor("x", (2, 3, 5, 1, 7)[:rank], dtype, channels_last=True)
    values = random.integers(*((-4, 4) if dtype.is_float else dtype.limits), tensor.shape, endpoint=True)
    data = tensor.to_bytes(values.astype(dtype.numpy))
    assert data.size == tensor.nbytes == -(-values.size * dtype.bits // 8)
    assert np.array_equal(tensor.from_bytes(data).astype(int), values)
    assert np.array_equal(dtype.from_bytes(data)[:3].astype(int), values[(0, slice(None), *[0] * (rank - 2))])


def test_the_first_of_two_nibbles_is_the_low_one():
    tensor = Tensor("w", (3,), "int4")
    assert isinstance(tensor.dtype, DType)
    assert tensor.to_bytes(np.array([1, -2, 7], np.int8)).tolist() == [0xE1, 0x07]

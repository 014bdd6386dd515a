"""The rules that keep a new type, op, backend or option to one place."""

import ast
import inspect
import re
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
from support import ROOT, flags_of

import nnbench
from nnbench.backends.libraries.numpy.program import NumpyBackend
from nnbench.backends.libraries.numpy.steps import lowerings
from nnbench.checking.elements import check
from nnbench.checking.expected import Expected
from nnbench.checking.inputs import make_inputs
from nnbench.checking.steps import NAN
from nnbench.kernels.builtin.core.templates import environment
from nnbench.options import declared, flag
from nnbench.problems.case import Case
from nnbench.problems.ops import Op
from nnbench.runner.job import prepare
from nnbench.tensors.dtypes import DTYPES, FLOAT16, INT32

PACKAGE = ROOT / "nnbench"
TEMPLATES = sorted(PACKAGE.rglob("*.j2"))


def test_templates_can_be_read_from_top_to_bottom():
    assert len(TEMPLATES) > 30
    for path in TEMPLATES:
        text = path.read_text("utf-8")
        assert max(map(len, text.splitlines())) <= 120, path
        assert not re.search(r"with context|% *(extends|include)", text), path


def test_a_template_takes_its_kernels_arguments_and_nothing_else():
    calls = {}
    for path in (PACKAGE / "kernels/builtin").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            match node:
                case ast.Call(func=ast.Name("Kernel"), args=[template, *given]):
                    calls[node] = template.value, given
                case ast.Call(func=ast.Name("partial"), args=[ast.Name("Kernel"), template]):
                    calls[node] = template.value, ["row", "reduction"]
    kernels = {f"{path.parent.name}/{path.name}" for path in TEMPLATES if "macro source(" in path.read_text("utf-8")}
    assert {template for template, _ in calls.values()} == kernels
    for call, (template, given) in calls.items():
        frame, *names = environment().get_template(template).module.source.arguments
        assert frame == "frame"
        assert len(given) + len(call.keywords) == len(names), template
        assert {each.arg for each in call.keywords} == set(names[len(given) :]), template


@pytest.mark.parametrize("prelude", ["opencl", "glsl", "cuda"])
def test_each_prelude_loads_and_stores_each_type(prelude):
    assert set(environment().get_template(f"core/prelude_{prelude}.j2").module.TYPES) >= {*DTYPES, INT32}


def test_the_names_of_ck_are_in_one_module():
    having = [path for path in PACKAGE.rglob("*.py") if re.search(r"\bCK_[A-Z]", path.read_text("utf-8"))]
    assert having == [PACKAGE / "workload/compat/ck.py"]


def test_each_option_is_a_flag_a_variable_and_a_keyword():
    flags = {name for each in flags_of("run") for name in each.opts}
    assert flags >= set(map(flag, declared()))
    assert prepare(["matmul"], (), {}, {"NNBENCH_EMIT_SOURCE": "here"}).options.emit_source == "here"
    assert {key for key, each in declared().items() if each.api} <= set(inspect.signature(nnbench.run).parameters)


@pytest.mark.parametrize(("name", "suffix"), [("opencl", ".cl"), ("gles", ".comp")])
def test_sources_are_written_as_they_are_compiled(name, suffix, require):
    sizes = {"steps": 2, "input_size": 4, "hidden_size": 4, "batch": 1}
    frame = nnbench.run("lstm", backend=[require(name), "numpy"], set=sizes, check_only=True, emit_source="out")
    first, second = sorted(Path("out").iterdir())
    assert second.name == f"{frame['case_id'][0]}.{name}.2-lstm_step{suffix}"
    assert "load_gates" in second.read_text()
    assert "load_gates" not in first.read_text()


def test_a_source_that_does_not_compile_is_written_too(pocl, workload):
    Path("bad.cl").write_text("__kernel void bad() { nonsense }")
    kernel = workload("{backend: opencl, op: matmul, source: bad.cl, entry: bad, global: [n, m]}", "bad.yaml")
    frame = nnbench.run("matmul", backend=pocl, set={"m": 4}, kernel_file=kernel, check_only=True, emit_source="out")
    assert frame["status"][1] == "compile_error"
    assert "nonsense" in next(Path("out").glob("*.bad.*")).read_text()


class Halves(Op):
    """Two outputs, each of its own shape and type."""

    name: ClassVar = "halves"
    output_names: ClassVar = ("y", "total")

    def dtype_of(self, name):
        return FLOAT16 if name == "y" else self.dtype

    def inputs(self):
        return [self.tensor("x", 4, 6)]

    def output(self):
        return self.tensor("y", 4, 6)

    def outputs(self):
        return [self.output(), self.tensor("total", 4)]

    def flops(self):
        return 48

    def reference(self, values):
        return {"y": values["x"] / 2, "total": values["x"].sum(axis=1)}

    def magnitude(self, values, y):
        return {"y": abs(y["y"]), "total": abs(values["x"]).sum(axis=1)}


@lowerings.register
def _halves(op: Halves, steps, y, total, x):
    steps.add(np.multiply, x, 0.5, out=y)
    steps.add(np.sum, x, axis=1, out=total)
    return "halves"


def test_an_op_may_have_several_outputs_and_each_is_checked():
    case = Case("w", "c", Halves())
    program, expected = NumpyBackend(None).build(case.op, None), Expected(case, "real", 0)
    program.upload(make_inputs(case, "real", 0))
    program.poison(NAN)
    assert check(program.download(), expected).message.count("is nan") == 2
    program.run(1)
    outputs = program.download()
    assert outputs["y"].dtype == np.float16
    assert check(outputs, expected).message == ""
    outputs["total"][2] *= 1 + 2**-12  # within what float16 would be allowed
    assert "first total[2]" in check(outputs, expected).message

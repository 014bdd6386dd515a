"""A library runs only the ops and the types that it declares, and says `unsupported` of any other with no edit."""

import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

import pytest
from support import ROOT

from nnbench.backends.libraries.base import Lowerings
from nnbench.backends.registry import BACKENDS
from nnbench.plugin import Backend, Unsupported, UserOp
from nnbench.problems.ops import OPS, Cast, Conv, Dense, Depthwise, Softmax, Transpose
from nnbench.problems.ops.conv import Convolution
from nnbench.problems.ops.movement import Movement
from nnbench.problems.ops.shaped import ShapedOp
from nnbench.tensors.dtypes import INT32, WEIGHT_TYPES, DType, PackedType

EVERY_OP = set(OPS)
RECURRENCES = {"gated_delta", "selective_scan"}
WITH_ONNX_FORMS = EVERY_OP - RECURRENCES - {"moe_dense"}
LOWERED = {
    "numpy": EVERY_OP,
    "torch": EVERY_OP - RECURRENCES,
    "onnxruntime": WITH_ONNX_FORMS,
    "openvino": WITH_ONNX_FORMS,
    "iree": WITH_ONNX_FORMS,
    "litert": WITH_ONNX_FORMS - {"attention", "rope"},
    "nnapi": WITH_ONNX_FORMS - {"attention", "rope", "topk", "cumsum"},
    "ncnn": WITH_ONNX_FORMS - {"cast", "topk"},
    "ggml": EVERY_OP - {"reshape", "resize", "lstm", "rope", "deconv", "slice", "pad", "cast"},
    "armcl": {"conv", "depthwise", "dense", "matmul", "pool", "softmax", "resize", "reshape", "elementwise", "lstm"},
    "clblast": {"matmul", "dense"},
}
NEW_TYPES = [DType("float8_e5m2", "float"), DType("int16", "int"), PackedType("uint4", "int")]

ASK = """
import pickle, sys
from nnbench.backends import registry
from nnbench.backends.libraries.base import Library
from nnbench.support.errors import Unsupported
import test_lowerings

kind = registry.load(sys.argv[1])
assert issubclass(kind, Library)
kind.lower = lambda self, op, wanted: "lowered"
library, answers = object.__new__(kind), {}
for name, op in test_lowerings.questions().items():
    try:
        answers[name] = library.program_for(op, None, {})
    except Unsupported as error:
        answers[name] = str(error)
open("answers", "wb").write(pickle.dumps(answers))
"""
"""It loads a library in a process of its own, as a worker does, and opens no device."""


class Flip(Movement, ShapedOp):
    """A new op in a family whose other members the libraries have."""

    name: ClassVar = "flip"

    def output(self):
        return self.tensor("y", *self.shape)

    def reference(self, values):
        return values["x"][::-1]


class Cube(UserOp):
    def input_shapes(self):
        return {"x": (4,)}

    def output_shapes(self):
        return {"y": (4,)}

    def compute(self, x):
        return x**3


def subclass_of(kind):
    """It keeps even its parent's name, and may compute anything."""
    return type(f"My{kind.__name__}", (kind,), {"__module__": __name__})


def questions():
    ops = {("built-in", name): kind(**kind.example) for name, kind in OPS.items()}
    ops |= {("new op", f"my {name}"): subclass_of(kind)(**kind.example) for name, kind in OPS.items()}
    ops |= {("new op", "flip"): Flip(shape=(2, 3)), ("new op", "cube"): Cube()}
    for dtype in NEW_TYPES:
        typed = [Transpose(**Transpose.example).model_copy(update={"dtype": dtype})] if dtype.is_float else []
        typed.append(Cast(**Cast.example).model_copy(update={"y_dtype": dtype}))
        typed.append(Dense(channels=32, out_channels=4).model_copy(update={"w_dtype": dtype}))
        ops |= {("new type", f"{op.name} {dtype}"): op for op in typed}
    return ops


@pytest.mark.slow
@pytest.mark.parametrize("name", LOWERED)
def test_a_library_lowers_only_its_own_ops_and_types(name, require, monkeypatch, tmp_path):
    if name not in ("armcl", "nnapi", "ggml"):  # which load without their libraries
        require(name)
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join([str(Path(__file__).parent), str(ROOT / "tests/helpers")]), prepend=os.pathsep
    )
    subprocess.run([sys.executable, "-c", ASK, name], check=True)
    answers = pickle.loads((tmp_path / "answers").read_bytes())
    lowered = {key for key, answer in answers.items() if answer == "lowered"}
    expected = LOWERED[name] - ({"cast"} if name == "litert" else set())  # whose example has float16
    assert lowered == {("built-in", op) for op in expected}
    assert all(answers.values())


def test_every_library_is_asked():
    assert set(LOWERED) == {name for name, each in BACKENDS.items() if not each.language} - {"program"}


def test_a_lowering_is_found_by_the_exact_class():
    lowerings = Lowerings("no {op} here")

    @lowerings.register
    def either(op: Conv | Softmax):
        pass

    assert lowerings.find(Conv(**Conv.example)) is lowerings.find(Softmax(channels=2)) is either
    with pytest.raises(Unsupported, match="no depthwise here"):
        lowerings.find(Depthwise(**Depthwise.example))
    with pytest.raises(Unsupported, match="no conv here"):
        lowerings.find(subclass_of(Conv)(**Conv.example))


def test_a_family_of_ops_or_a_second_lowering_cannot_be_registered():
    def family(op: Convolution):
        pass

    def conv(op: Conv):
        pass

    lowerings = Lowerings("")
    lowerings.register(conv)
    for function in (family, conv):
        with pytest.raises(TypeError):
            lowerings.register(function)


def test_a_plug_in_is_offered_every_op_and_element_type():
    class Plain(Backend):
        name, devices = "plain", list

        def __init__(self, device):
            pass

        def build(self, op, kernel):
            return op

    assert all(map(Plain(None).takes, (*WEIGHT_TYPES, INT32, *NEW_TYPES)))
    for op in questions().values():
        assert Plain(None).program_for(op, None, {}) is op

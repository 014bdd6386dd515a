"""An imported layer computes what LiteRT computes for its source."""

import random
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as tflite
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from importing import assert_computes, imported, only_op
from litert_models import PATH, small
from shapes import FIRST_OPS, random_case

from nnbench import InputError
from nnbench.backends.libraries.base import blank_constants
from nnbench.backends.libraries.litert.flatbuffer import TfliteModel
from nnbench.backends.libraries.litert.graph import Graph, tensors
from nnbench.problems.ops import OPS
from nnbench.support.errors import Unsupported


def run(*values):
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=PATH.read_bytes(), experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    for each, array in zip(interpreter.get_input_details(), values, strict=True):
        interpreter.set_tensor(each["index"], array)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def drawn(tensor, rng):
    if not tensor.quant:
        return (tensor.spread * rng.standard_normal(tensor.shape)).astype(tensor.dtype)
    return (tensor.quant.zero_point + rng.integers(-100, 100, tensor.shape)).astype(tensor.dtype)


@pytest.mark.parametrize("name", [name for name in FIRST_OPS if name != "reshape"])
def test_layers_in_the_converters_forms(name):
    """nnbench's LiteRT backend writes the model; what is imported from it must give LiteRT's result."""
    rng, numbers, checked = random.Random(name), np.random.default_rng(0), 0
    fixed = {"matmul": {"beta": 0}, "lstm": {"layers": 1}, "softmax": {"logit_scale": 0.3}}.get(name, {})
    while checked < 25:
        dtype = rng.choice(["float32", "uint8", "int8"]) if name not in ("norm", "lstm") else "float32"
        source = OPS[name].model_validate(random_case(name, rng, 5, dtype=dtype, **fixed))
        try:
            Graph(source, blank_constants(source))
        except Unsupported:
            continue
        if name == "norm" and source.channels == 1:
            continue
        stored, laid = {each.name: drawn(each, numbers) for each in source.inputs()}, tensors(source)
        graph = Graph(source, stored)
        PATH.write_bytes(graph.serialise())
        (*pads, case), notes = imported(PATH)
        op, y = case.op, laid["y"].to_logical(run(*(laid[key].to_device(stored[key]) for key in graph.fed)))
        if pads:  # one that might hold a whole window, or is a quantised maximum's
            assert (pads[0].op.name, name) == ("pad", "pool")
            continue
        assert (op.dtype, getattr(op, "layout", None) or "NHWC", notes) == (dtype, "NHWC", []), source
        stored.setdefault("bias", np.zeros(getattr(op, "filters", 0)))
        real = {each.name: each.real(stored[each.name]) for each in op.inputs()}
        if op.quantised:
            low, high = op.output().real(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max]))
            difference = op.reference(real).clip(low, high).ravel() - op.output().real(y).ravel()
            assert abs(difference).max() <= 1.01 * op.scale("y"), source
        else:
            assert_computes(op, y, **real)
        checked += 1


def test_nearest_is_exact_or_says_that_it_is_not():
    x = np.arange(24, dtype="float32").reshape(1, 4, 6, 1)
    for out in ((8, 12), (2, 3), (5, 7), (12, 18)):
        for flags in ({}, {"alignCorners": True}, {"halfPixelCenters": True}):
            model = TfliteModel()
            inputs, y = (
                [model.tensor(x.shape, "float32"), model.constant(np.int32(out))],
                model.tensor((1, *out, 1), "float32"),
            )
            model.operator("RESIZE_NEAREST_NEIGHBOR", inputs, y, "ResizeNearestNeighbor", **flags)
            PATH.write_bytes(model.serialise(inputs[:1], [y]))
            (case,), notes = imported(PATH)
            assert (case.op.reference({"x": x.reshape(1, 1, 4, 6)}).ravel() == run(x).ravel()).all() == (not notes)


def test_half_weights_and_fused_activations():
    (conv, add, relu, dense), (note,) = imported(small("float16"))
    assert (conv.op.dtype) == ("float32")
    assert (conv.op.pad) == ((0, 0, 1, 1))
    assert (dense.op.batch) == (16)
    assert not (dense.op.bias)
    assert (add.op.fn, relu.op.fn) == ("add", "relu")
    assert "a case of its own" in note
    assert imported(small(activation=2))[0][2].op.bounds == (-1, 1)
    assert "stores an input as int8" in imported(small("int8"))[1][0]


def test_dynamic_sizes():
    with pytest.raises(InputError, match="add --dim batch=N --dim t0:1=N"):
        imported(small(dynamic=True))
    (conv, _, relu, dense), _ = imported(PATH, "batch=3", "t0:1=9")
    assert (conv.op.pad, relu.op.output().shape, dense.op.batch) == ((1, 0, 1, 1), (3, 4, 5, 4), 60)


def test_a_model_is_known_by_its_content():
    model = TfliteModel()
    x = model.tensor((2, 5), "float32")
    Path("model.bin").write_bytes(model.serialise([x], [model.operator("TANH", [x], model.tensor((2, 5), "float32"))]))
    assert only_op("model.bin").fn == "tanh"


def test_weights_past_the_end_of_the_file():
    model = tflite.ModelT.InitFromPackedBuf(small().read_bytes())
    vars(model.buffers[1]).update(data=None, offset=5000, size=288)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    PATH.write_bytes(builder.Output().ljust(5288))
    assert imported(PATH)[0][0].op.name == "conv"
    PATH.write_bytes(builder.Output().ljust(5287))
    with pytest.raises(InputError, match="cut short"):
        imported(PATH)


def test_truncation_is_refused_and_no_damage_gives_a_traceback():
    data, refused = small().read_bytes(), 0
    for end in range(0, len(data) - 4, 5):
        PATH.write_bytes(data[:end])
        with pytest.raises(InputError, match=r"^m\.tflite: "):
            imported(PATH)
        PATH.write_bytes(data[:end] + b"\xf0" + data[end + 1 :])
        try:
            imported(PATH)
        except InputError:
            refused += 1
    assert refused


def test_the_reason_names_an_output_of_another_type():
    model = TfliteModel()
    x, y = model.tensor((1, 5), "int8"), model.tensor((1, 5), "int16")
    model.operator("SOFTMAX", [x], y, "Softmax", beta=1.0)
    PATH.write_bytes(model.serialise([x], [y]))
    with pytest.raises(InputError, match="no int8 softmax with an output of int16"):
        imported(PATH)

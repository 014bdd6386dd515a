"""What exporters wrap around ONNX's layers, and models that cannot be read."""

import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from importing import Net, assert_computes, imported, only_op
from onnx import TensorProto, helper
from shapes import every_kind

from nnbench import InputError
from nnbench.backends.libraries import onnx_graph
from nnbench.problems.ops import OPS
from nnbench.workload.sources import read_workloads

MICROSOFT = {"domain": "com.microsoft"}


def conv(net, x, channels=3, **attributes):
    return net.Conv(x, net.draw(3, channels, 3, 3), pads=[1] * 4, **attributes)


def summary(source, *dims):
    cases, left_out = imported(source, *dims)
    return [(case.op.name, case.count) for case in cases], "\n".join(left_out)


def test_the_models_that_nnbench_builds_come_back():
    for case in every_kind(5, 6):
        op = OPS[case["op"]].model_validate({key: value for key, value in case.items() if key not in ("name", "op")})
        if op.name in ("conv", "depthwise", "dense", "pool") and (op.dtype, op.name) != ("float16", "pool"):
            onnx.save(onnx_graph.model(op, {t.name: np.zeros(t.shape, t.dtype) for t in op.inputs()}), "m.onnx")
            back = imported("m.onnx")[0][0].op
            assert (back.dtype, back.flops(), back.output().shape) == (op.dtype, op.flops(), op.output().shape)
            assert (back.inputs()[0].quant, back.output().quant) == (op.inputs()[0].quant, op.output().quant)


def test_equal_layers_merge_and_the_rest_is_listed():
    net = Net()
    y = net.Relu(conv(net, net.Relu(conv(net, net.input(1, 3, 8, 8), name="/stem/Conv"))))
    y = net.Add(net.Clip(conv(net, net.Softsign(net.Softsign(y, name="a"), name="b")), -1.0, 1.0), net.input(3, 1, 1))
    net.MaxPool(net.Unsqueeze(y, [0]), kernel_shape=[1, 1, 1])
    cases, left_out = imported(net.save())
    assert [(case.name, case.count) for case in cases] == [("stem", 2), ("y6", 1), ("y7", 1), ("y8", 1), ("y10", 1)]
    assert [case.op.activation for case in cases[:2]] == ["relu", "none"]
    assert [re.sub(r"[\d.]+% of the work\)", "N)", line) for line in left_out] == [
        "left out: Softsign x2 (a, b): nnbench has no such op (N)",
        "left out, as views or at under 0.1% of the work: Unsqueeze",
    ]


@pytest.mark.parametrize(
    ("kind", "quantised", "expected"),
    [
        ("Relu", False, [("float32", "relu")]),
        ("Relu", True, [("int8", "relu")]),
        ("Sigmoid", False, [("float32", "sigmoid")]),
        ("Sigmoid", True, [("float32", "sigmoid")]),
        ("Abs", False, [("float32", "none"), ("float32", None)]),
    ],
)
def test_a_clamp_joins_a_layer_of_any_type_and_an_approximation_joins_none(kind, quantised, expected):
    net = Net()
    x, w = net.input(values=np.ones((1, 4, 5, 5), "int8" if quantised else "float32")), net.draw(4, 4, 1, 1)
    if quantised:
        x, w = (net.DequantizeLinear(each, 0.5) for each in (x, w.astype("int8")))
    y = getattr(net, kind)(net.Conv(x, w))
    if quantised:
        net.QuantizeLinear(y, 0.5, np.int8(0))
    ops = [case.op for case in imported(net.save())[0] if case.op.name != "cast"]
    assert [(op.dtype, getattr(op, "activation", None)) for op in ops] == expected


def test_nothing_is_fused_over_a_tensor_that_something_else_reads():
    net = Net()
    net.Relu(y := conv(net, net.input(1, 3, 8, 8)))
    assert summary(net.save(y))[0] == [("conv", 1), ("elementwise", 1)]
    net = Net()
    net.Mul(net.Sigmoid(x := net.input(2, 3)), x)
    assert [case.op.fn for case in imported(net.save("y0"))[0]] == ["sigmoid", "mul"]


@pytest.mark.parametrize("fill", [{"mode": "reflect"}, {}])
def test_padding_that_a_window_cannot_give_stays_out(fill):
    net = Net()
    net.MaxPool(net.Pad(net.input(1, 1, 4, 4), [0, 0, 1, 1] * 2, **fill), kernel_shape=[3, 3])
    (pad, pool), _ = imported(net.save())
    assert (pad.op.name, pool.op.height, pool.op.pad) == ("pad", 6, (0, 0, 0, 0))


def heads():
    net = Net(11)
    x = net.input(2, 5, 12, declared=["batch", "tokens", 12])
    sizes = [net.Unsqueeze(net.Gather(net.Shape(x), axis), axes=[0]) for axis in (0, 1)]
    width = net.Cast(net.Div(net.Constant(value=onnx.numpy_helper.from_array(np.float32([12]))), 3.0), to=7)
    split = net.Reshape(x, net.Concat(*sizes, [-1], width, axis=0))
    net.MatMul(net.Transpose(split, perm=[0, 2, 1, 3]), net.Transpose(split, perm=[0, 2, 3, 1]))
    return net.save()


def test_shapes_are_followed_through_arithmetic():
    (*_, case), _ = imported(heads(), "tokens = 7", "batch=2")
    assert case.op.identity() == {"batch": 2, "heads": 3, "m": 7, "n": 7, "k": 4, "transpose_b": True}


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ([], "add --dim batch=N --dim tokens=N"),
        (["batch=1"], r"dynamic tokens \(axis 1 of 'x0'\)"),
        (["batch=1", "tokens=2", "token=3"], "did you mean tokens"),
        (["batch=1", "batch=2"], "already 1"),
        (["batch"], "expected NAME=N"),
        (["batch=-1"], "at least 0"),
    ],
)
def test_bad_dims(dims, message):
    with pytest.raises(InputError, match=message):
        imported(heads(), *dims)


def test_a_dim_needs_only_one_source_to_have_it():
    assert len(read_workloads(["conv", str(heads())], ["batch=1", "tokens=2"])) == 2
    with pytest.raises(InputError, match="every size is fixed"):
        imported("resnet50", "batch=1")


def test_dimensions_without_names():
    net = Net()
    conv(net, net.input(1, 3, 8, 8, declared=[None, 3, -1, 8]))
    with pytest.raises(InputError, match="--dim batch=N --dim x0:2=N"):
        imported(net.save())
    assert only_op(net.save(), "x0:0=4", "x0:2=9").output().shape == (4, 3, 9, 8)


def test_sizes_that_the_model_cannot_take():
    net = Net()
    net.Relu(net.Reshape(net.input(1, 6, declared=["n", 6]), [2, 3]))
    with pytest.raises(InputError, match=r"\[2, 6\] does not fit \[2, 3\]; check that the model takes n=2"):
        imported(net.save(), "n=2")


def test_external_data_is_never_opened():
    net = Net()
    conv(net, net.input(1, 3, 8, 8))
    onnx.save(net.model(), "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    Path("weights").unlink()
    assert only_op("m.onnx").out_channels == 3


def test_local_functions_are_inlined():
    net = Net()
    body = [helper.make_node("Conv", ["x", "w"], ["t"], pads=[1] * 4), helper.make_node("Relu", ["t"], ["y"])]
    net.functions.append(helper.make_function("local", "Block", ["x", "w"], ["y"], body, [helper.make_opsetid("", 20)]))
    w = net.draw(3, 3, 3, 3)
    net.Block(net.Block(net.input(1, 3, 8, 8), w, domain="local"), w, domain="local")
    (case,), left_out = imported(net.save())
    assert (case.op.activation, case.count, left_out) == ("relu", 2, [])


def test_a_branch_is_followed_where_shapes_decide_it():
    def build(condition):
        net = Net()
        y = conv(net, net.input(1, 3, 8, 8, declared=["n", 3, 8, 8]))
        branches = {
            f"{side}_branch": helper.make_graph(
                [helper.make_node(kind, [y], [side])], side, [], [helper.make_tensor_value_info(side, 1, None)]
            )
            for side, kind in (("then", "Tanh"), ("else", "Sigmoid"))
        }
        net.Relu(y), net.If(condition(net, y), **branches)
        return net.save("y1")

    fixed = build(lambda net, y: net.Equal(net.Shape(y, end=1), [1]))
    assert [imported(fixed, f"n={n}")[0][-1].op.fn for n in (1, 2)] == ["tanh", "sigmoid"]
    cases, left_out = summary(build(lambda net, y: net.Cast(net.input(values=np.array(1)), to=9)), "n=1")
    assert cases == [("conv", 1), ("elementwise", 1)]
    assert "If (y3): what runs in its subgraphs depends on the data" in left_out


def test_after_an_unknown_op_only_stated_shapes_serve():
    net = Net()
    net.Tanh(net.Mystery(net.Relu(net.input(2, 3, declared=["n", 3])), domain="local"))
    assert "Tanh (y2): its shape is unknown, as ONNX cannot tell that of the Mystery" in summary(net.save(), "n=2")[1]
    model = net.model()
    model.graph.value_info.append(helper.make_tensor_value_info("y1", TensorProto.FLOAT, ["n", 5]))
    onnx.save(model, "m.onnx")
    assert imported("m.onnx", "n=2")[0][1].op.output().shape == (2, 5, 1, 1)


def test_onnx_runtimes_fused_operators():
    net = Net()
    x, w = net.input(1, 3, 5, 5), 3 * net.draw(4, 3, 3, 3)
    net.FusedConv(x, w, activation="Clip", activation_params=[0.0, 6.0], **MICROSOFT)
    assert_computes(only_op(net.save()), net.run(), x=net.values[x], w=w)
    net = Net()
    net.FusedMatMul(a := net.input(2, 3, 4), b := net.input(2, 5, 4), transB=1, alpha=0.5, **MICROSOFT)
    assert_computes(only_op(net.save()), net.run(), a=net.values[a], b=net.values[b])
    net = Net()
    net.SkipLayerNormalization(x := net.input(1, 2, 8), x, scale := net.draw(8), bias := net.draw(8), **MICROSOFT)
    (add, norm), _ = imported(net.save())
    assert add.op.fn == "add"
    assert_computes(norm.op, net.run(), x=2 * net.values[x], scale=scale, bias=bias)


def test_approximations_of_quantised_layers_are_listed():
    net = Net()
    x = net.input(values=np.zeros((2, 6), "uint8"))
    y = net.Cast(net.MatMulInteger(x, np.zeros((6, 20), "uint8"), np.uint8(3), np.uint8(9)), to=1)
    y = net.Add(net.Mul(y, net.Mul(net.input(1), 0.1)), net.draw(20))
    w = net.DequantizeLinear(np.zeros((20, 20), "int8"), abs(net.draw(20)))
    y = net.DequantizeLinear(net.QuantizeLinear(net.MatMul(y, w), 0.5, np.int8(1)), 0.5, np.int8(1))
    net.QuantizeLinear(net.MatMul(y, w), 0.5, np.int8(2))
    (cases, notes), sizes = imported(net.save()), {"batch": 2, "channels": 20, "out_channels": 20}
    assert [case.op.identity() for case in cases] == [
        {"dtype": "uint8", "y_dtype": "float32", "x_zero_point": 3, "w_zero_point": 9} | sizes | {"channels": 6},
        sizes | {"bias": False, "w_dtype": "int8"},
        cases[2].op.identity() | {"y_dtype": "int8"},
        sizes | {"bias": False, "dtype": "int8", "x_zero_point": 1, "y_zero_point": 2},
    ]
    assert (cases[2].op.name, cases[2].op.dtype) == ("cast", "float32")
    for words in ("its scales are nnbench's", "scales differ by channel"):
        assert words in "".join(notes)


@pytest.mark.parametrize(("dtype", "reason"), [("float64", "no float64"), ("int8", "plain integers")])
def test_a_model_with_nothing_to_run_says_why(dtype, reason):
    net = Net()
    net.Add(x := net.input(values=np.ones((2, 2), dtype)), x)
    with pytest.raises(InputError, match=f"holds nothing that nnbench can run; left out: Add .* {reason}"):
        imported(net.save())


def test_every_truncation_is_refused_and_no_damage_gives_a_traceback():
    net = Net()
    net.MaxPool(net.Relu(net.Conv(net.input(1, 1, 4, 4), net.draw(1, 1, 1, 1), strides=[1, 1])), kernel_shape=[2, 2])
    model = net.model()
    del model.opset_import[1:]
    data, refused = model.SerializeToString(), 0
    for end in range(len(data)):
        Path("m.onnx").write_bytes(data[:end])
        with pytest.raises(InputError, match=r"^m\.onnx: "):
            imported("m.onnx")
        for byte in (0, 1, 200):
            Path("m.onnx").write_bytes(data[:end] + bytes([byte]) + data[end + 1 :])
            try:
                imported("m.onnx")
            except InputError:
                refused += 1
    assert refused > len(data)


@pytest.mark.parametrize(
    ("name", "package", "module", "extra"),
    [("m.onnx", "onnx", "onnx.reader", "onnx"), ("m.tflite", "ai_edge_litert", "litert.reader", "litert")],
)
def test_a_missing_package_names_the_extra(name, package, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"nnbench.workload.importers.{module}", raising=False)
    Path(name).write_bytes(b"model")
    with pytest.raises(InputError, match=f"install nnbench's {extra} extra"):
        imported(name)

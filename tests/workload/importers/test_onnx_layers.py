"""An imported layer computes what ONNX Runtime computes for its source."""

import math
import random

import numpy as np
import pytest
from importing import Net, assert_computes, imported, only_op

MICROSOFT = {"domain": "com.microsoft"}


@pytest.fixture
def nets(request):
    """Empty models, each with its own random numbers."""

    def make(count, opsets=(20,)):
        rng = random.Random(request.node.name)
        return ((Net(rng.choice(opsets), seed), rng) for seed in range(count))

    return make


def window(rng, rank, dilates=True):
    kernel = [rng.randint(1, 4) for _ in range(rank)]
    attributes = {"kernel_shape": kernel, "strides": [rng.randint(1, 3) for _ in kernel]}
    if scheme := rng.choice(["", "", "", "VALID", "SAME_UPPER", "SAME_LOWER"]):
        # ONNX Runtime refuses automatic padding with dilation, and takes it below 0 where windows leave gaps.
        return attributes | {"auto_pad": scheme, "strides": list(map(min, attributes["strides"], kernel))}
    dilations = {"dilations": [rng.randint(1, 2) for _ in kernel]} if dilates else {}
    return attributes | dilations | {"pads": [rng.randrange(size) for size in kernel * 2]}


def test_convolution_with_its_neighbours(nets):
    for net, rng in nets(120, (11, 20)):
        rank, groups = rng.choice([1, 2, 2]), rng.randint(1, 3)
        depth, filters, attributes = rng.randint(1, 3), groups * rng.randint(1, 3), window(rng, rank)
        y = x = net.input(rng.randint(1, 2), groups * depth, *(rng.randint(7, 11) for _ in range(rank)))
        if rng.random() < 0.3:
            y = net.Pad(x, [0 if axis < 2 else rng.randint(0, 2) for axis in [*range(rank + 2)] * 2])
        w, bias = net.draw(filters, depth, *attributes["kernel_shape"]), net.draw(filters) * rng.randint(0, 1)
        y = net.Conv(y, w, *[bias][: int(bias.any())], group=groups, **attributes)
        if rng.random() < 0.3:
            bias = bias + (shift := net.draw(filters))
            y = net.Add(shift.reshape(-1, *[1] * rank), y)
        if rng.random() < 0.3:
            scale, shift, mean, variance = *net.draw(3, filters), 1 + abs(net.draw(filters))
            y, gain = net.BatchNormalization(y, scale, shift, mean, variance), scale / np.sqrt(variance + 1e-5)
            w, bias = (w.T * gain).T, (bias - mean) * gain + shift
        rng.choice([str, net.Relu, lambda y, net=net: net.Clip(y, 0.0, 6.0)])(y)
        op = only_op(net.save())
        assert (op.name, op.bias) == ("depthwise" if groups > 1 and depth == 1 else "conv", bias.any())
        assert_computes(op, net.run(), x=net.values[x], w=w, bias=bias)


def test_pooling(nets):
    for net, rng in nets(200, (11, 19, 22)):
        rank, kind = rng.choice([1, 2, 2]), rng.choice(["MaxPool", "AveragePool"])
        attributes = window(rng, rank, kind == "MaxPool" or net.opset >= 19)
        attributes["ceil_mode"] = rng.randint(0, 1)
        counted = {"count_include_pad": rng.randint(0, 1)} if kind == "AveragePool" else {}
        x = net.input(2, 2, *(rng.randint(7, 11) for _ in range(rank)))
        getattr(net, kind)(x, **attributes, **counted)
        op, y = only_op(net.save()), net.run()
        assert op.out_size[-rank:] == y.shape[2:]
        assert_computes(op, y, x=net.values[x])


@pytest.mark.parametrize(
    "build",
    [
        lambda net, x: net.GlobalAveragePool(x),
        lambda net, x: net.GlobalMaxPool(x),
        lambda net, x: net.ReduceMean(x, [-1, -2], keepdims=0),
        lambda net, x: net.ReduceMax(x, [2, 3]),
        lambda net, x: net.AveragePool(net.Pad(x, [0, 0, 1, 0, 0, 0, 2, 1]), kernel_shape=[3, 3]),
        lambda net, x: net.MaxPool(net.Pad(x, [0, 0, 1, 0, 0, 0, 2, 1], -math.inf), kernel_shape=[3, 3]),
    ],
)
def test_other_ways_to_pool(build):
    build(net := Net(), x := net.input(2, 3, 5, 4))
    assert_computes(only_op(net.save()), net.run(), x=net.values[x])


def test_gemm(nets):
    for net, rng in nets(80):
        m, n, k = rng.sample(range(2, 8), 3)
        flips, alpha, beta = (
            [rng.randint(0, 1) for _ in "ab"],
            rng.choice([1.0, 1.0, 0.3]),
            rng.choice([1.0, 0.0, -2.0]),
        )
        a, b = net.draw(*(m, k)[:: 1 - 2 * flips[0]]), net.draw(*(k, n)[:: 1 - 2 * flips[1]])
        c = net.draw(*rng.choice([(n,), (1, n), (m, n), (m, 1)]))
        second = rng.choice([b, net.input(values=b)])
        net.Gemm(net.input(values=a), second, c, alpha=alpha, beta=beta, transA=flips[0], transB=flips[1])
        (case,), notes = imported(net.save())
        if case.op.name == "dense":
            assert_computes(case.op, net.run(), x=a, w=b if flips[1] else b.T, bias=c)
        else:
            assert_computes(case.op, net.run(), a=a, b=b, c=np.broadcast_to(c, (m, n)))
        assert bool(notes) == (case.op.name == "matmul" and beta != 0 and c.shape != (m, n))


def test_matmul_with_transposes_factors_and_broadcasting(nets):
    for net, rng in nets(120):
        m, n, k = rng.sample(range(2, 8), 3)
        lead, names, arrays = [rng.randint(2, 3) for _ in range(rng.randint(0, 3))], [], []
        for shape in ((m, k), (k, n)):
            own, flip = [rng.choice([size, size, 1]) for size in lead[rng.choice([0, 0, 1]) :]], rng.random() < 0.4
            arrays.append(net.draw(*own, *shape[:: -1 if flip else 1]))
            name = net.input(values=arrays[-1])
            name = net.Transpose(name, perm=[*range(len(own)), len(own) + 1, len(own)]) if flip else name
            names.append(net.Mul(0.7, name) if rng.random() < 0.3 else name)
        y = net.MatMul(*names)
        if rng.random() < 0.5:
            net.Div(y, 8.0)
        ((case,), notes), y = imported(net.save()), net.run()
        if notes:
            assert "is broadcast" in "".join(notes)
            a, b = (np.broadcast_to(each, y.shape[:-2] + each.shape[-2:]) for each in arrays)
            arrays = [a, b.reshape(case.op.matrices, -1, *b.shape[-2:])[:, 0]]
        assert_computes(case.op, y, a=arrays[0], b=arrays[1])


@pytest.mark.parametrize(("first", "second"), [((5,), (5, 3)), ((2, 4, 5), (5,)), ((5,), (2, 5, 1))])
def test_matmul_of_a_vector(first, second):
    net = Net()
    net.MatMul(a := net.input(*first), b := net.input(*second))
    (case,), _ = imported(net.save())
    assert_computes(case.op, net.run(), a=np.resize(net.values[a], case.op.inputs()[0].size), b=net.values[b])


def test_matmul_with_weights_and_a_bias_is_dense():
    net = Net()
    x, w, bias = net.input(2, 7, 5), net.draw(3, 5), net.draw(3)
    net.Relu(net.Add(bias, net.MatMul(x, net.Transpose(w))))
    op = only_op(net.save())
    assert (op.name, op.batch) == ("dense", 14)
    assert_computes(op, net.run(), x=net.values[x], w=w, bias=bias)


def test_softmax_on_any_axis(nets):
    for net, rng in nets(50, (11, 13)):
        shape = rng.sample(range(2, 7), rng.randint(2, 5))
        net.Softmax(x := net.input(*shape), **rng.choice([{}, {"axis": rng.randrange(-len(shape), len(shape))}]))
        op = only_op(net.save())
        assert_computes(op, op.output().to_logical(net.run()), x=op.output().to_logical(net.values[x]))


def test_a_resize_is_exact_or_says_that_it_is_not(nets):
    exact = 0
    for net, rng in nets(150, (13, 19)):
        x, factors = net.input(1, 2, 4, 6), [rng.choice([0.25, 0.5, 1, 1.375, 2, 2, 3]) for _ in "hw"]
        sizes = [1, 2, int(4 * factors[0]), int(6 * factors[1])]
        net.Resize(
            *(x, "", *rng.choice([[np.float32([1, 1, *factors])], ["", sizes]])),
            mode=rng.choice(["nearest", "linear"]),
            nearest_mode=rng.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
            coordinate_transformation_mode=rng.choice(
                ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
            ),
        )
        ((case,), notes), y = imported(net.save()), net.run()
        assert np.allclose(case.op.reference({"x": net.values[x]}), y, atol=1e-5) == (not notes), net.nodes[-1]
        exact += not notes
    assert 75 < exact < 150


@pytest.mark.parametrize("opset", [9, 10])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_upsampling(opset, mode):
    net = Net(opset)
    (net.Upsample if opset == 9 else net.Resize)(x := net.input(1, 2, 4, 5), np.float32([1, 1, 2, 3]), mode=mode)
    assert_computes(only_op(net.save()), net.run(), x=net.values[x])


def tanh_gelu(net, x, cubic=0.044715):
    inner = net.Mul(net.Add(x, net.Mul(net.Pow(x, 3.0), cubic)), 0.7978845608)
    return net.Mul(net.Mul(x, 0.5), net.Add(net.Tanh(inner), 1.0))


@pytest.mark.parametrize(
    ("fn", "build"),
    [
        ("gelu", lambda net, x: net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, 2**0.5)), 1.0)), 0.5)),
        ("gelu", lambda net, x: net.Mul(net.Mul(0.5, x), net.Add(1.0, net.Erf(net.Mul(x, 0.70711))))),
        ("gelu", lambda net, x: net.Gelu(x)),
        ("gelu", lambda net, x: net.Gelu(x, **MICROSOFT)),
        ("gelu_tanh", tanh_gelu),
        ("gelu_tanh", lambda net, x: net.Gelu(x, approximate="tanh")),
        ("gelu_tanh", lambda net, x: net.FastGelu(x, **MICROSOFT)),
        ("silu", lambda net, x: net.Mul(net.Sigmoid(x), x)),
        ("silu", lambda net, x: net.QuickGelu(x, alpha=1.0, **MICROSOFT)),
        ("relu", lambda net, x: net.Clip(x, 0.0)),
        ("relu6", lambda net, x: net.Clip(x, 0.0, 6.0)),
        ("sigmoid", lambda net, x: net.Sigmoid(x)),
        ("tanh", lambda net, x: net.Tanh(x)),
        ("add", lambda net, x: net.Sum(x, x)),
        ("mul", lambda net, x: net.Mul(x, x)),
    ],
)
def test_functions(fn, build):
    net = Net()
    build(net, net.input(values=(x := 4 * net.draw(2, 3, 9))))
    op = only_op(net.save())
    assert op.fn == fn
    assert_computes(op, net.run(), 2e-5, x=x, x2=x)


def test_arithmetic_that_only_resembles_a_function_is_not_taken_for_it():
    for build in (lambda net, x: tanh_gelu(net, x, 0.05), lambda net, x: net.Mul(x, net.Sigmoid(net.Mul(x, 1.702)))):
        build(net := Net(), net.input(2, 8))
        cases, _ = imported(net.save())
        assert {case.op.fn for case in cases} <= {"tanh", "sigmoid", "add", "mul"}
        assert len(cases) > 2


def mean(net, x):
    return net.ReduceMean(x, [-1])


def torch_norm(net, x, scale, bias):
    centred = net.Sub(x, mean(net, x))
    net.Add(net.Mul(net.Div(centred, net.Sqrt(net.Add(mean(net, net.Pow(centred, 2.0)), 0.01))), scale), bias)


def keras_norm(net, x, scale, bias):
    centred = net.Sub(x, average := mean(net, x))
    gain = net.Mul(net.Reciprocal(net.Sqrt(net.Add(mean(net, net.Mul(centred, centred)), 0.01))), scale)
    net.Add(net.Mul(x, gain), net.Sub(bias, net.Mul(average, gain)))


def llama_norm(net, x, scale, bias):
    net.Mul(scale, net.Mul(x, net.Div(1.0, net.Sqrt(net.Add(mean(net, net.Pow(x, 2.0)), 0.01)))))


@pytest.mark.parametrize(
    "build",
    [
        torch_norm,
        keras_norm,
        llama_norm,
        lambda net, *operands: net.LayerNormalization(*operands, epsilon=0.01),
        lambda net, x, scale, bias: net.SimplifiedLayerNormalization(x, scale, epsilon=0.01),
    ],
)
def test_normalisation(build):
    net = Net()
    build(net, x := net.input(2, 3, 8), scale := net.draw(8), bias := net.draw(8))
    op = only_op(net.save())
    assert (op.batch, op.epsilon) == (6, 0.01)
    assert_computes(op, net.run(), x=net.values[x], scale=scale, bias=bias)


def test_lstm():
    net = Net()
    x, w, r, bias = net.input(4, 2, 5), net.draw(1, 12, 5), net.draw(1, 12, 3), net.draw(1, 24)
    net.LSTM(x, w, r, bias, "", np.zeros((1, 2, 3), "float32"), hidden_size=3)
    assert_computes(only_op(net.save()), net.run(), x=net.values[x], w0=w, r0=r, bias0=bias)


@pytest.mark.parametrize("form", ["QDQ", "QLinearConv", "QLinearMatMul", "QGemm"])
def test_quantised_layers(form, nets):
    for net, rng in nets(12):
        dtype, signed = rng.choice([("uint8", False), ("uint8", True), ("int8", True)])
        low, image = np.iinfo(dtype).min, form in ("QDQ", "QLinearConv")
        x = net.rng.integers(low, low + 256, (1, 2, 5, 5) if image else (4, 6)).astype(dtype)
        w = net.rng.integers(-60, 60, (3, 2, 3, 3) if image else (3, 6)) + (0 if signed else 120)
        w, bias = w.astype("int8" if signed else "uint8"), net.rng.integers(-999, 999, 3).astype("int32")
        scales = np.float32([0.01, 0.02, 0.015] if signed else 0.01)
        first = net.input(values=x), np.float32(0.02), np.array(low + rng.randint(100, 150), dtype)
        second = w if image else w.T, scales, np.full(scales.shape, 0 if signed else 120, w.dtype)
        result = np.float32(0.2), np.array(low + rng.randint(100, 150), dtype)
        if form == "QDQ":
            real = (net.DequantizeLinear(*each, axis=0) for each in (first, second, (bias, scales * first[1])))
            net.QuantizeLinear(net.Relu(net.Conv(*real, pads=[1, 0, 0, 1])), *result)
        elif form == "QGemm":
            net.QGemm(*first, *second, bias, *result, **MICROSOFT)
        else:
            getattr(net, form)(*first, *second, *result, *[bias][: int(image)])
        (case,), notes = imported(net.save())
        assert (case.op.dtype, case.op.dtype_of("w"), notes) == (dtype, w.dtype.name, [])
        stored = {"x": x, "w": w, "bias": bias}
        y = case.op.output().real(net.run())
        assert_computes(case.op, y, 0.1001, **{each.name: each.real(stored[each.name]) for each in case.op.inputs()})


@pytest.mark.parametrize("model", [12, 20])
@pytest.mark.parametrize(
    ("own", "channels"),
    [({"opset": 13}, 4), ({"opset": 11}, 4), ({"opset": 13, "axis": 1}, 3), ({"opset": 11, "axis": 1}, 12)],
)
def test_a_quantised_softmax_follows_its_own_opset(model, own, channels):
    net = Net(model)
    x = net.input(values=net.rng.integers(0, 40, (2, 3, 4)).astype("uint8"))
    net.QLinearSoftmax(x, 0.1, np.uint8(0), 1 / 256, np.uint8(0), **own, **MICROSOFT)
    op = only_op(net.save())
    assert op.channels == channels
    assert abs(net.run().sum() / 256 - 24 / channels) < 0.1

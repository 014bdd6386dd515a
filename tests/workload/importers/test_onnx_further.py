"""Attention, integer weights and the ops on any shape compute what ONNX Runtime computes for their source."""

import numpy as np
import pytest
from importing import MICROSOFT, Net, assert_computes, imported, only_op, split_heads

BYTE = np.uint8


def the_case(net, name):
    (op,) = (case.op for case in imported(net.save())[0] if case.op.name == name)
    return op


@pytest.mark.parametrize("mask", ["none", "triangle", "where", "input"])
def test_attention_that_is_written_out(mask):
    net = Net()
    names = {"q": net.input(2, 4, 5, 8), "k": net.input(2, 2, 7, 8), "v": net.input(2, 2, 7, 8)}
    k, v = (net.Reshape(net.Expand(net.Unsqueeze(names[each], [2]), [2, 2, 2, 7, 8]), [2, 4, 7, 8]) for each in "kv")
    scores, seen = net.Div(net.MatMul(names["q"], net.Transpose(k, perm=[0, 1, 3, 2])), 3.0), np.tri(5, 7, 2, bool)
    if mask == "input":
        names["mask"] = net.input(2, 1, 5, 7)
    if mask == "where":
        scores = net.Where(seen, scores, -1e9)
    elif mask != "none":
        scores = net.Add(scores, names.get("mask", np.where(seen, 0, -np.inf).astype("float32")))
    net.MatMul(net.Softmax(scores), v)
    op = the_case(net, "attention")
    assert (op.kv_heads, op.causal, op.mask) == (2, mask in ("triangle", "where"), mask == "input")
    assert_computes(op, net.run(), **{key: net.values[name] for key, name in names.items()})


@pytest.mark.parametrize("options", [{}, {"is_causal": 1}, {"scale": 0.6}])
def test_onnxs_attention(options):
    net = Net(23)
    net.Attention(net.input(1, 4, 5, 16), net.input(1, 2, 5, 16), net.input(1, 2, 5, 16), **options)
    assert_computes(only_op(net.save()), net.run(), **dict(zip("qkv", net.values.values(), strict=True)))


def test_onnx_runtimes_attention():
    net = Net()
    net.MultiHeadAttention(*(net.input(2, 5, 32) for _ in "qkv"), num_heads=4, unidirectional=1, **MICROSOFT)
    q, k, v = (split_heads(each, 4) for each in net.values.values())
    assert_computes(only_op(net.save()), split_heads(net.run(), 4), q=q, k=k, v=v)

    net = Net()
    fresh, cache = [net.input(1, 1, width) for width in (64, 32, 32)], [net.input(1, 2, 9, 16) for _ in "kv"]
    net.GroupQueryAttention(*fresh, *cache, np.int32([9]), np.int32(10), num_heads=4, kv_num_heads=2, **MICROSOFT)
    net.nodes[-1].output.extend(["keys", "values"])
    q, *new, keys, values = net.values.values()
    k, v = (np.concatenate([old, split_heads(each, 2)], 2) for old, each in zip((keys, values), new, strict=True))
    assert_computes(only_op(net.save()), split_heads(net.run(), 4), q=split_heads(q, 4), k=k, v=v)

    net = Net()
    net.Attention(net.input(2, 5, 32), net.draw(32, 96), net.draw(96), num_heads=4, **MICROSOFT)
    assert (the_case(net, "dense").out_channels, the_case(net, "attention").head_size) == (96, 8)


def test_weights_of_four_bits():
    net = Net()
    x, codes, scales = net.input(2, 3, 64), net.rng.integers(0, 16, (5, 64)).astype(BYTE), abs(net.draw(5, 2))
    packed = (codes[:, ::2] | codes[:, 1::2] << 4).reshape(5, 2, 16)
    net.Add(net.MatMulNBits(x, packed, scales, K=64, N=5, bits=4, block_size=32, **MICROSOFT), bias := net.draw(5))
    assert_computes(only_op(net.save()), net.run(), x=net.values[x], w=codes - 8.0, w_scales=scales, bias=bias)


@pytest.mark.parametrize(("last", "reduced"), [(64, True), (-64, True), (65, None), (-65, None)])
def test_dynamic_quantisation(last, reduced):
    net = Net()
    x, w = net.input(4, 16), net.rng.integers(-60, 60, (16, 3)).astype("int8")
    w[-1, -1] = last
    steps = net.DynamicQuantizeLinear(x)
    net.nodes[-1].output.extend(["scale", "zero"])
    net.Mul(net.Cast(net.MatMulInteger(steps, w, "zero"), to=1), net.Mul("scale", 0.01))
    op = only_op(net.save())
    assert op.dynamic
    assert op.w_reduced is reduced
    assert_computes(op, net.run(), x=net.values[x], w=w.T, w_scales=np.full(3, 0.01))


@pytest.mark.parametrize("small", [(), (5,), (4, 1), (3, 1, 1), (2, 1, 4, 5), (2, 3, 1, 1)])
@pytest.mark.parametrize("lead", [(), (2,)])
def test_broadcasts(small, lead):
    net = Net()
    net.Sub(x := net.input(*lead, 2, 3, 4, 5), x2 := net.input(values=np.asarray(net.draw(*small))))
    assert_computes(only_op(net.save()), net.run(), x=net.values[x], x2=net.values[x2])


@pytest.mark.parametrize(
    "build",
    [
        lambda net, x: net.Transpose(x, perm=[2, 0, 3, 1]),
        lambda net, x: net.Concat(x, x, axis=-2),
        lambda net, x: net.Slice(x, [0, 0], [2, 5], [1, -1], [1, 2]),
        lambda net, x: net.Pad(x, [0, 0, 1, 2, 0, 1, 0, 1], mode="edge"),
        lambda net, x: net.ReduceSum(x, [0, -1]),
        lambda net, x: net.Cast(x, to=10),
        lambda net, x: net.LeakyRelu(x, alpha=0.3),
        lambda net, x: net.Clip(x, -0.5, 1.0),
        lambda net, x: net.Div(net.Mul(x, net.Clip(net.Add(x, 3.0), 0.0, 6.0)), 6.0),
    ],
)
def test_layers_without_weights(build):
    build(net := Net(), x := net.input(2, 3, 4, 5))
    assert_computes(only_op(net.save()), net.run(), 1e-3, x=net.values[x], x2=net.values[x])


def test_layers_with_weights():
    net = Net()
    x, w = net.input(1, 4, 5, 6), net.draw(4, 3, 3, 2)
    y = net.ConvTranspose(x, w, group=2, strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 0])
    net.Mul(y, net.Sigmoid(y))
    assert_computes(only_op(net.save()), net.run(), x=net.values[x], w=w)
    net = Net()
    net.BatchNormalization(x := net.input(2, 3, 4, 5), *(constants := abs(net.draw(4, 3))), epsilon=0.0)
    scale = constants[0] / np.sqrt(constants[3])
    assert_computes(
        only_op(net.save()), net.run(), x=net.values[x], scale=scale, bias=constants[1] - constants[2] * scale
    )


def test_running_sums_and_the_largest_elements():
    net = Net()
    net.CumSum(net.input(2, 5, 3), np.array(1), reverse=1)
    (case,), (line,) = imported(net.save())
    assert (case.op.name, case.op.axis, line.endswith("nnbench ignores its reverse=1")) == ("cumsum", 1, True)

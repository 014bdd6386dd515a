"""What a graph's node states is followed, or is listed as approximated."""

import random

import flatbuffers
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as tflite
from importing import MICROSOFT, Net, assert_computes, imported, only_op, split_heads
from litert_models import PATH
from onnx import helper
from onnx.reference import ReferenceEvaluator

from nnbench.backends.libraries.litert.flatbuffer import TfliteModel
from nnbench.workload.importers.fields import Fields, ignored


def reasons(source):
    return [line.partition("): ")[2] for line in imported(source)[1] if line.startswith("approximated")]


def test_only_what_is_neither_read_nor_irrelevant_is_unread():
    fields = Fields({"a": 1, "b": 1.0, "c": 2, "d_id": 3, "e": [4], "f": True})
    assert (fields.get("a"), "c" in fields) == (1, True)
    assert fields.unread("b=1, c=1, *_id") == ["c=2", "e", "f=true"]
    assert ignored([]) == []
    assert ignored(list(map(str, range(23))))[0].endswith("18, 19 and 3 more")


def test_a_left_window_counts_the_keys_before_the_querys_own():
    net = Net(25)
    net.Attention(*(net.input(1, declared=[1, 8, 2048, 64]) for _ in "qkv"), is_causal=1, left_window_size=127)
    op = only_op(net.save())
    assert (op.causal, op.window) == (True, 128)


def test_a_window_is_exact_or_says_that_it_is_not():
    rng, exact = random.Random(0), 0
    for _ in range(60):
        net, causal, past = Net(25), rng.randint(0, 1), rng.choice([0, 3])
        left, right = rng.choice([-1, 0, 1, 2]), -1 if causal else rng.choice([-1, 0, 1, 2])
        fresh = [net.input(1, 2, 6, 4) for _ in "qkv"]
        cache = [net.input(1, 2, past, 4) for _ in "kv" if past]
        net.Attention(*fresh, "", *cache, is_causal=causal, left_window_size=left, right_window_size=right)
        (case,), lines = imported(net.save())
        assert bool(lines) == (not causal and right not in (0, left))
        if not lines:
            q, k, v, *old = net.values.values()
            k, v = (np.concatenate(each, 2) for each in zip(old, (k, v), strict=True)) if past else (k, v)
            assert_computes(case.op, ReferenceEvaluator(net.model()).run(None, net.values)[0], q=q, k=k, v=v)
            exact += 1
    assert exact > 30


def grouped(more=None, queries=1, past=9, cache="float32", **attributes):
    """`more` gives the shapes of optional inputs, by their index."""
    net = Net()
    fresh = [net.input(1, queries, width) for width in (64, 32, 32)]
    caches = [net.input(values=net.draw(1, 2, past, 16).astype(cache)) if past else "" for _ in "kv"]
    lengths = np.int32([past + queries - 1]), np.int32(past + queries)
    optional = [net.input(*more[at]) if at in more else "" for at in range(7, max(more or [0]) + 1)]
    net.GroupQueryAttention(
        *fresh, *caches, *lengths, *optional, num_heads=4, kv_num_heads=2, **attributes, **MICROSOFT
    )
    net.nodes[-1].output.extend(["keys", "values"])
    return net


@pytest.mark.parametrize(
    ("more", "attributes"), [({}, {}), ({}, {"causal": 0}), ({}, {"local_window_size": 2}), ({10: (1, 1, 5, 5)}, {})]
)
def test_group_query_attention_computes_what_onnx_runtime_does(more, attributes):
    net = grouped(more, queries=5, past=0, **attributes)
    q, k, v, *masks = net.values.values()
    heads = {"q": split_heads(q, 4), "k": split_heads(k, 2), "v": split_heads(v, 2), "mask": masks}
    assert_computes(only_op(net.save()), split_heads(net.run(), 4), **heads)


def test_its_norms_and_its_rotary_embedding_are_cases():
    net = grouped({7: (10, 4), 8: (10, 4), 14: (16,), 15: (16,)}, do_rotary=1, k_norm_epsilon=0.5)
    (q_norm, k_norm, q_rope, k_rope, _), lines = imported(net.save())
    assert [(each.op.batch, each.op.channels, each.op.epsilon) for each in (q_norm, k_norm)] == [
        *((4, 16, 1e-6), (2, 16, 0.5))
    ]
    assert [(each.op.heads, each.op.head_size, each.op.turned) for each in (q_rope, k_rope)] == [(4, 16, 8), (2, 16, 8)]
    assert lines == []


@pytest.mark.parametrize(("more", "attributes"), [({11: (4,)}, {}), ({}, {"smooth_softmax": 1})])
def test_its_sinks_and_its_cap_are_followed(more, attributes):
    (case,), lines = imported(grouped(more, softcap=30.0, **attributes).save())
    assert (case.op.sinks, case.op.softcap, lines) == (True, 30, [])


INT8 = {"cache": "int8", "k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR", "kv_cache_bit_width": 8}


@pytest.mark.parametrize(
    ("more", "attributes", "said"),
    [
        ({12: (1,), 13: (1,)}, INT8, "its KV cache is float32, and the model's is int8"),
        ({10: (1, 4, 1, 10)}, {}, "its mask has one value for each query and key, and the model's has another shape"),
        ({}, {"sliding_window_cache": 1}, "nnbench ignores its sliding_window_cache=1"),
        ({20: (1,)}, {"novel": "yes"}, "nnbench ignores its novel=yes, input 20"),
    ],
)
def test_what_group_query_attention_cannot_follow(more, attributes, said):
    assert reasons(grouped(more, **attributes).save()) == [said]


def stated(net, *shape):
    """Saves it with the shape of its output, which ONNX does not infer for a node that it refuses."""
    model = net.model()
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(model.graph.output[0].name, 1, shape))
    onnx.save(model, "net.onnx")
    return "net.onnx"


NODES = {
    "Relu": lambda net, x: net.Relu(x),
    "Softmax": lambda net, x: net.Softmax(x),
    "MatMul": lambda net, x: net.MatMul(x, net.draw(32, 32)),
    "Conv": lambda net, x: net.Conv(x, net.draw(4, 4, 1), net.draw(4), kernel_shape=[1]),
    "LayerNormalization": lambda net, x: net.LayerNormalization(x, net.draw(32), net.draw(32), stash_type=1),
    "Attention": lambda net, x: net.Attention(x, x, x, q_num_heads=2, kv_num_heads=2),
    "MultiHeadAttention": lambda net, x: net.MultiHeadAttention(x, x, x, num_heads=2, **MICROSOFT),
    "BiasGelu": lambda net, x: net.BiasGelu(x, net.draw(32), **MICROSOFT),
    "FusedMatMul": lambda net, x: net.FusedMatMul(x, net.draw(32, 32), **MICROSOFT),
    "Skip": lambda net, x: net.SkipLayerNormalization(x, x, net.draw(32), net.draw(32), **MICROSOFT),
    "MatMulNBits": lambda net, x: net.MatMulNBits(
        x, np.zeros((32, 1, 16), "uint8"), net.draw(32), K=32, N=32, block_size=32, **MICROSOFT
    ),
    "folded": lambda net, x: net.Relu(net.MatMul(x, net.draw(32, 32))),
    "view": lambda net, x: net.Identity(net.Tanh(x)),
}


@pytest.mark.parametrize("name", NODES)
@pytest.mark.parametrize("added", ["nothing", "attribute", "input"])
def test_anything_new_on_any_onnx_node_is_listed(name, added):
    NODES[name](net := Net(23), x := net.input(2, 4, 32))
    node = net.nodes[-1]
    if added == "attribute":
        node.attribute.append(helper.make_attribute("novel", 3))
    elif added == "input":
        node.input.extend([""] * (17 - len(node.input)) + [x])
    expected = {"attribute": ["nnbench ignores its novel=3"], "input": ["nnbench ignores its input 17"]}
    assert reasons(stated(net, 2, 4, 32)) == expected.get(added, [])


def test_an_optional_output_counts_only_if_it_is_used():
    net = Net()
    net.LayerNormalization(net.input(2, 8), net.draw(8), net.draw(8))
    net.nodes[-1].output.append("mean")
    assert (reasons(net.save()), reasons(net.save("mean"))) == ([], ["nnbench ignores its output 1"])


def test_attributes_and_inputs_that_a_case_can_follow():
    net = Net()
    x, w = net.input(1, 2, 4, 4), net.draw(3, 2, 1, 1)
    net.FusedConv(x, w, activation="LeakyRelu", activation_params=[0.3], **MICROSOFT)
    assert_computes(only_op(net.save()), net.run(), x=net.values[x], w=w)
    net = Net()
    net.Pad(x := net.input(2, 3), [1, 0, 2, 3], "", [-1, 0])
    assert_computes(only_op(net.save()), net.run(), x=net.values[x])
    for padding in ({"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"output_shape": [8, 8]}):
        net = Net()
        net.ConvTranspose(x := net.input(1, 2, 4, 4), w := net.draw(2, 3, 3, 3), strides=[2, 2], **padding)
        assert_computes(only_op(net.save()), net.run(), x=net.values[x], w=w)


def dense(tensor=None, **options):
    model = TfliteModel()
    x, w = model.tensor((2, 4), "float32", **tensor or {}), model.constant(np.ones((3, 4), "float32"))
    y = model.operator("FULLY_CONNECTED", [x, w, -1], model.tensor((2, 3), "float32"), "FullyConnected", **options)
    PATH.write_bytes(model.serialise([x], [y]))
    return PATH


def test_litert_options_that_are_not_followed_are_listed(monkeypatch):
    assert reasons(dense(keepNumDims=True)) == []
    assert reasons(dense(weightsFormat=1)) == ["nnbench ignores its weightsFormat=1"]
    assert reasons(dense({"sparsity": tflite.SparsityParametersT()})) == ["nnbench ignores its sparse storage"]

    def newer(self, builder: flatbuffers.Builder):
        builder.StartObject(12)
        builder.PrependInt32Slot(11, 5, 0)
        return builder.EndObject()

    monkeypatch.setattr(tflite.FullyConnectedOptionsT, "Pack", newer)
    assert reasons(dense()) == ["nnbench ignores its options that are newer than this ai-edge-litert"]

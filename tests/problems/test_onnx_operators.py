"""The operators that nnbench writes itself, against ONNX Runtime on small random cases."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from nnbench.problems.models.operators import evaluate, is_random
from nnbench.problems.models.operators.registry import MICROSOFT, OPERATORS
from nnbench.problems.models.operators.sampling import RANDOM
from nnbench.support.errors import Unsupported

CASES = {}
INT4 = np.dtype(ml_dtypes.int4)


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def one(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def maybe(self, value):
        return self.one(value, None)

    def sizes(self, count, low, high):
        return self.rng.integers(low, high + 1, count).tolist()

    def real(self, *shape):
        return np.asarray(self.rng.normal(size=shape), np.float32)

    def scale(self, *shape):
        return np.asarray(self.rng.uniform(0.01, 0.03, shape), np.float32)

    def whole(self, *shape, dtype=np.uint8):
        """Weights of 7 bits keep ONNX Runtime's pairs of products from saturating on processors without VNNI."""
        return self.rng.integers(*((0, 256) if dtype == np.uint8 else (-32, 32)), shape).astype(dtype)

    def quantised(self, *shape, dtype=np.uint8):
        return [self.whole(*shape, dtype=dtype), self.scale(), self.whole(dtype=dtype)]

    def window(self, rank):
        window = {"kernel_shape": self.sizes(rank, 2, 3), "strides": self.maybe(self.sizes(rank, 1, 2))}
        padded = {"pads": self.sizes(2 * rank, 0, 1), "dilations": self.maybe(self.sizes(rank, 1, 2))}
        return window | self.one(padded, padded, {"auto_pad": self.one("VALID", "SAME_UPPER", "SAME_LOWER")})


class Node:
    def __init__(self, name, inputs, outputs=1, opset=21, outer=None, **attributes):
        domain, _, op_type = name.rpartition(".")
        names = ["" if each is None else f"x{at}" for at, each in enumerate(inputs)]
        while names and not names[-1]:
            names.pop()
        outputs = [f"y{at}" for at in range(outputs)] if isinstance(outputs, int) else outputs
        self.proto = helper.make_node(op_type, names, outputs, domain=domain, **attributes)
        self.values = {key: np.asarray(each) for key, each in zip(names, inputs, strict=False) if key} | (outer or {})
        self.opsets = {"": opset, "com.microsoft": 1}

    def ours(self, seed=0):
        return list(evaluate(self.proto, self.opsets, self.values, np.random.default_rng(seed)).values())

    def theirs(self):
        outputs = [helper.make_empty_tensor_value_info(each) for each in self.proto.output if each]
        constants = [numpy_helper.from_array(value, name) for name, value in self.values.items()]
        graph = helper.make_graph([self.proto], "node", [], outputs, constants)
        opsets = [helper.make_opsetid(*each) for each in self.opsets.items()]
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]).run(None, {})


def cases(*names, contrib=""):
    def register(function):
        CASES.update(dict.fromkeys([*names, *(MICROSOFT + each for each in contrib.split())], function))
        return function

    return register


@cases("Conv", "ConvInteger", "QLinearConv", contrib="FusedConv")
def convolution(name, d):
    rank, group = d.one(1, 2, 3), d.one(1, 2, 4)
    window = d.window(rank) | {"group": group}
    x, w = (2, 4, *d.sizes(rank, 5, 7)), (8, 4 // group, *window["kernel_shape"])
    window["kernel_shape"] = d.maybe(window["kernel_shape"])
    if name == "ConvInteger":
        return Node(name, [d.whole(*x), d.whole(*w), d.maybe(d.whole()), d.maybe(d.whole())], **window)
    if name == "QLinearConv":
        weights = [d.whole(*w, dtype=np.int8), d.scale(*d.one((), (8,))), np.int8(0)]
        bias = d.maybe(d.whole(8, dtype=np.int32) * 50)
        return Node(name, [*d.quantised(*x), *weights, 5 * d.scale(), d.whole(), bias], **window)
    if name != "Conv":
        functions = [("Relu", None), ("Tanh", None), ("Sigmoid", None), ("LeakyRelu", [0.2])]
        window["activation"], window["activation_params"] = d.one(
            *functions, ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.3, 0.4])
        )
    return Node(name, [d.real(*x), d.real(*w), d.maybe(d.real(8))], **window)


@cases("ConvTranspose")
def transposed(name, d):
    rank, group = d.one(1, 2, 3), d.one(1, 2)
    window, sizes = d.window(rank), d.sizes(rank, 3, 5)
    strides = window["strides"] or [1] * rank
    if "pads" in window:
        full = [size * stride for size, stride in zip(sizes, strides, strict=True)]
        window |= d.one({"output_padding": [each - 1 for each in strides]}, {"output_shape": full, "pads": None}, {})
    inputs = [d.real(2, 4, *sizes), d.real(4, 3, *window["kernel_shape"]), d.maybe(d.real(3 * group))]
    return Node(name, inputs, group=group, **window)


@cases("MaxPool", "AveragePool", "LpPool")
def pool(name, d):
    rank = d.one(1, 2, 3)
    window = d.window(rank)
    window["ceil_mode"] = d.one(0, 1) if "pads" in window else None
    own = {"MaxPool": {"storage_order": d.one(0, 1)}, "AveragePool": {"count_include_pad": d.one(0, 1)}}
    outputs = d.one(1, 2) if name == "MaxPool" else 1
    return Node(name, [d.real(2, 3, *d.sizes(rank, 5, 8))], outputs, **window, **own.get(name, {"p": d.one(1, 2, 3)}))


@cases("Resize")
def resize(name, d):
    x, mode = d.real(1, 2, 8, 4), d.one("nearest", "linear", "cubic")
    scales = np.float32([1, 1, d.one(0.5, 0.75, 1, 2), d.one(0.5, 1.5, 3)])
    if mode != "cubic" and d.one(0, 0, 1):
        return Node(name, [x, scales], opset=10, mode=mode)
    coordinates = d.one("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates}
    if mode == "nearest":
        attributes["nearest_mode"] = d.one("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    else:
        attributes["antialias"] = d.one(0, 1) if coordinates == "half_pixel" else 0
    if mode == "cubic":
        attributes |= {"exclude_outside": d.one(0, 1), "cubic_coeff_a": d.one(-0.5, -0.75)}
    if d.one(0, 1):
        return Node(name, [x, None, scales], **attributes)
    policy, sizes = d.one("stretch", "not_larger", "not_smaller"), [d.one(4, 6, 16), d.one(2, 5, 8)]
    return Node(name, [x, None, None, sizes], axes=[2, 3], keep_aspect_ratio_policy=policy, **attributes)


@cases("Upsample")
def upsample(name, d):
    scales = np.float32([1, 1, *d.sizes(2, 1, 3)])
    return Node(name, [d.real(1, 2, 3, 4), scales], opset=9, mode=d.one("nearest", "linear"))


@cases("GridSample")
def grid_sample(name, d):
    rank = d.one(2, 2, 3)
    mode, padding = d.one(*("nearest", "linear", "cubic")[: 5 - rank]), d.one("zeros", "border", "reflection")
    inputs = [d.real(2, 3, *d.sizes(rank, 3, 5)), d.real(2, *d.sizes(rank, 2, 4), rank)]
    return Node(name, inputs, mode=mode, padding_mode=padding, align_corners=d.one(0, 1))


@cases("RNN", "GRU", "LSTM")
def recurrent(name, d):
    direction = d.one("forward", "reverse", "bidirectional")
    sides, gates = 1 + (direction == "bidirectional"), 3 * {"RNN": 1, "GRU": 3, "LSTM": 4}[name]
    optional = [d.real(sides, 2 * gates), np.int32([4, 2]), d.real(sides, 2, 3)]
    attributes = {"direction": direction, "hidden_size": 3, "clip": d.maybe(0.8)}
    if name == "LSTM":
        optional += [d.real(sides, 2, 3), d.real(sides, 9)]
        attributes |= {"input_forget": d.one(0, 1), "activations": d.maybe(["Sigmoid", "Relu", "Tanh"] * sides)}
    elif name == "GRU":
        attributes["linear_before_reset"] = d.one(0, 1)
    inputs = [d.real(4, 2, 5), d.real(sides, gates, 5), d.real(sides, gates, 3), *map(d.maybe, optional)]
    return Node(name, inputs, 2 + (name == "LSTM"), **attributes)


@cases("Erf", "Gelu", contrib="Gelu BiasGelu FastGelu QuickGelu")
def activation(name, d):
    bias = d.real(4) if "Bias" in name else d.maybe(d.real(4)) if "Fast" in name else None
    own = {"Gelu": {"approximate": d.one("none", "tanh")}, MICROSOFT + "QuickGelu": {"alpha": d.maybe(1.2)}}
    return Node(name, [3 * d.real(2, 3, 4), bias], **own.get(name, {}))


@cases("Softmax", "LogSoftmax", "Hardmax")
def softmax(name, d):
    return Node(name, [d.real(2, 3, 4)], opset=d.one(9, 11, 13), axis=d.one(None, 0, 1, 2))


@cases("BatchNormalization", "GroupNormalization", "SimplifiedLayerNormalization")
def normalisation(name, d):
    x, epsilon = d.real(2, 4, 3), d.maybe(0.1)
    if name == "BatchNormalization":
        inputs = [x, d.real(4), d.real(4), d.real(4), d.scale(4)]
        return Node(name, inputs, opset=d.one(9, 15), epsilon=epsilon, momentum=d.maybe(0.5))
    if name == "GroupNormalization":
        return Node(name, [x, d.real(4), d.real(4)], num_groups=d.one(1, 2, 4), epsilon=epsilon)
    axis = d.one(-1, 1)
    return Node(name, [x, d.real(*x.shape[axis:])], axis=axis, epsilon=epsilon)


@cases(contrib="SkipLayerNormalization SkipSimplifiedLayerNormalization")
def skip(name, d):
    biases = [d.maybe(d.real(4)) for _ in range(1 if "Simplified" in name else 2)]
    return Node(name, [d.real(2, 3, 4), d.real(2, 3, 4), d.real(4), *biases], ["y", "", "", "sum"], epsilon=0.01)


@cases("MatMul")
def matmul(name, d):
    dtype, (a, b) = d.one(np.float32, np.int32, np.int64), d.one(((2, 3, 4), (4, 5)), ((4,), (2, 4, 3)), ((4,), (4,)))
    return Node(name, [d.whole(*a, dtype=dtype) * (2**48 + 1 if dtype == np.int64 else 1), d.whole(*b, dtype=dtype)])


@cases(contrib="FusedMatMul")
def fused_matmul(name, d):
    flags = {key: d.one(0, 1) for key in ("transA", "transB", "transBatchA", "transBatchB")}
    return Node(name, [d.real(3, 3, 3, 3), d.real(3, 3, 3, 3)], alpha=d.maybe(0.5), **flags)


@cases("STFT")
def stft(name, d):
    size, parts = d.one(8, 10), d.one(1, 2)
    inputs = [d.real(1, 40, parts), np.int64(d.one(3, 5)), d.maybe(d.real(size)), np.int64(size)]
    return Node(name, inputs, onesided=d.one(0, 1) if parts == 1 else 0)


@cases("Squeeze", "Unsqueeze")
def squeeze(name, d):
    x, axes = d.real(1, 2, 1, 1), d.one([0], [3, 0], [-1, 0], [0, 2], *[None] * (name == "Squeeze"))
    return d.one(Node(name, [x], opset=11, axes=axes), Node(name, [x, axes]))


@cases("GatherND")
def gather(name, d):
    indices = d.rng.integers(-3, 3, (*d.one((3,), (3, 2)), d.one(1, 2)))
    return Node(name, [d.real(3, 3, 4), indices], batch_dims=d.one(0, 1))


@cases("ScatterND", "ScatterElements", "Scatter")
def scatter(name, d):
    reduction = None if name == "Scatter" else d.one("none", "add", "mul", "max", "min")
    rows = d.rng.choice(4, 3, replace=reduction not in (None, "none")) - d.one(0, 4)
    if name == "ScatterND":
        return Node(name, [d.real(4, 5), rows[:, None], d.real(3, 5)], reduction=reduction)
    axis = d.one(0, -1)
    indices, opset = np.stack([rows, rows[::-1]], 1 + axis), 9 if name == "Scatter" else 18
    return Node(name, [d.real(4, 4), indices, d.real(*indices.shape)], opset=opset, axis=axis, reduction=reduction)


@cases("DequantizeLinear", "QuantizeLinear", contrib="DequantizeLinear QuantizeLinear")
def conversion(name, d):
    dtype, shape = d.one(np.uint8, np.int8), d.one((), (5,))
    x = 3 * d.real(2, 3, 5) if name.endswith("QuantizeLinear") else d.whole(2, 3, 5, dtype=dtype)
    if not name.startswith(MICROSOFT) and d.one(0, 1):
        return Node(name, [x, d.scale(2, 3, 3), d.maybe(d.whole(2, 3, 3, dtype=dtype))], axis=2, block_size=2)
    inputs = [x, d.scale(*shape), d.whole(*shape, dtype=dtype)]
    return Node(name, inputs, opset=13 if shape else 10, axis=-1 if shape else None)


@cases("MatMulInteger", "QLinearMatMul", contrib="MatMulIntegerToFloat DynamicQuantizeMatMul QGemm")
def integer_product(name, d):
    shape, (a, a_scale, a_zero) = d.one((), (4,)), d.quantised(4, 4)
    b, b_scale, b_zero = d.whole(4, 4, dtype=np.int8), d.scale(*shape), d.whole(*shape, dtype=np.int8)
    bias, y = d.maybe(d.real(4)), [5 * d.scale(), d.whole()]
    if name.endswith("QGemm"):
        inputs = [a, a_scale, a_zero, b, b_scale, b_zero, d.maybe(50 * d.whole(4, dtype=np.int32)), *d.one(y, [])]
        return Node(name, inputs, alpha=d.maybe(0.5), transA=d.one(0, 1), transB=d.one(0, 1))
    inputs = {
        "MatMulInteger": [a, b, d.maybe(a_zero), d.maybe(b_zero)],
        "QLinearMatMul": [a, a_scale, a_zero, b, b_scale, b_zero, *y],
        "MatMulIntegerToFloat": [a, b, a_scale, b_scale, d.maybe(a_zero), d.maybe(b_zero), bias],
        "DynamicQuantizeMatMul": [d.real(2, 3, 4), b, b_scale, d.maybe(b_zero), bias],
    }
    return Node(name, inputs[name.removeprefix(MICROSOFT)])


@cases(contrib="QLinearAdd QLinearMul QLinearSigmoid QLinearGlobalAveragePool QLinearConcat")
def qlinear(name, d):
    dtype = d.one(np.uint8, np.int8)
    x, other, (_, *y) = (d.quantised(*shape, dtype=dtype) for shape in ((2, 3, 4, 5), (2, 1, 4, 5), ()))
    if name.endswith("Concat"):
        return Node(name, [*y, *x, *other], axis=1)
    if name.endswith("Pool"):
        return Node(name, [*x, *y], channels_last=d.one(0, 1))
    if name.endswith("Sigmoid"):
        return Node(name, [*x, *y])  # ONNX Runtime aborts without the last zero point
    return Node(name, [*x, *other, y[0], d.maybe(y[1])])


@cases(contrib="MatMulNBits")
def nbits(name, d):
    bits, k = d.one(4, 8), d.one(32, 40)
    blocks = -(-k // 16)
    zeros = d.one(None, d.whole(5, -(-blocks * bits // 8)), 8 + d.real(5, blocks) if bits == 4 else None)
    inputs = [d.real(2, 3, k), d.whole(5, blocks, 2 * bits), d.scale(5, blocks), zeros, None, d.maybe(d.real(5))]
    return Node(name, inputs, K=k, N=5, bits=bits, block_size=16)


@cases(contrib="GatherBlockQuantized")
def gather_blocks(name, d):
    bits, indices = d.one(4, 8), d.rng.integers(-5, 5, d.one((3,), (2, 3)))
    table, zeros = d.whole(5, 8 * bits), d.whole(5, bits // 2)
    if bits == 4 and d.one(0, 1):
        table, zeros = (d.rng.integers(-8, 8, (5, size)).astype(INT4) for size in (64, 4))
    return Node(name, [table, indices, d.scale(5, 4), d.maybe(zeros)], bits=bits, block_size=16)


@cases(contrib="RotaryEmbedding")
def rotary(name, d):
    x, size = d.one(d.real(2, 3, 16), d.real(2, 2, 3, 8)), d.maybe(4)
    positions, half = d.one(np.array([2]), d.rng.integers(0, 9, (2, 3))), 2 if size else 4
    inputs = [x, positions, d.real(9, half), d.real(9, half)]
    return Node(name, inputs, interleaved=d.one(0, 1), rotary_embedding_dim=size, num_heads=size and 2)


@cases(contrib="MultiHeadAttention Attention")
def attention(name, d):
    past = d.one(0, 2)
    flags = (d.rng.random((2, 3 + past)) < 0.7).astype(np.int32) | np.eye(1, 3 + past, dtype=np.int32)
    mask, added = d.one(None, flags, np.int32([2, 3])), d.maybe(d.real(2, 2, 3, 3 + past))
    attributes = {"num_heads": 2, "scale": d.maybe(0.2), "unidirectional": d.one(0, 1)}
    cache = d.real(2, 2, 2, past, 4) if past else None
    if name.endswith(".Attention"):
        sizes = None if past else d.maybe([4, 4, 16])
        inputs = [d.real(2, 3, 8), d.real(8, 24) / 3, d.real(24), mask, cache, None if past else added]
        return Node(name, inputs, 2 if past else 1, qkv_hidden_sizes=sizes, **attributes)
    if not past and d.one(0, 1):
        return Node(name, [d.real(2, 1, 8), d.real(2, 2, 3, 4), d.real(2, 2, 3, 4), None, mask], num_heads=2)
    inputs = [*d.real(3, 2, 3, 8), d.maybe(d.real(24)), mask, added, *(cache if past else ())]
    return Node(name, inputs, 3 if past else 1, **attributes)


@cases(contrib="GroupQueryAttention")
def grouped(name, d):
    batch, tokens, past = d.one((2, 4, 0), (2, 1, 5), (1, 3, 2))
    total, rotates = tokens + past, d.one(0, 1)
    qkv = [d.real(batch, tokens, 16 * heads) for heads in (4, 2, 2)]
    qkv = d.one(qkv, [np.concatenate(qkv, -1), None, None])
    last_keys = np.int32([total - 1, total - 1 - 2 * (tokens == 1)][:batch])
    inputs = [*qkv, *d.real(2, batch, 2, past, 16), last_keys, np.int32(total)]
    inputs += [*d.rng.uniform(-1, 1, (2, 9, 8)).astype(np.float32)] if rotates else [None, None]
    inputs += [None, d.maybe(d.real(batch, 4, tokens, total)), d.maybe(d.real(4))]
    attributes = {"scale": d.maybe(0.2), "softcap": d.maybe(2.0), "local_window_size": d.maybe(2)}
    attributes |= {"do_rotary": rotates, "rotary_interleaved": d.one(0, 1), "smooth_softmax": d.maybe(1)}
    return Node(name, inputs, 3, num_heads=4, kv_num_heads=2, **attributes)


def subgraph(nodes, inputs, outputs):
    types = {"i": TensorProto.INT64, "go": TensorProto.BOOL, "again": TensorProto.BOOL}
    inputs, outputs = (
        [helper.make_tensor_value_info(n, types.get(n, TensorProto.FLOAT), [] if n in types else None) for n in names]
        for names in (inputs.split(), outputs.split())
    )
    return helper.make_graph([helper.make_node(op, a.split(), [b]) for op, a, b in nodes], "body", inputs, outputs)


@cases("If", "Loop", "Scan")
def control(name, d):
    """Softmax before opset 13 shows that nnbench's own operators apply within a subgraph."""
    outer = {"outer": d.real(2, 3, 4), "limit": np.array(d.one(1, 9))}
    if name == "If":
        first, second = (subgraph([(op, "outer", "a")], "", "a") for op in ("Softmax", "Neg"))
        return Node(name, [d.one(True, False)], 1, 11, outer, then_branch=first, else_branch=second)
    nodes = [("Add", "state outer", "next"), ("Softmax", "next", "item")]
    if name == "Loop":
        body = subgraph([*nodes, ("Less", "i limit", "again")], "i go state", "again next item")
        return Node(name, [d.maybe(np.int64(3)), True, d.real(2, 3, 4)], 2, 11, outer, body=body)
    body = subgraph([*nodes, ("Mul", "item row", "scaled")], "state row", "next scaled")
    keys = [f"scan_{side}_{kind}" for side in ("input", "output") for kind in ("axes", "directions")]
    attributes = {key: d.maybe([1]) for key in keys}
    return Node(name, [d.real(2, 3, 4), d.real(4, 4)], 2, 11, outer, body=body, num_scan_inputs=1, **attributes)


@cases("Optional")
def optional(name, d):
    return Node(name, [d.real(3)])


@cases("Dropout")
def dropout(name, d):
    x = d.real(3, 4)
    return d.one(Node(name, [x], opset=10, ratio=0.3), Node(name, [x, np.float32(0.3), d.maybe(False)], 2))


@pytest.mark.parametrize("name", sorted(OPERATORS.keys() - RANDOM))
def test_an_operator_agrees_with_onnx_runtime(name):
    for seed in range(40):
        node = CASES[name](name, Draw(seed))
        about = f"seed {seed}: {node.proto}"
        for ours, theirs in zip(node.ours(), node.theirs(), strict=True):
            assert (type(ours), ours.dtype, ours.shape) == (np.ndarray, theirs.dtype, theirs.shape), about
            if ours.dtype.kind == "f":
                np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, err_msg=about)
            elif ours.dtype.kind != "b" and ours.itemsize == 1:  # a sum near a tie may round either way
                assert np.abs(ours.astype(int) - theirs).max() <= 1, about
                assert np.count_nonzero(ours != theirs) <= 1 + ours.size // 50, about
            else:
                np.testing.assert_array_equal(ours, theirs, err_msg=about)


@pytest.mark.parametrize(
    "node",
    [
        Node("Split", [np.arange(5.0)], 2, opset=9, split=[2, 3]),
        Node("Clip", [np.float32([-2, 0, 2])], opset=9, max=1.0),
        Node("Pad", [np.float32([[1, 2]])], opset=9, pads=[0, 1, 1, 0], value=3.0),
        Node("Pad", [np.float32([1, 2, 3]), [-1, 2]], opset=13),
        Node("Slice", [np.arange(5.0)], opset=9, starts=[1], ends=[-1]),
        Node("TopK", [np.float32([1, 3, 2])], 2, opset=9, k=2),
        Node("ReduceSum", [np.int32([1, 2])], opset=11, keepdims=0),
        Node("QuantizeLinear", [np.float32([1e12, -1e12, 2.5]), np.float32(1), np.int8(1)], opset=10),
        Node("Cast", [np.float16([1.5])], to=TensorProto.FLOAT),
        Node("Less", [np.float16(1), np.float16(2)]),
        Node("DequantizeLinear", [np.int8([3]), np.float16(0.5)]),
        Node(MICROSOFT + "QuickGelu", [np.float16([0, 20])]),
    ],
    ids=lambda node: node.proto.op_type,
)
def test_older_opsets_and_other_types_agree_with_onnx_runtime(node):
    for ours, theirs in zip(node.ours(), node.theirs(), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_is_rounded_once(dtype):
    (y,) = Node("CumSum", [np.ones(4096, dtype), np.int64(0)]).ours()
    assert (y.dtype, y[-1]) == (dtype, 4096)


@pytest.mark.parametrize(
    ("kind", "expected"), [(TensorProto.INT4, [-8, 0, 2, 7]), (TensorProto.FLOAT8E4M3FN, [-448, 0.3125, 2.5, 448])]
)
def test_narrow_types_saturate(kind, expected):
    (y,) = Node("QuantizeLinear", [np.float32([-np.inf, 0.6, 5, 1e6]), np.float32(2)], output_dtype=kind).ours()
    assert (y.dtype, y.astype(float).tolist()) == (helper.tensor_dtype_to_np_dtype(kind), expected)


def test_inputs_cannot_be_changed_through_outputs():
    node = Node("Reshape", [np.zeros(4), [2, 2]])
    assert not node.ours()[0].flags.writeable
    assert node.values["x0"].flags.writeable


@pytest.mark.parametrize(
    ("node", "mean", "spread", "dtype"),
    [
        (Node("RandomNormal", [], shape=[9000], mean=3.0, scale=2.0), 3, 2, np.float32),
        (Node("RandomNormalLike", [np.zeros(9000, np.float16)]), 0, 1, np.float16),
        (Node("RandomUniform", [], shape=[9000], low=1.0, high=3.0, dtype=TensorProto.DOUBLE), 2, 3**-0.5, np.float64),
        (Node("RandomUniformLike", [np.zeros(9000, np.float16)], dtype=TensorProto.FLOAT), 0.5, 12**-0.5, np.float32),
        (Node("Bernoulli", [np.full(9000, 0.2)]), 0.2, 0.4, np.float64),
        (Node("Multinomial", [np.log([[1.0, 4.0]])], sample_size=9000), 0.8, 0.4, np.int32),
        (Node("Dropout", [np.ones(9000, np.float32), np.float32(0.2), True]), 1, 0.5, np.float32),
    ],
)
def test_random_operators_draw_from_the_generator(node, mean, spread, dtype):
    (y,), (same,), (other,) = node.ours(1), node.ours(1), node.ours(2)
    assert is_random(node.proto, node.values)
    assert y.dtype == dtype
    assert (y.mean(dtype=float), y.std(dtype=float)) == pytest.approx((mean, spread), abs=0.05 * spread)
    assert np.array_equal(y, same)
    assert not np.array_equal(y, other)


def test_randomness_depends_on_training_and_on_subgraphs():
    noisy, plain = (subgraph([(op, "outer", "a")], "", "a") for op in ("RandomNormalLike", "Neg"))
    nodes = [Node("If", [True], then_branch=plain, else_branch=each) for each in (noisy, plain)]
    nodes.append(Node("Dropout", [1.0, 0.5, False]))
    assert [is_random(each.proto, each.values) for each in nodes] == [True, False, False]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node(MICROSOFT + "Foo", [1.0]), "the reference has no com.microsoft.Foo$"),
        (Node("Relu", [1.0], slope=2.0), "no Relu with the attribute slope"),
        (Node(MICROSOFT + "Gelu", [1.0], fast=1), "Gelu with the attribute fast"),
        (Node(MICROSOFT + "Gelu", [1.0, 1.0]), "Gelu with input 1"),
        (Node("Relu", [1.0, 1.0]), "Relu with 2 inputs"),
        (Node("SimplifiedLayerNormalization", [[1.0], [1.0]], 2), "with output 1"),
        (Node("Gather", [[1.0], 5]), "cannot compute this Gather: index 5"),
    ],
)
def test_what_is_not_understood_is_refused(node, message):
    with pytest.raises(Unsupported, match=message):
        node.ours()

"""The references of attention, the ops on shapes and the narrow types, against PyTorch and ONNX Runtime."""

import itertools

import numpy as np
import pytest
import torch
from importing import run_onnx
from shapes import fuzzed
from torch.nn import functional

from nnbench.checking.expected import Expected
from nnbench.checking.inputs import make_inputs
from nnbench.problems import blocks
from nnbench.problems.case import Case
from nnbench.problems.ops import OPS
from nnbench.problems.ops.activations import ACTIVATIONS
from nnbench.tensors import dtypes


def activated(fn, x, slope):
    if fn == "hard_sigmoid":  # PyTorch's own has a slope of 1/6
        return functional.hardsigmoid(6 * (slope or 0.2) * x)
    if fn == "leaky_relu":
        return functional.leaky_relu(x, slope or 0.01)
    if fn == "gelu_tanh":
        return functional.gelu(x, approximate="tanh")
    return x if fn == "none" else getattr(functional, fn.replace("_", ""))(x)


def attention(op, q, k, v, mask=None, lengths=None, pages=None, sinks=None):
    """Each sequence is a call of its own. A sink is one more key, of zeros, whose logit is in the mask."""
    results = []
    for at in range(op.batch):
        keys = op.key_count if lengths is None else int(lengths[at])
        cache = [(x[at] if pages is None else torch.cat(list(x[pages[at].long()]), 1))[:, :keys] for x in (k, v)]
        seen, place = torch.ones(op.queries, keys, dtype=torch.bool), keys - op.queries
        if op.causal:
            seen = seen.tril(place)
        if op.window:
            seen = seen.tril(place + op.window - 1).triu(place - op.window + 1)
        bias = torch.zeros(op.heads, *seen.shape, dtype=q.dtype).masked_fill(~seen, -torch.inf)
        bias += 0 if mask is None else mask[at, ..., :keys]
        if op.softcap:
            logits = q[at] @ cache[0].repeat_interleave(op.heads // op.kv_count, 0).mT * op.factor
            bias += op.softcap * torch.tanh(logits / op.softcap) - logits
        if sinks is not None:
            cache = [functional.pad(each, (0, 0, 0, 1)) for each in cache]
            bias = torch.cat([bias, sinks[:, None, None].expand(-1, op.queries, 1)], 2)
        results.append(
            functional.scaled_dot_product_attention(q[at], *cache, bias, scale=op.logit_scale, enable_gqa=True)
        )
    return torch.stack(results)


def padded(x, pads, **options):
    rank = x.ndim - 2
    return functional.pad(x, [pads[side + axis] for axis in reversed(range(rank)) for side in (0, rank)], **options)


def deconv(op, x, w, bias=None):
    call = functional.conv_transpose3d if op.depth else functional.conv_transpose2d
    y = call(x, w, bias, op.stride, 0, op.output_pad, op.groups, op.dilation)
    return activated(op.activation, padded(y, [-each for each in op.pad]), op.slope)


def volume_conv(op, x, w, bias=None):
    y = functional.conv3d(padded(x, op.pad), w, bias, op.stride, 0, op.dilation, op.channels // w.shape[1])
    return activated(op.activation, y, op.slope)


def volume_pool(op, x):
    if op.mode == "max":
        return functional.max_pool3d(padded(x, op.pad, value=-torch.inf), op.kernel, op.stride)
    sums, counts = (functional.avg_pool3d(padded(each, op.pad), op.kernel, op.stride) for each in (x, x * 0 + 1))
    return sums if op.count_pad else sums / counts


def elementwise(op, x, x2=None, scale=None, bias=None):
    if op.fn == "scale_shift":
        return functional.batch_norm(x, torch.zeros_like(bias), torch.full_like(bias, 0.5), scale, bias, eps=0.5)
    if op.fn == "clip":
        return x.clamp(-1 if op.low is None else op.low, 1 if op.high is None else op.high)
    if "glu" in op.fn:
        return activated(op.fn.replace("swiglu", "silu").replace("geglu", "gelu"), x, None) * x2
    if op.fn in ACTIVATIONS:
        return activated(op.fn, x, op.slope)
    return getattr(torch, op.fn)(*(each for each in (x, x2) if each is not None))


def norm(op, x, scale, bias):
    groups = op.channels if op.form == "instance" else op.groups or 1
    return torch.group_norm(x, groups, scale, bias, op.epsilon)


def reduce(op, x):
    return getattr(torch, op.fn.replace("max", "amax"))(x, op.axes or list(range(x.ndim)), keepdim=True)


VOLUMES = {"depth": [1, 2, 5]}
TORCH = {
    "conv": (volume_conv, VOLUMES),
    "depthwise": (volume_conv, VOLUMES),
    "pool": (volume_pool, VOLUMES | {"ceil": [False], "dilation": [1]}),
    "cumsum": (lambda op, x: x.cumsum(op.axis), {}),
    "topk": (lambda op, x: x.topk(op.k).values, {}),
    "moe_dense": (lambda op, x, w, ids: torch.einsum("tc,tjoc->tjo", x, w[ids.long()]), {"w_dtype": ["float32"]}),
    "attention": (attention, {}),
    "deconv": (deconv, {}),
    "elementwise": (elementwise, {}),
    "norm": (norm, {"form": ["group", "instance"]}),
    "reduce": (reduce, {}),
    "dense": (
        lambda op, x, w, bias=None: activated(op.activation, functional.linear(x, w, bias), op.slope),
        {"w_dtype": ["float32"], "dynamic": [False], "activation": ACTIVATIONS},
    ),
}


def drawn(name, count, **allowed):
    """Each case with its inputs, and the reference's result."""
    for op in itertools.islice(fuzzed(name, 0, **{"dtype": ["float32"]} | allowed), count):
        case = Case("w", name, op)
        yield op, make_inputs(case, "real", 1), Expected(case, "real", 1).values["y"]


@pytest.mark.parametrize("name", TORCH)
def test_agrees_with_pytorch_in_float64(name):
    function, allowed = TORCH[name]
    for op, inputs, y in drawn(name, 150 if name == "elementwise" else 60, **allowed):
        want = function(op, **{key: torch.from_numpy(each.astype(float)) for key, each in inputs.items()}).numpy()
        assert want.shape == y.shape
        np.testing.assert_allclose(y, want, rtol=1e-10, atol=1e-11, err_msg=repr(op))


def integers(values):
    return np.array(values, np.int64)


ONNX = {
    "transpose": lambda op, x: run_onnx("Transpose", [x], perm=op.order),
    "concat": lambda op, **inputs: run_onnx("Concat", list(inputs.values()), axis=op.axis),
    "slice": lambda op, x: run_onnx(
        "Slice", [x, *map(integers, ((p := op.parameters())["starts"], p["ends"], range(x.ndim), p["every"]))]
    ),
    "pad": lambda op, x: run_onnx("Pad", [x, integers(op.pads)], mode=op.pad_mode.replace("zeros", "constant")),
    "gather": lambda op, x, indices: run_onnx("Gather", [x, indices], axis=op.axis),
    "rope": lambda op, **inputs: run_onnx(
        "RotaryEmbedding",
        list(inputs.values()),
        opset=23,
        interleaved=int(op.interleaved),
        rotary_embedding_dim=op.turned,
    ),
}


@pytest.mark.parametrize("name", ONNX)
def test_agrees_with_onnx_runtime(name):
    for op, inputs, y in drawn(name, 30):
        want = ONNX[name](op, **inputs)
        assert want.shape == y.shape
        np.testing.assert_allclose(y, want, atol=5e-7 if name == "rope" else 0, rtol=0, err_msg=repr(op))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_cast_quantises_and_dequantises_as_onnx_runtime_does(dtype):
    def scaling(op, name):
        return [np.float32(op.quant(name).scale), np.array(op.quant(name).zero_point, dtype)]

    for op, inputs, y in drawn("cast", 10, y_dtype=[dtype]):
        difference = np.abs(y - run_onnx("QuantizeLinear", [inputs["x"], *scaling(op, "y")], dtype))
        assert difference.sum() <= 1 + difference.size // 10_000  # a tie may go either way in float32
    for op, inputs, y in drawn("cast", 10, dtype=[dtype], y_dtype=["float32"]):
        np.testing.assert_array_equal(y, run_onnx("DequantizeLinear", [inputs["x"], *scaling(op, "x")]))


@pytest.mark.parametrize("dtype", [dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT8])
def test_a_narrow_float_rounds_as_in_pytorch(dtype):
    for _, inputs, y in drawn("cast", 5, y_dtype=[dtype]):
        want = torch.from_numpy(inputs["x"]).to(getattr(torch, dtype.scalar)).float().numpy()
        np.testing.assert_array_equal(y.astype(dtype.numpy).astype(np.float32), want)


PLAIN = {"bias": [False], "activation": ["none"], "y_dtype": ["float32"]}


@pytest.mark.parametrize(("w_dtype", "bits"), [("int4", 4), ("int8", 8), ("uint8", 8)])
def test_grouped_weights_agree_with_matmul_nbits(w_dtype, bits):
    for op, inputs, y in drawn("dense", 10, w_dtype=[w_dtype], group_size=[16, 32], dynamic=[False], **PLAIN):
        w = op.inputs()[1]
        codes = w.to_bytes(inputs["w"]) ^ np.uint8({"int4": 0x88, "int8": 0x80, "uint8": 0}[w_dtype])
        operands = [inputs["x"], codes.reshape(*inputs["w_scales"].shape, -1), inputs["w_scales"].ravel()]
        sizes = {"K": op.channels, "N": op.out_channels, "bits": bits, "block_size": op.group_length}
        want = run_onnx("MatMulNBits", operands, domain="com.microsoft", **sizes)
        np.testing.assert_allclose(y, want, atol=2e-5, err_msg=repr(op))


def test_dynamic_quantisation_agrees_with_onnx_runtime():
    for op, inputs, y in drawn("dense", 15, dynamic=[True], w_dtype=["uint8"], **PLAIN):
        scales = inputs["w_scales"].ravel()
        operands = [inputs["x"], inputs["w"].T.copy(), scales, np.full(scales.shape, 128, np.uint8)]
        want = run_onnx("DynamicQuantizeMatMul", operands, domain="com.microsoft")
        assert np.mean(np.abs(y - want) < 2e-5) > 0.9, op  # an element on a tie moves its whole row


def test_packed_types_count_their_real_bytes():
    op = next(
        fuzzed(
            "dense",
            0,
            2**30,
            batch=[1],
            channels=[64],
            out_channels=[10],
            dtype=["bfloat16"],
            w_dtype=["int4"],
            group_size=[32],
            dynamic=[False],
            **PLAIN,
        )
    )
    assert op.bytes_moved() == 2 * 64 + 64 * 10 // 2 + 2 * 10 * 2 + 4 * 10


@pytest.mark.parametrize("name", OPS)
def test_blocks_give_what_the_whole_case_gives(name, monkeypatch):
    cut = 0
    for op in itertools.islice(fuzzed(name, 1), 12):
        case = Case("w", name, op)
        whole = Expected(case, "real", 0)
        with monkeypatch.context() as patch:
            patch.setattr(blocks, "LEAST_ROOM", 0)
            pieces = Expected(case, "real", 0)
        cut += len(list(pieces)) > 1
        np.testing.assert_allclose(pieces.values["y"], whole.values["y"], rtol=1e-9, atol=1e-11, err_msg=repr(op))
        allowances = (each.whole(lambda block, output: block.allowance(output))["y"] for each in (pieces, whole))
        # An LSTM's allowance rests on means over its block.
        np.testing.assert_allclose(*allowances, rtol=0.1 if name == "lstm" else 1e-5, err_msg=repr(op))
    assert cut

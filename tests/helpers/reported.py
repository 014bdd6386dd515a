"""Kernels that were written after public reports of faults. Each is sound unless it is `faulty`."""

import math

import numpy as np

from nnbench.plugin import UserOp
from nnbench.problems.ops import OPS

FAULTS = {}


def after(report, op, **parameters):
    def register(kernel):
        FAULTS[report] = (OPS[op] if isinstance(op, str) else op).model_validate(parameters), kernel
        return kernel

    return register


class Rows(UserOp):
    def input_shapes(self):
        return {"x": (16, 512)}

    def output_shapes(self):
        return {"y": (16, 512)}


class Softcap(Rows):
    def compute(self, x):
        return 50 * np.tanh(x / 50)


class Mish(Rows):
    def compute(self, x):
        return x * np.tanh(np.logaddexp(0, x))


class BlockSteps(Rows):
    def compute(self, x):
        blocks = x.reshape(-1, 128)
        peak = np.abs(blocks).max(1, keepdims=True)
        return (blocks / np.where(peak == 0, 1, peak) * 448).reshape(x.shape)


def tanh(z, faulty):
    power = np.exp(2 * (z if faulty else np.clip(z, -15, 15)))
    return (power - 1) / (power + 1)


def cubic(x):
    return math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)


def softmax(logits):
    weights = np.exp(logits - np.nan_to_num(logits.max(-1, keepdims=True), neginf=0))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1)


@after("vllm-project/vllm#56578", Softcap)
def softcap_overflows(faulty, op, x):
    up, down = np.exp(x / 50), np.exp(-x / 50)
    return 50 * np.where(faulty & (np.abs(x) > 50), (up - down) / (up + down), np.tanh(x / 50))


@after("pytorch/executorch#22323", "elementwise", fn="gelu_tanh", channels=384)
def gelu_overflows_below(faulty, op, x):
    return x / 2 * (1 - tanh(-cubic(x), faulty))


@after("ooples/AiDotNet.Tensors#594", Mish)
def mish_overflows(faulty, op, x):
    soft = np.logaddexp(0, x)
    return x * np.where(faulty & (soft > 1), tanh(soft, faulty), np.tanh(soft))


@after("intel/llm-scaler#484", "elementwise", fn="geglu_tanh", channels=2112, dtype="float16")
def gate_overflows(faulty, op, x, x2):
    x = x.astype(np.float32)
    return x / 2 * (1 + tanh(cubic(x), faulty)) * x2


@after("Tencent/ncnn#6979", "elementwise", fn="gelu_tanh", channels=768, dtype="float16", math="float16")
def tanh_passes_one(faulty, op, x):
    z = cubic(x := x.astype(np.float32))
    return x / 2 * (1 + np.tanh(z) * (1 + faulty * 0.044 * np.clip((np.abs(z) - 4) / 5, 0, 1)))


@after("ROCm/aiter#4289", "attention", heads=2, queries=32, head_size=32)
def scale_of_a_zero_channel(faulty, op, q, k, v):
    peak = np.abs(v).max(2, keepdims=True)
    return softmax(q @ k.swapaxes(2, 3) * op.factor) @ (v / (peak if faulty else np.where(peak, peak, 1))) * peak


@after("vllm-project/tpu-inference#1694", "dense", batch=8, channels=128, out_channels=32, bias=False)
def scale_of_a_zero_token(faulty, op, x, w):
    peak = np.exp2(np.ceil(np.log2(np.abs(x).max(1, keepdims=True))))
    return x / (peak if faulty else np.where(peak, peak, 1)) @ w.T * peak


@after("huggingface/kernels-community#680", BlockSteps)
def scale_of_a_zero_block(faulty, op, x):
    step = np.abs(blocks := x.reshape(-1, 128)).max(1, keepdims=True) / 448
    return blocks / (step if faulty else np.where(step, step, 1))


@after("intel/auto-round#1909", "dense", channels=256, out_channels=64, bias=False)
def scale_of_zero_weights(faulty, op, x, w):
    peak = np.abs(blocks := w.reshape(64, -1, 16)).max(2, keepdims=True)
    return x @ (blocks / (peak if faulty else np.where(peak, peak, 1)) * peak).reshape(w.shape).T


@after("uxlfoundation/oneDNN#1677", "pool", channels=8, height=8, width=8, kernel=2, stride=2)
def pool_starts_above_zero(faulty, op, x):
    return x.reshape(1, -1, 4, 2, 4, 2).max((3, 5), initial=np.finfo(np.float32).tiny if faulty else -np.inf)


@after("ROCm/rocMLIR#2371", "attention", heads=4, queries=1, keys=256, head_size=32, mask=True)
def masked_part_of_the_keys(faulty, op, q, k, v, mask):
    parts = (q @ k.swapaxes(2, 3) * op.factor + mask).reshape(1, 4, 1, 4, 64)
    peaks = parts.max(4, keepdims=True)
    weights = np.exp(parts - (peaks if faulty else np.nan_to_num(peaks, neginf=0)))
    weights = (weights * np.exp(peaks - np.nan_to_num(peaks.max(3, keepdims=True), neginf=0))).reshape(1, 4, 1, -1)
    return weights @ v / np.maximum(weights.sum(3, keepdims=True), 1)


@after("ROCm/aiter#5741", "attention", heads=2, queries=4, keys=12, head_size=16, causal=True, window=8)
def first_tiles_are_not_masked(faulty, op, q, k, v):
    hidden = op.hidden(slice(0, 4), slice(1, 12)) & ((np.arange(1, 12) >= 8) | (not faulty))
    return softmax(np.where(hidden, -np.inf, q @ k[:, :, 1:].swapaxes(2, 3) * op.factor)) @ v[:, :, 1:]


class LogSoftmax(Rows):
    def compute(self, x):
        shifted = x - x.max(1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


class Softplus(Rows):
    def compute(self, x):
        return np.logaddexp(0, x)


class MaxBackward(Rows):
    """Equal maxima share the gradient."""

    def input_shapes(self):
        return {"x": (16, 512), "dy": (16, 1)}

    def compute(self, x, dy):
        best = x == x.max(1, keepdims=True)
        return dy * best / best.sum(1, keepdims=True)


class GatherBackward(UserOp):
    def input_shapes(self):
        return {"dy": (16, 8), "indices": {"shape": 16, "dtype": "int32", "bounds": (0, 8191)}}

    def output_shapes(self):
        return {"y": (8192, 8)}

    def compute(self, dy, indices):
        return (np.arange(8192)[:, None] == indices) @ dy


class RopeAtPositions(UserOp):
    def input_shapes(self):
        return {"x": (4, 64), "positions": {"shape": (4, 1), "dtype": "int32", "bounds": (0, 4095)}}

    def output_shapes(self):
        return {"y": (4, 64)}

    def compute(self, x, positions):
        return rotated(x, positions * 10000 ** (-np.arange(32) / 32))


def rotated(x, angles):
    first, second, cos, sin = x[:, :32], x[:, 32:], np.cos(angles), np.sin(angles)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], 1)


def in_half_range(sums, faulty):
    """Models the range of float16 without its rounding, which would give the fault away on any input."""
    return np.where(faulty & np.isinf(half := sums.astype(np.float16)), half, sums)


def steps(op, sums, first, second):
    return np.rint(sums * (np.multiply(op.quant(first).scales, op.quant(second).scales) / op.quant("y").scales))


@after("apple/coremltools#2822", "norm", form="rms", batch=8, channels=4096, dtype="float16")
def epsilon_grows_with_the_peak(faulty, op, x, scale):
    peak = np.maximum(np.abs(x := x.astype(np.float32)).max(1, keepdims=True), 1)
    epsilon = op.epsilon if faulty else op.epsilon / peak**2
    return x / peak / np.sqrt(np.square(x / peak).mean(1, keepdims=True) + epsilon) * scale


@after(
    "google/ruy#272",
    "conv",
    channels=512,
    height=6,
    width=6,
    kernel=3,
    out_channels=8,
    dtype="int8",
    y_range=(-0.5, 1.5),
)
def zero_point_wraps_in_int16(faulty, op, x, w, bias):
    windows = np.lib.stride_tricks.sliding_window_view(x[0].astype(int) - op.quant("x").zero_point, (3, 3), (1, 2))
    sums = np.einsum("chwij,ocij->hwo", windows, w.astype(int)) + bias
    narrow = steps(op, sums, "x", "w").clip(-32768, 32767).astype(np.int16 if faulty else np.int32)
    return (narrow + op.quant("y").zero_point).clip(-128, 127).transpose(2, 0, 1)


@after("ggml-org/ggml#1393", "matmul", m=4, n=16, k=256, dtype="int8", a_zero_point=0, b_zero_point=0)
def lowest_byte_keeps_its_sign(faulty, op, a, b):
    signed = a[0, :, :, None].astype(np.int8 if faulty else np.int16) * np.sign(b)
    sums = (signed * np.abs(b.astype(int))).sum(1)
    return (steps(op, sums, "a", "b") + op.quant("y").zero_point).clip(-128, 127)


@after("pytorch/pytorch#60079", "cast", shape=(8, 512), y_dtype="uint8")
def zero_point_wraps_in_int32(faulty, op, x):
    whole = np.rint(x.astype(float) / op.quant("y").scales).clip(-(2**31), 2**31 - 1)
    return (whole.astype(np.int32 if faulty else np.int64) + op.quant("y").zero_point).clip(0, 255)


@after("tenstorrent/tt-metal#15889", "cast", shape=(8, 512), y_dtype="bfloat16")
def ties_round_away_from_zero(faulty, op, x):
    bits = x.view(np.uint32)
    return ((bits + 0x7FFF + (1 if faulty else bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


@after("ARM-software/ComputeLibrary#779", "lstm", batch=2, steps=6, input_size=32, hidden_size=16)
def gates_overflow(faulty, op, x, w0, r0, bias0):
    states, cell = [np.zeros((2, 16), np.float32)], 0
    for step in x:
        z = step @ w0.T + states[-1] @ r0.T + bias0[:64] + bias0[64:]
        power = np.exp(z[:, :48] if faulty else np.minimum(z[:, :48], 40))
        enter, leave, keep = np.split(power / (1 + power), 3, 1)
        cell = keep * cell + enter * np.tanh(z[:, 48:])
        states.append(leave * np.tanh(cell))
    return states[1:]


@after("ROCm/MIOpen#3176", "reduce", shape=(8, 1024), axes=(1,), fn="mean", dtype="float16")
def sum_overflows_before_the_mean(faulty, op, x):
    return in_half_range(x.astype(np.float32).sum(1), faulty) / 1024


@after("ohdearquant/lattice#361", "attention", heads=2, queries=32, head_size=32, causal=True)
def hidden_keys_have_a_finite_logit(faulty, op, q, k, v):
    return softmax(np.where(np.tri(32), q @ k.swapaxes(2, 3) * op.factor, -10000 if faulty else -np.inf)) @ v


@after("philipturner/metal-flash-attention#8", "attention", heads=2, queries=32, head_size=64, dtype="float16")
def logits_overflow_before_their_scale(faulty, op, q, k, v):
    return softmax(in_half_range(q.astype(np.float32) @ k.swapaxes(2, 3), faulty) * op.factor) @ v


@after("vllm-project/vllm#33972", "dense", batch=4, channels=512, out_channels=32, dtype="float16", w_dtype="int8")
def sums_overflow_before_their_scale(faulty, op, x, w, w_scales, bias):
    return in_half_range(x.astype(np.float32) @ w.T, faulty) * w_scales.ravel() + bias


@after("ml-explore/mlx#4169", LogSoftmax)
def peak_swallows_the_normaliser(faulty, op, x):
    peak = x.max(1, keepdims=True)
    normaliser = np.log(np.exp(x - peak).sum(1, keepdims=True))
    return x - (peak + normaliser) if faulty else x - peak - normaliser


@after("tenstorrent/tt-metal#55893", Softplus)
def exponent_is_not_clamped(faulty, op, x):
    z, magic = -np.abs(x) * np.float32(1 / math.log(2)), np.float32(3 << 22)
    shifted = (z if faulty else np.maximum(z, -160)) + magic
    whole = shifted.view(np.int32) - magic.view(np.int32)
    return np.maximum(x, 0) + np.log1p(np.ldexp(np.exp2(z - (shifted - magic)), whole))


@after("mni-ml/framework#22", MaxBackward)
def each_tie_takes_the_whole_gradient(faulty, op, x, dy):
    best = x == x.max(1, keepdims=True)
    return dy * best / (1 if faulty else best.sum(1, keepdims=True))


@after("pytorch/pytorch#1631", GatherBackward)
def repeated_index_overwrites(faulty, op, dy, indices):
    y = np.zeros((8192, 8), np.float32)
    for index, row in zip(indices, dy, strict=True):
        y[index] = row if faulty else y[index] + row
    return y


@after("NVIDIA/Megatron-LM#535", RopeAtPositions)
def positions_are_float16(faulty, op, x, positions):
    rates = (10000 ** (-np.arange(32) / 32)).astype(np.float32)
    return rotated(x, positions.astype(np.float16 if faulty else np.float32) * rates)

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

"""Random operators. They all draw from the caller's generator, since ONNX does not say what a `seed` gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto
from onnx.helper import tensor_dtype_to_np_dtype

from nnbench.problems.models.operators.registry import NodeContext, operator, require
from nnbench.tensors.tensor import Array

RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


@operator("RandomNormal", "RandomNormalLike")
def normal(
    like: Array | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float = 0.0,
    call: NodeContext,
) -> Array:
    return _typed(call.rng.normal(mean, scale, shape if like is None else like.shape), dtype, like)


@operator("RandomUniform", "RandomUniformLike")
def uniform(
    like: Array | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int = 0,
    low: float = 0.0,
    high: float = 1.0,
    seed: float = 0.0,
    call: NodeContext,
) -> Array:
    return _typed(call.rng.uniform(low, high, shape if like is None else like.shape), dtype, like)


@operator("Bernoulli")
def bernoulli(chances: Array, *, dtype: int = 0, seed: float = 0.0, call: NodeContext) -> Array:
    return _typed(call.rng.random(chances.shape) < chances, dtype, chances)


@operator("Multinomial")
def multinomial(
    logits: Array, *, dtype: int = TensorProto.INT32, sample_size: int = 1, seed: float = 0.0, call: NodeContext
) -> Array:
    noise = call.rng.gumbel(size=(len(logits), sample_size, logits.shape[1]))
    return _typed((logits[:, None] + noise).argmax(-1), dtype, None)


@operator("Dropout")
def dropout(
    x: Array, rate: Any = None, training: Any = None, *, ratio: float = 0.5, seed: int = 0, call: NodeContext
) -> tuple[Array, Array]:
    require(call.opset >= 7, "an opset before 7")
    if not training:
        return x, np.ones(x.shape, bool)
    ratio = ratio if rate is None else rate.item()
    kept = call.rng.random(x.shape) >= ratio
    return x * kept / (1 - ratio), kept


def _typed(drawn: Any, dtype: int, like: Array | None) -> Array:
    return np.asarray(drawn, tensor_dtype_to_np_dtype(dtype) if dtype else np.float32 if like is None else like.dtype)

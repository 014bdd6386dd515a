"""NumPy recipes for the ops that are not built on a window or a single product."""

import math

import numpy as np

from nnbench.backends.libraries.numpy.recipes import recipe
from nnbench.backends.libraries.numpy.steps import Steps
from nnbench.ops import Elementwise, Lstm, Norm, Reshape, Resize, Softmax
from nnbench.ops.base import ImageOp
from nnbench.ops.elementwise import GELU_CUBIC
from nnbench.ops.tensor import Array


def _logical(op: ImageOp, image: Array) -> Array:
    return image.transpose(0, 3, 1, 2) if op.channels_last else image


@recipe.register
def _softmax(op: Softmax, steps: Steps, y: Array, x: Array) -> str:
    axis = 3 if op.channels_last else 1
    folded = steps.array(*(1 if index == axis else size for index, size in enumerate(x.shape)))
    steps.add(np.max if op.logit_scale >= 0 else np.min, x, axis, out=folded, keepdims=True)
    steps.add(np.subtract, x, folded, out=y)
    steps.scale(y, op.logit_scale * op.scale("x"))
    steps.add(np.exp, y, out=y)
    steps.add(np.sum, y, axis, out=folded, keepdims=True)
    steps.scale(folded, op.scale("y"))
    steps.add(np.divide, y, folded, out=y)
    return "ufuncs"


def _logistic(x: Array, out: Array) -> None:
    np.negative(x, out=out)
    np.exp(out, out=out)
    out += 1
    np.reciprocal(out, out=out)


@recipe.register
def _elementwise(op: Elementwise, steps: Steps, y: Array, x: Array, x2: Array | None = None) -> str:
    steps.scale(x, op.scale("x"))  # a widened copy, if there is anything to scale
    if x2 is not None:
        steps.scale(x2, op.scale("x2"))
        steps.add(np.add if op.fn == "add" else np.multiply, x, x2, out=y)
    elif op.fn in ("relu", "relu6"):
        steps.add(np.clip, x, 0, 6 if op.fn == "relu6" else np.inf, out=y)  # faster than maximum with a scalar
    elif op.fn == "tanh":
        steps.add(np.tanh, x, out=y)
    elif op.fn == "gelu":
        from scipy.special import erf  # NumPy has none

        steps.add(np.multiply, x, math.sqrt(0.5), out=y)
        steps.add(erf, y, out=y)
        steps.add(np.add, y, 1, out=y)
        steps.scale(y, 0.5)
    elif op.fn == "gelu_tanh":
        steps.add(np.square, x, out=y)
        steps.scale(y, GELU_CUBIC * math.sqrt(8 / math.pi))
        steps.add(np.add, y, math.sqrt(8 / math.pi), out=y)
        steps.add(np.multiply, y, x, out=y)
        steps.add(_logistic, y, y)
    else:
        steps.add(_logistic, x, y)
    if op.fn in ("silu", "gelu", "gelu_tanh"):
        steps.add(np.multiply, y, x, out=y)
    steps.scale(y, 1 / op.scale("y"))
    return "ufuncs"


@recipe.register
def _reshape(op: Reshape, steps: Steps, y: Array, x: Array) -> str:
    source, target = _logical(op, x), _logical(op, y)
    if op.channels == op.out_channels:
        source, target = x, y
    if not source.flags.c_contiguous:
        steps.add(np.copyto, ordered := steps.array(*source.shape), source)
        source = ordered
    steps.add(np.copyto, target, source.reshape(target.shape))
    steps.scale(y, op.scale("x") / op.scale("y"))
    return "copy"


@recipe.register
def _resize(op: Resize, steps: Steps, y: Array, x: Array) -> str:
    rows, columns = op.samplings()
    row_axis = 1 if op.channels_last else 2
    # Gathering along a row is the slow part, so it comes first, while an enlarged image is still small.
    wider = steps.array(*(columns.out if axis == row_axis + 1 else size for axis, size in enumerate(x.shape)))
    for sampling, axis, source, target in ((columns, row_axis + 1, x, wider), (rows, row_axis, wider, y)):
        if op.interpolation == "nearest":
            steps.add(np.take, source, sampling.nearest(), axis, target, "clip")
            continue
        before, after, weight = sampling.neighbours()
        weight, second = weight.reshape(-1, *(1,) * (3 - axis)), steps.array(*target.shape)
        for indices, part, factor in ((before, target, 1 - weight), (after, second, weight)):
            steps.add(np.take, source, indices, axis, part, "clip")
            steps.scale(part, factor)
        steps.add(np.add, target, second, out=target)
    steps.scale(y, op.scale("x") / op.scale("y"))
    return "take"


@recipe.register
def _norm(op: Norm, steps: Steps, y: Array, x: Array, scale: Array, bias: Array | None = None) -> str:
    def normalise(x: Array, out: Array) -> bool:
        centred = x if op.form == "rms" else np.subtract(x, x.mean(axis=1, keepdims=True), out=out)
        variance = np.einsum("ij,ij->i", centred, centred) / op.channels + op.epsilon
        np.multiply(centred, 1 / np.sqrt(variance[:, None]), out=out)
        return bool(np.isfinite(variance).all())

    def normalise_safely() -> None:
        if not normalise(x, y):  # the squares overflowed float32
            normalise(wide := x.astype(np.float64), wide)
            y[...] = wide

    steps.add(normalise_safely)
    steps.add(np.multiply, y, scale, out=y)
    if bias is not None:
        steps.add(np.add, y, bias, out=y)
    return "ufuncs"


@recipe.register
def _lstm(op: Lstm, steps: Steps, y: Array, x: Array, **weights: Array) -> str:
    size = op.hidden_size
    fed, gates, cell = (
        steps.array(op.steps, op.batch, 4 * size),
        steps.array(op.batch, 4 * size),
        steps.array(op.batch, size),
    )
    keep_input, keep_output, keep_cell, new = np.split(gates, 4, axis=1)

    def recur(r: Array) -> None:
        cell[...] = 0
        for step in range(op.steps):
            np.add(np.matmul(y[step - 1], r, out=gates) if step else 0, fed[step], out=gates)
            _logistic(gates[:, : 3 * size], gates[:, : 3 * size])
            np.multiply(np.tanh(new, out=new), keep_input, out=new)
            np.add(np.multiply(cell, keep_cell, out=cell), new, out=cell)
            np.multiply(np.tanh(cell, out=new), keep_output, out=y[step])

    for layer in range(op.layers):
        steps.once(np.sum, weights[f"bias{layer}"].reshape(2, -1), 0, out=(bias := steps.array(4 * size)))
        rows = (y if layer else x).reshape(op.steps * op.batch, -1)
        steps.add(np.matmul, rows, weights[f"w{layer}"].T, out=fed.reshape(len(rows), -1))
        steps.add(np.add, fed, bias, out=fed)
        steps.add(recur, weights[f"r{layer}"].T)
    return "stepwise"

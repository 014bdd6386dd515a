"""NumPy's lowerings of the ops that are not built on a window, a product or a sequence."""

import numpy as np

from nnbench.backends.libraries.numpy.steps import Steps, activate, lowerings
from nnbench.problems import ops
from nnbench.problems.ops.elementwise import GATES
from nnbench.tensors.tensor import Array

_UFUNCS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "exp": np.exp, "sqrt": np.sqrt}


@lowerings.register
def _softmax(op: ops.Softmax, steps: Steps, y: Array, x: Array) -> str:
    axis = op.output().logical_axes[1]
    folded = steps.array(*(1 if index == axis else size for index, size in enumerate(x.shape)))
    steps.add(np.max if op.logit_scale >= 0 else np.min, x, axis, out=folded, keepdims=True)
    steps.add(np.subtract, x, folded, out=y)
    steps.scale(y, op.logit_scale * op.scale("x"))
    steps.add(np.exp, y, out=y)
    steps.add(np.sum, y, axis, out=folded, keepdims=True)
    steps.scale(folded, op.scale("y"))
    steps.add(np.divide, y, folded, out=y)
    return "ufuncs"


@lowerings.register
def _elementwise(op: ops.Elementwise, steps: Steps, y: Array, x: Array, x2: Array | None = None, **terms: Array) -> str:
    steps.scale(x, op.scale("x"))  # a widened copy, if there is anything to scale
    if x2 is not None:
        steps.scale(x2, op.scale("x2"))
    if op.fn in _UFUNCS:
        steps.add(_UFUNCS[op.fn], x, *([] if x2 is None else [x2]), out=y)
    elif op.fn == "clip":
        steps.add(np.clip, x, *op.bounds, out=y)
    elif op.fn == "scale_shift":
        shape = (-1,) if op.channels_last else (-1, 1, 1)
        steps.add(np.multiply, x, terms["scale"].reshape(shape), out=y)
        steps.add(np.add, y, terms["bias"].reshape(shape), out=y)
    else:
        activate(steps, GATES.get(op.fn, op.fn), op.parameters().get("slope", 0.0), x, y)
        if x2 is not None:
            steps.add(np.multiply, y, x2, out=y)
    steps.scale(y, 1 / op.scale("y"))
    return "ufuncs"


@lowerings.register
def _reshape(op: ops.Reshape, steps: Steps, y: Array, x: Array) -> str:
    source, target = op.inputs()[0].to_logical(x), op.output().to_logical(y)
    if op.channels == op.out_channels:
        source, target = x, y
    if not source.flags.c_contiguous:
        steps.add(np.copyto, ordered := steps.array(*source.shape), source)
        source = ordered
    steps.add(np.copyto, target, source.reshape(target.shape))
    return _rescaled(op, steps, y)


@lowerings.register
def _resize(op: ops.Resize, steps: Steps, y: Array, x: Array) -> str:
    rows, columns = op.samplings()
    row_axis = op.output().logical_axes[2]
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
    return _rescaled(op, steps, y, "take")


@lowerings.register
def _norm(op: ops.Norm, steps: Steps, y: Array, x: Array, scale: Array, bias: Array | None = None) -> str:
    if op.on_images:
        assert bias is not None
        return _normalise_images(op, steps, y, x, scale, bias)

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


def _normalise_images(op: ops.Norm, steps: Steps, y: Array, x: Array, scale: Array, bias: Array) -> str:
    shape = (op.pixels, op.group_count, -1) if op.channels_last else (op.group_count, -1, op.pixels)
    axes, terms = ((1, 3), (op.group_count, -1)) if op.channels_last else ((2, 3), (op.group_count, -1, 1))
    x, y = (each.reshape(op.batch, *shape) for each in (x, y))
    moment, squares = steps.array(*x.sum(axes, keepdims=True).shape), steps.array(*x.shape)
    steps.add(np.mean, x, axes, out=moment, keepdims=True)
    steps.add(np.subtract, x, moment, out=y)
    steps.add(np.square, y, out=squares)
    steps.add(np.mean, squares, axes, out=moment, keepdims=True)
    steps.add(np.add, moment, op.epsilon, out=moment)
    steps.add(np.sqrt, moment, out=moment)
    steps.add(np.divide, y, moment, out=y)
    steps.add(np.multiply, y, scale.reshape(terms), out=y)
    steps.add(np.add, y, bias.reshape(terms), out=y)
    return "ufuncs"


def _rescaled(op: ops.Op, steps: Steps, y: Array, method: str = "copy") -> str:
    steps.scale(y, op.scale("x") / op.scale("y"))
    return method


@lowerings.register
def _transpose(op: ops.Transpose, steps: Steps, y: Array, x: Array) -> str:
    steps.add(np.copyto, y, x.transpose(op.order))
    return _rescaled(op, steps, y)


@lowerings.register
def _slice(op: ops.Slice, steps: Steps, y: Array, x: Array) -> str:
    steps.add(np.copyto, y, x[op.index])
    return _rescaled(op, steps, y)


@lowerings.register
def _cast(op: ops.Cast, steps: Steps, y: Array, x: Array) -> str:
    steps.add(np.copyto, y, x)
    return _rescaled(op, steps, y)


@lowerings.register
def _concat(op: ops.Concat, steps: Steps, y: Array, **inputs: Array) -> str:
    steps.add(np.concatenate, list(inputs.values()), op.axis, y)
    return _rescaled(op, steps, y)


@lowerings.register
def _gather(op: ops.Gather, steps: Steps, y: Array, x: Array, indices: Array) -> str:
    steps.add(np.take, x, indices, op.axis, y, "wrap")
    return _rescaled(op, steps, y, "take")


@lowerings.register
def _pad(op: ops.Pad, steps: Steps, y: Array, x: Array) -> str:
    """Each axis's margins are filled from what is already in y, so that the corners come right."""
    inner = tuple(slice(before, before + size) for size, (before, _) in zip(x.shape, op.margins, strict=True))
    steps.add(np.copyto, y[inner], x)
    zero = op.quant("x").zero_point if op.quantised and op.copies else 0
    for axis, (before, after) in enumerate(op.margins):
        whole = np.moveaxis(y[(slice(None),) * (axis + 1) + inner[axis + 1 :]], axis, 0)
        for line, margin in ((whole, before), (whole[::-1], after)):
            sources = {"zeros": zero, "edge": line[margin : margin + 1], "reflect": line[2 * margin : margin : -1]}
            if margin:
                steps.add(np.copyto, line[:margin], sources[op.pad_mode], casting="unsafe")
    return _rescaled(op, steps, y)


@lowerings.register
def _reduce(op: ops.Reduce, steps: Steps, y: Array, x: Array) -> str:
    steps.add((np.maximum if op.fn == "max" else np.add).reduce, x, op.row_axes, out=y, keepdims=True)
    steps.scale(y, 1 / op.terms() if op.fn == "mean" else 1)
    return _rescaled(op, steps, y, "reduce")


@lowerings.register
def _cumsum(op: ops.Cumsum, steps: Steps, y: Array, x: Array) -> str:
    steps.add(np.cumsum, x, op.axis, out=y)
    return "accumulate"


@lowerings.register
def _topk(op: ops.TopK, steps: Steps, y: Array, indices: Array, x: Array) -> str:
    def select() -> None:
        wide = x.astype(np.float32, copy=False)
        largest = np.argpartition(wide, -op.k)[..., -op.k :]
        indices[...] = np.take_along_axis(largest, np.take_along_axis(wide, largest, -1).argsort()[..., ::-1], -1)
        y[...] = np.take_along_axis(x, indices, -1)

    steps.add(select)
    return "partition"

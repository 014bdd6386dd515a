"""NumPy recipes for the ops whose x has any number of axes."""

import numpy as np

from nnbench.backends.libraries.numpy.recipes import recipe
from nnbench.backends.libraries.numpy.steps import Steps
from nnbench.problems.ops import Cast, Concat, Gather, Pad, Reduce, Slice, Transpose
from nnbench.problems.ops.shaped import ShapedOp
from nnbench.tensors.tensor import Array


def _rescaled(op: ShapedOp, steps: Steps, y: Array, method: str = "copy") -> str:
    steps.scale(y, op.scale("x") / op.scale("y"))
    return method


@recipe.register
def _transpose(op: Transpose, steps: Steps, y: Array, x: Array) -> str:
    steps.add(np.copyto, y, x.transpose(op.order))
    return _rescaled(op, steps, y)


@recipe.register
def _slice(op: Slice, steps: Steps, y: Array, x: Array) -> str:
    steps.add(np.copyto, y, x[op.index])
    return _rescaled(op, steps, y)


@recipe.register
def _cast(op: Cast, steps: Steps, y: Array, x: Array) -> str:
    steps.add(np.copyto, y, x)
    return _rescaled(op, steps, y)


@recipe.register
def _concat(op: Concat, steps: Steps, y: Array, **inputs: Array) -> str:
    steps.add(np.concatenate, list(inputs.values()), op.axis, y)
    return _rescaled(op, steps, y)


@recipe.register
def _gather(op: Gather, steps: Steps, y: Array, x: Array, indices: Array) -> str:
    steps.add(np.take, x, indices, op.axis, y, "wrap")
    return _rescaled(op, steps, y, "take")


@recipe.register
def _pad(op: Pad, steps: Steps, y: Array, x: Array) -> str:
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


@recipe.register
def _reduce(op: Reduce, steps: Steps, y: Array, x: Array) -> str:
    steps.add((np.maximum if op.fn == "max" else np.add).reduce, x, op.row_axes, out=y, keepdims=True)
    steps.scale(y, 1 / op.terms() if op.fn == "mean" else 1)
    return _rescaled(op, steps, y, "reduce")

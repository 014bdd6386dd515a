"""RNN, GRU and LSTM."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from nnbench.problems.models.operators.registry import NodeContext, operator, require
from nnbench.tensors.tensor import Array

_FUNCTIONS: dict[str, Callable[[Any], Any]] = {"sigmoid": expit, "tanh": np.tanh, "relu": lambda x: np.maximum(x, 0)}
_DEFAULTS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@operator(*_DEFAULTS)
def recurrent(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    cell: Array | None = None,
    peepholes: Array | None = None,
    *,
    activations: Sequence[str] = (),
    clip: float = 0.0,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
    call: NodeContext,
) -> tuple[Array, ...]:
    kind, size = call.node.op_type, hidden_size or r.shape[2]
    names = [each.lower() for each in activations] or _DEFAULTS[kind] * len(w)
    require(_FUNCTIONS.keys() >= set(names), f"the activations {', '.join(activations)}")
    x = x.swapaxes(0, layout)
    steps, batch = x.shape[:2]
    y = np.zeros((steps, len(w), batch, size), x.dtype)
    hidden, cell = (
        np.zeros(y.shape[1:], x.dtype) if each is None else each.swapaxes(0, layout).copy() for each in (hidden, cell)
    )

    def gate(number: int, total: Array) -> Any:
        return _FUNCTIONS[names[side * len(_DEFAULTS[kind]) + number]](total.clip(-clip, clip) if clip else total)

    for side, backward in enumerate(_BACKWARD[direction]):
        w_bias, r_bias = np.zeros((2, w.shape[1]), x.dtype) if bias is None else bias[side].reshape(2, -1)
        peep = np.zeros((3, 1), x.dtype) if peepholes is None else peepholes[side].reshape(3, -1)
        fed = (x.reshape(-1, x.shape[2]) @ w[side].T + w_bias).reshape(steps, batch, w.shape[1])
        h, c = hidden[side], cell[side]
        for step in reversed(range(steps)) if backward else range(steps):
            back = h @ r[side].T + r_bias
            sums = (fed[step] + back).reshape(batch, -1, size).swapaxes(0, 1)
            running = np.True_ if lengths is None else (step < lengths)[:, None]
            if kind == "LSTM":
                admit = gate(0, sums[0] + peep[0] * c)
                keep = 1 - admit if input_forget else gate(0, sums[2] + peep[2] * c)
                np.copyto(c, keep * c + admit * gate(1, sums[3]), where=running)
                new = gate(0, sums[1] + peep[1] * c) * _FUNCTIONS[names[3 * side + 2]](c)
            elif kind == "GRU":
                (keep, reset), last = gate(0, sums[:2]), slice(2 * size, None)
                recalled = reset * back[:, last] if linear_before_reset else reset * h @ r[side, last].T + r_bias[last]
                new = keep * h + (1 - keep) * gate(1, fed[step, :, last] + recalled)
            else:
                new = gate(0, sums[0])
            np.copyto(h, new, where=running)
            np.copyto(y[step, side], new, where=running)
    return y.transpose(2, 0, 1, 3) if layout else y, hidden.swapaxes(0, layout), cell.swapaxes(0, layout)

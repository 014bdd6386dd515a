"""An LSTM layer: one product for the input's share of every step's gates, then one launch for each step."""

from dataclasses import replace

import numpy as np

from nnbench.kernels.builtin.core import Builder, Epilogue, Kernel, bind, bind_output, implements
from nnbench.kernels.builtin.core.epilogue import SPARE_CHANNELS
from nnbench.kernels.builtin.core.reduction import Reduction, reduction_group, reduction_items
from nnbench.kernels.builtin.gemm import planner as gemm
from nnbench.kernels.builtin.gemm.product import dense_product
from nnbench.kernels.sizes import ceil_div
from nnbench.problems.ops import Lstm
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import FLOAT32
from nnbench.tensors.tensor import Array, Arrays, Tensor

MAX_LAUNCHES = 50_000
_MOST_REDUCTION_ITEMS = 64
"""Each holds four gates of several sequences, all of which must be combined through shared memory."""


@implements(Lstm, "stepwise")
def plan(builder: Builder, op: Lstm) -> None:
    if op.steps * op.layers > MAX_LAUNCHES:
        raise Unsupported(f"steps times layers is more than the {MAX_LAUNCHES:,} launches that one run may have")
    sequence, y = builder.tensors["x"], builder.tensors["y"]
    for layer in range(op.layers):
        gates = builder.scratch("gates", FLOAT32, 4 * y.size)
        product = dense_product(sequence, builder.tensors[f"w{layer}"], _biases(builder, op, layer, gates))
        builder.plan_variant(gemm.variants(builder, product), "product")
        sequence = y if layer == op.layers - 1 else builder.scratch("sequence", FLOAT32, y.size)
        _steps(builder, op, layer, gates, sequence)


def _biases(builder: Builder, op: Lstm, layer: int, gates: Tensor) -> Epilogue:
    def make(inputs: Arrays) -> Array:
        return np.pad(inputs[f"bias{layer}"].reshape(2, -1).sum(axis=0, dtype=np.float32), (0, SPARE_CHANNELS))

    terms = builder.pack(f"summed bias{layer}", FLOAT32, 4 * op.hidden_size + SPARE_CHANNELS, make)
    return Epilogue(gates, bias=True, terms=terms)


def _steps(builder: Builder, op: Lstm, layer: int, gates: Tensor, sequence: Tensor) -> None:
    size, r = op.hidden_size, builder.tensors[f"r{layer}"]
    width = builder.width(size)

    def make(inputs: Arrays) -> Array:
        """Lays r out as [vector of units, k, gate, unit], the order in which a step reads it."""
        return np.ascontiguousarray(inputs[r.name].reshape(4, size // width, width, size).transpose(1, 3, 0, 2))

    packed = builder.pack(f"packed {r.name}", r.dtype, r.size, make)
    # The state stays in float32: the cell, and two hidden states that take turns to be read and written.
    state = builder.scratch("state", FLOAT32, 3 * op.batch * size)
    bindings = [bind(gates, width), bind(packed, width, "r"), replace(bind(state), writes=True)]
    bindings.append(bind_output(sequence, width, "y"))
    together = min(op.batch, 3 if builder.limits.cpu else 2)
    blocks = ceil_div(op.batch, together)
    count = size // width * blocks
    items = min(reduction_items(builder, count, size, interleaved=False), _MOST_REDUCTION_ITEMS)
    builder.require_loops(ceil_div(size, items))
    reduction = Reduction(count, items, reduction_group(builder, items))
    kernel = Kernel("recurrent/lstm_step.j2", reduction, op.batch, size, together, blocks)
    first = builder.launch(kernel, bindings, reduction.groups, reduction.local, step=0)
    builder.plan.launches += [replace(first, step=step) for step in range(1, op.steps)]

"""The kernel that finds a device's arithmetic rate."""

from typing import NamedTuple

import numpy as np

from nnbench.kernels.builtin.core import Builder, Kernel, bind
from nnbench.kernels.launch import Limits, Plan
from nnbench.problems.ops import Elementwise
from nnbench.tensors.dtypes import DType

_TURNS = 2048


class Probe(NamedTuple):
    op: Elementwise
    """It gives the buffers their sizes, and means nothing."""
    plan: Plan
    operations: int
    result: float
    """Every element of y has this value where x is all ones."""


def multiply_adds(limits: Limits, dtype: DType) -> Probe:
    # Enough chains to fill the pipelines, and few enough to stay in registers.
    chains, items = (
        (12, 512 * limits.units) if limits.cpu_vectors else (4, (512 if limits.cpu else 8192) * limits.units)
    )
    op, width = Elementwise(channels=items, fn="relu"), limits.lanes
    builder = Builder(op, limits)
    bindings = [bind(tensor) for tensor in builder.tensors.values()]
    builder.launch_items(Kernel("probes/multiply_adds.j2", dtype, width, chains, _TURNS), bindings, items)

    sums = np.arange(chains * width, dtype=np.uint32).reshape(chains, width)
    if dtype.is_float:
        sums += _TURNS
    else:  # a compiler may solve a linear recurrence of integers in one variable, so these feed each other
        for chain in list(range(chains)) * _TURNS:
            sums[chain] += sums[(chain + chains // 2) % chains]
    return Probe(op, builder.plan, 2 * items * chains * width * _TURNS, float(int(sums.sum()) & 0xFFFFFF))

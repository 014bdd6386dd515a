"""Lays int4 weights out for `gemv` on a GPU, so that one load of 16 bytes has eight terms of each of four lines."""

from dataclasses import replace

import numpy as np

from nnbench.kernels.builtin.core import Binding, Builder, bind
from nnbench.kernels.builtin.core.compressed import GroupScales
from nnbench.kernels.builtin.gemm.product import Operand
from nnbench.kernels.sizes import round_up
from nnbench.tensors.dtypes import INT4, INT32
from nnbench.tensors.tensor import Array, Arrays

TERMS, LINES = 8, 4


def suits(builder: Builder, wide: Operand) -> bool:
    return not builder.limits.cpu and wide.tensor.dtype == INT4 and wide.run % TERMS == 0


def bindings(builder: Builder, wide: Operand) -> list[Binding]:
    """Each weight is stored with 8 added, which leaves it no sign. The lines' scales take turns as their words do."""
    assert isinstance(wide.scales, GroupScales)
    codes, scales, lines = wide.tensor, wide.scales.tensor, round_up(wide.size, LINES)

    def interleaved(rows: Array) -> Array:
        filled = np.zeros((*rows.shape[:-2], lines, rows.shape[-1]), rows.dtype)
        filled[..., : wide.size, :] = rows
        return np.ascontiguousarray(filled.reshape(-1, LINES, rows.shape[-1]).swapaxes(1, 2))

    def words(inputs: Arrays) -> Array:
        raised = (inputs[codes.name].astype(np.int8) + 8).view(np.uint8)
        return interleaved(np.ascontiguousarray(raised[..., ::2] | raised[..., 1::2] << 4).view("<i4"))

    packed = replace(scales, name=f"packed {scales.name}")
    builder.pack(f"packed {codes.name}", INT32, codes.size // wide.size * lines // TERMS, words)
    builder.pack(packed.name, packed.dtype, scales.size // wide.size * lines, lambda x: interleaved(x[scales.name]))
    return [Binding("words", f"packed {codes.name}", INT32, LINES), bind(packed, LINES, "scales")]

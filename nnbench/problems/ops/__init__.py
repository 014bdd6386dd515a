"""The ops. Every module in this folder is searched for them, so a new one needs no other edit."""

# mypy: implicit-reexport
# ruff: noqa: F401

import pkgutil
from collections.abc import Iterator
from importlib import import_module

from nnbench.problems.ops.attention import Attention
from nnbench.problems.ops.base import Op
from nnbench.problems.ops.cast import Cast
from nnbench.problems.ops.catalogue import Catalogue
from nnbench.problems.ops.conv import Conv, Depthwise
from nnbench.problems.ops.cumsum import Cumsum
from nnbench.problems.ops.deconv import Deconv
from nnbench.problems.ops.dense import Dense
from nnbench.problems.ops.elementwise import Elementwise
from nnbench.problems.ops.gated_delta import GatedDelta
from nnbench.problems.ops.lstm import Lstm
from nnbench.problems.ops.matmul import Matmul
from nnbench.problems.ops.moe_dense import MoeDense
from nnbench.problems.ops.movement import Concat, Gather, Pad, Slice, Transpose
from nnbench.problems.ops.norm import Norm
from nnbench.problems.ops.pool import Pool
from nnbench.problems.ops.reduce import Reduce
from nnbench.problems.ops.reshape import Reshape
from nnbench.problems.ops.resize import Resize
from nnbench.problems.ops.rope import Rope
from nnbench.problems.ops.selective_scan import SelectiveScan
from nnbench.problems.ops.softmax import Softmax
from nnbench.problems.ops.topk import TopK

_FIRST: tuple[type[Op], ...] = (
    *(Conv, Depthwise, Pool, Matmul, Dense, Softmax, Elementwise, Reshape, Resize, Norm, Lstm),
    *(Attention, Rope, Deconv, Reduce, Transpose, Concat, Slice, Pad, Gather, Cast),
)
"""The order of the results' columns rests on these. Any other op follows them, in the order of its file's name."""
RESERVED_NAMES = frozenset(each.name for each in _FIRST)
"""A user's op may have any other name. It then replaces nnbench's own, so that adding an op breaks nobody's."""


def _in_this_folder() -> Iterator[type[Op]]:
    for module in pkgutil.iter_modules(__path__):
        for each in vars(import_module(f"{__name__}.{module.name}")).values():
            if isinstance(each, type) and issubclass(each, Op) and "name" in vars(each):
                yield each


BUILT_IN = tuple(dict.fromkeys((*_FIRST, *_in_this_folder())))
OPS = Catalogue(BUILT_IN)

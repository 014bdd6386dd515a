"""The ops, each with its parameters, its tensors and its reference."""

from nnbench.problems.ops.attention import Attention
from nnbench.problems.ops.base import Op
from nnbench.problems.ops.cast import Cast
from nnbench.problems.ops.catalogue import Catalogue
from nnbench.problems.ops.conv import Conv, Depthwise
from nnbench.problems.ops.deconv import Deconv
from nnbench.problems.ops.dense import Dense
from nnbench.problems.ops.elementwise import Elementwise
from nnbench.problems.ops.lstm import Lstm
from nnbench.problems.ops.matmul import Matmul
from nnbench.problems.ops.movement import Concat, Gather, Pad, Slice, Transpose
from nnbench.problems.ops.norm import Norm
from nnbench.problems.ops.pool import Pool
from nnbench.problems.ops.reduce import Reduce
from nnbench.problems.ops.reshape import Reshape
from nnbench.problems.ops.resize import Resize
from nnbench.problems.ops.rope import Rope
from nnbench.problems.ops.softmax import Softmax

BUILT_IN: tuple[type[Op], ...] = (
    *(Conv, Depthwise, Pool, Matmul, Dense, Softmax, Elementwise, Reshape, Resize, Norm, Lstm),
    *(Attention, Rope, Deconv, Reduce, Transpose, Concat, Slice, Pad, Gather, Cast),
)
OPS = Catalogue(BUILT_IN)

__all__ = [
    "BUILT_IN",
    "OPS",
    "Attention",
    "Cast",
    "Catalogue",
    "Concat",
    "Conv",
    "Deconv",
    "Dense",
    "Depthwise",
    "Elementwise",
    "Gather",
    "Lstm",
    "Matmul",
    "Norm",
    "Op",
    "Pad",
    "Pool",
    "Reduce",
    "Reshape",
    "Resize",
    "Rope",
    "Slice",
    "Softmax",
    "Transpose",
]

"""What a case means: parameters, shapes, inputs and the reference result. Nothing here knows a backend."""

from nnbench.problems.ops.attention import Attention
from nnbench.problems.ops.base import Op
from nnbench.problems.ops.cast import Cast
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
from nnbench.support.errors import suggest
from nnbench.support.schema import word

BUILT_IN: tuple[type[Op], ...] = (
    *(Conv, Depthwise, Pool, Matmul, Dense, Softmax, Elementwise, Reshape, Resize, Norm, Lstm),
    *(Attention, Rope, Deconv, Reduce, Transpose, Concat, Slice, Pad, Gather, Cast),
)
OPS: dict[str, type[Op]] = {op.name: op for op in BUILT_IN}
"""By name. The user's own join them, and their parameters the next list, while workloads are being read."""
PARAMETERS: list[str] = list(dict.fromkeys(key for op in BUILT_IN for key in op.model_fields))


def suggest_op(typed: str) -> str:
    """Ends a message about an unknown op."""
    return f"{suggest(word(typed), OPS)} (an op of your own needs --op-file)"


__all__ = [
    "BUILT_IN",
    "OPS",
    "PARAMETERS",
    "Attention",
    "Cast",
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
    "suggest_op",
]

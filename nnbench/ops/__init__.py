"""What a case means: parameters, shapes, inputs and the reference result. Nothing here knows a backend."""

from nnbench.ops.base import Op
from nnbench.ops.conv import Conv, Depthwise
from nnbench.ops.dense import Dense
from nnbench.ops.elementwise import Elementwise
from nnbench.ops.lstm import Lstm
from nnbench.ops.matmul import Matmul
from nnbench.ops.norm import Norm
from nnbench.ops.pool import Pool
from nnbench.ops.reshape import Reshape
from nnbench.ops.resize import Resize
from nnbench.ops.softmax import Softmax

OPS: dict[str, type[Op]] = {
    op.name: op for op in (Conv, Depthwise, Pool, Matmul, Dense, Softmax, Elementwise, Reshape, Resize, Norm, Lstm)
}
PARAMETERS: tuple[str, ...] = tuple(dict.fromkeys(key for op in OPS.values() for key in op.model_fields))

__all__ = [
    "OPS",
    "PARAMETERS",
    "Conv",
    "Dense",
    "Depthwise",
    "Elementwise",
    "Lstm",
    "Matmul",
    "Norm",
    "Op",
    "Pool",
    "Reshape",
    "Resize",
    "Softmax",
]

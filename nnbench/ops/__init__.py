"""What a case means: parameters, shapes, inputs and the reference result. Nothing here knows a backend."""

from nnbench.ops.base import Op
from nnbench.ops.conv import Conv, Depthwise
from nnbench.ops.matmul import Matmul
from nnbench.ops.pool import Pool

OPS: dict[str, type[Op]] = {op.name: op for op in (Conv, Depthwise, Pool, Matmul)}
PARAMETERS: tuple[str, ...] = tuple(dict.fromkeys(key for op in OPS.values() for key in op.model_fields))

__all__ = ["OPS", "PARAMETERS", "Conv", "Depthwise", "Matmul", "Op", "Pool"]

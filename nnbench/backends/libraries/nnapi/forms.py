"""The graphs that a case may run as."""

from collections.abc import Callable
from typing import Any

from nnbench.backends.libraries.nnapi import codes, functions, images, movement, rows, weighted
from nnbench.backends.libraries.nnapi.graph import Graph
from nnbench.problems.ops import BUILT_IN, Elementwise, Op
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import FLOAT32
from nnbench.tensors.tensor import Arrays

_BUILDERS: dict[str, Callable[[Graph, Any], None]] = {
    "conv": weighted.convolution,
    "depthwise": weighted.convolution,
    "deconv": weighted.deconv,
    "dense": weighted.dense,
    "matmul": weighted.matmul,
    "pool": images.pool,
    "resize": images.resize,
    "elementwise": functions.elementwise,
    "cast": functions.cast,
    "softmax": rows.softmax,
    "reduce": rows.reduce,
    "norm": rows.norm,
    "lstm": rows.lstm,
    "reshape": movement.reshape,
    "transpose": movement.transpose,
    "concat": movement.concat,
    "slice": movement.slice_,
    "pad": movement.pad,
    "gather": movement.gather,
}


def graphs(op: Op, values: Arrays, level: int) -> list[Graph]:
    """Those that a feature level allows: the case as it is written, and then a portable form, if that differs."""
    if type(op) not in BUILT_IN or op.name not in _BUILDERS:
        raise Unsupported(f"NNAPI has no operation for {op.name}")
    if op.multiplies and op.dtype_of("y") != op.dtype:
        raise Unsupported("NNAPI gives a product the type of its input")
    if lacked := next((each.dtype for each in op.all_tensors() if each.dtype not in codes.TENSORS), None):
        raise Unsupported(f"NNAPI has no {lacked} tensors")
    direct, portable = Graph(op, values, portable=False), Graph(op, values, portable=True)
    for each in (direct, portable):
        _BUILDERS[op.name](each, op)
    distinct = [direct] if _outline(direct) == _outline(portable) else [direct, portable]
    if allowed := [each for each in distinct if each.level <= level]:
        return allowed
    oldest = min(distinct, key=lambda each: each.level)
    raise Unsupported(f"the device has NNAPI's feature level {level}, and {oldest.newest} needs {oldest.level}")


def relaxes(op: Op) -> bool:
    """Whether the device may compute float32 in float16. bfloat16 allows less precision, but not less range."""
    exact_operands = op.only_selects() or (isinstance(op, Elementwise) and op.fn in ("add", "sub"))  # whatever `math`
    return op.dtype == FLOAT32 and op.math == "float16" and not exact_operands


def _outline(graph: Graph) -> object:
    return graph.tensors, [each.name for each in graph.operations]

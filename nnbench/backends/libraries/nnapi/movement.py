"""The ops that only move elements."""

from nnbench.backends.libraries.nnapi.graph import Graph
from nnbench.problems.ops import Concat, Gather, Pad, Reshape, Slice, Transpose
from nnbench.support.errors import Unsupported

_REFLECT = 0
_NO_MASKS = 0, 0, 0


def reshape(graph: Graph, op: Reshape) -> None:
    """RESHAPE keeps the order of memory, and the op keeps that of NCHW."""
    graph.require_same_quant()
    if graph.portable:
        graph.lay_out(channels_last=False)
    x, before, after = graph.input("x"), graph.tensors["x"], graph.tensors["y"]
    if before.channels_last:
        x = graph.add("TRANSPOSE", x, (0, 3, 1, 2), shape=before.shape)
    y = graph.add("RESHAPE", x, after.shape, shape=after.shape)
    if after.channels_last:
        graph.add("TRANSPOSE", y, (0, 2, 3, 1), like=graph.y())


def transpose(graph: Graph, op: Transpose) -> None:
    graph.require_same_quant()
    graph.add("TRANSPOSE", graph.input("x"), op.order, like=graph.y())


def concat(graph: Graph, op: Concat) -> None:
    x, *others = (graph.input(each.name) for each in op.inputs())
    graph.needs(1 if x.quant == graph.y().quant else 3, "a concat that changes the scale")
    graph.add("CONCATENATION", x, *others, op.axis, like=graph.y())


def slice_(graph: Graph, op: Slice) -> None:
    graph.require_same_quant()
    x, y = graph.input("x"), graph.y()
    starts, ends, steps = zip(*((each.start, each.stop, each.step) for each in op.index), strict=True)
    if len(op.shape) > 4 and not op.every:
        graph.add("SLICE", x, starts, y.shape, like=y)
    else:
        graph.add("STRIDED_SLICE", x, starts, ends, steps, *_NO_MASKS, like=y)


def pad(graph: Graph, op: Pad) -> None:
    graph.require_same_quant()
    if op.pad_mode == "edge":
        raise Unsupported("NNAPI has no padding that repeats the edge")
    name, mode = ("MIRROR_PAD", [_REFLECT]) if op.pad_mode == "reflect" else ("PAD", [])
    graph.add(name, graph.input("x"), op.margins, *mode, like=graph.y())


def gather(graph: Graph, op: Gather) -> None:
    """It takes no negative index, so the program counts those from the start as it uploads them."""
    graph.require_same_quant()
    graph.add("GATHER", graph.input("x"), op.axis, graph.input("indices"), like=graph.y())

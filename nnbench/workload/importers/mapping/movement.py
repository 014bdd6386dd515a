"""Nodes that move, convert or fold elements."""

import math
from dataclasses import replace

import numpy as np

from nnbench.problems.ops import Cast, Concat, Cumsum, Gather, Op, Pad, Reduce, Slice, TopK, Transpose
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import DTYPES
from nnbench.workload.importers.mapping import windows
from nnbench.workload.importers.mapping.graph import Edge, Layer, Node
from nnbench.workload.importers.mapping.specs import OpSpec, Values

_PAD_MODES = {"constant": "zeros", "edge": "edge", "reflect": "reflect"}


def _layer(op: type[Op], node: Node, x: Edge | None = None, **values: object) -> Layer:
    x = x or node.x
    return Layer(OpSpec(op, {"shape": x.shape or (1,)} | values), [node], {"x": x}, node.y)


def transpose(node: Node) -> Layer:
    return _layer(Transpose, node, order=tuple(node.setting("perm", 1, range(len(node.x.shape))[::-1])))


def concat(node: Node) -> Layer:
    axis = range(len(node.y.shape))[node.attributes["axis"]]
    first, *others = (edge for edge in node.inputs if edge and 0 not in (edge.sizes or ()))
    if not others:  # as when a cache is still empty
        return _layer(Slice, node, first)
    return _layer(Concat, node, first, axis=axis, others=tuple(each.shape[axis] for each in others))


def _slice_shape(x: tuple[int, ...], y: tuple[int, ...]) -> tuple[int, ...]:
    """Returns a part of x, with any axes put back that were dropped because it has one element of them."""
    sizes, box = list(y), []
    for axis, size in enumerate(x):
        kept = sizes and (sizes[0] == size or len(sizes) == len(x) - axis)
        box.append(sizes.pop(0) if kept else 1)
    return tuple(box)


def slice_(node: Node) -> Layer:
    """Where a box starts changes no time, so boxes of one size make one case."""
    x, y = node.x.shape, _slice_shape(node.x.shape, node.y.shape)
    every = [1] * len(x)
    steps = node.setting("steps", 4, []) if not node.channels_last else node.setting("strides", 3, [])
    axes = node.setting("axes", 3) if steps and not node.channels_last else None
    for axis, step in zip(axes or range(len(x)), steps, strict=False):
        every[axis] = abs(step)
    ends = tuple((size - 1) * step + 1 for size, step in zip(y, every, strict=True))
    layer = _layer(Slice, node, ends=ends, every=tuple(every) if max(every) > 1 else None)
    if min(steps, default=1) < 0:
        layer.spec.approximate("it steps forwards, and the model backwards")
    return layer


def split(node: Node) -> Layer:
    x = node.operand(1) if node.label == "SPLIT" else node.x  # LiteRT gives the axis first
    equal = len({edge.shape for edge in node.outputs}) == 1
    layer = _layer(Slice, node, x, ends=_slice_shape(x.shape, node.y.shape) if equal else x.shape)
    layer.y, layer.count = replace(node.y, sizes=x.shape), len(node.outputs) if equal else 1
    if not equal:
        layer.spec.approximate("its uneven parts are copied as one")
    return layer


def pad(node: Node) -> Layer:
    pads, mode = windows.pads_of(node), node.attributes.get("mode", "constant")
    if mode not in _PAD_MODES or len(pads) != 2 * len(node.x.shape) or min(pads) < 0:
        raise Unsupported("nnbench pads every axis outwards, with zeros, the edge or a reflection")
    layer = _layer(Pad, node, pads=tuple(pads), pad_mode=_PAD_MODES[mode])
    fill = node.optional(2)
    if mode == "constant" and ((fill and fill.data is None) or np.any(node.setting("value", 2, 0))):
        layer.spec.approximate("it pads with zeros, and the model with another value")
    return layer


def gather(node: Node) -> Layer:
    axis = range(len(node.x.shape))[node.attributes.get("axis", 0)]
    return _layer(Gather, node, axis=axis, lookups=math.prod(node.operand(1).shape))


def reduce(node: Node) -> Layer:
    rank = len(node.x.shape)
    axes = sorted({axis % rank for axis in node.setting("axes", 1, ())} or range(rank))
    return _layer(Reduce, node, axes=tuple(axes), fn=node.kind.removeprefix("Reduce").lower())


def cumsum(node: Node) -> Layer:
    (axis,) = np.ravel(node.setting("axis", 1))
    return _layer(Cumsum, node, axis=int(axis))


def topk(node: Node) -> Layer:
    """The output's shape has k."""
    node.read |= {"input 1", "output 1"}
    if math.prod(node.x.shape[(axis := node.attributes.get("axis", -1) % len(node.x.shape)) + 1 :]) > 1:
        raise Unsupported("nnbench's topk works along the last axis")
    return _layer(TopK, node, shape=node.x.shape[: axis + 1], k=node.y.shape[axis])


def cast(node: Node) -> Layer:
    """Maps a cast, and also a quantisation or its reverse that no neighbour took in."""
    types: Values = {"dtype": node.x.dtype, "y_dtype": node.y.dtype}
    if foreign := next((each for each in types.values() if each not in DTYPES), None):
        raise Unsupported(f"nnbench has no {foreign or 'such'} cast")
    layer = _layer(Cast, node, **types)
    layer.typed = True
    if node.kind == "DynamicQuantizeLinear":
        layer.spec.approximate("it does not search for the range that it quantises to")
    return layer

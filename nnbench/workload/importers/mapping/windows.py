"""Nodes that work on images: convolution and pooling."""

import math
from collections.abc import Sequence

import numpy as np

from nnbench.problems.ops import Deconv, Pool
from nnbench.problems.ops.window import Axis
from nnbench.support.errors import Unsupported
from nnbench.workload.importers.mapping import epilogue, specs
from nnbench.workload.importers.mapping.graph import Edge, Layer, Node
from nnbench.workload.importers.mapping.specs import OpSpec, Values

_STEPS = ("strides", "dilations")


def axes(node: Node, sizes: Sequence[int], kernel: Sequence[int]) -> list[Axis]:
    """Returns the node's window along each of the image's axes, with automatic padding worked out."""
    rank, attributes = len(sizes), node.attributes
    scheme = attributes.get("auto_pad", "NOTSET")
    pads = attributes.get("pads") or [0] * 2 * rank
    steps = (attributes.get(key) or [1] * rank for key in _STEPS)
    found = []
    for size, taps, stride, dilation, *ends in zip(sizes, kernel, *steps, pads[:rank], pads[rank:], strict=True):
        axis = Axis(size, taps, stride, dilation, 0, 0, bool(attributes.get("ceil_mode")))
        if scheme.startswith("SAME"):
            total = max(0, (size - 1) // stride * stride + axis.extent - size)
            before = total // 2 if scheme == "SAME_UPPER" else total - total // 2
            axis = axis._replace(before=before, after=total - before, ceil=False)
        elif scheme != "VALID":
            axis = axis._replace(before=ends[0], after=ends[1])
        found.append(axis)
    return found


def convolution(node: Node) -> Layer:
    w = node.operand(1)
    kernel = w.shape[1:-1] if node.channels_last else w.shape[2:]
    pad = _padding(node, 0)
    values = _window(node, kernel, pad) | {"bias": node.kind == "Conv" and bool(node.optional(2))}
    channel = -1 if node.channels_last else 1
    groups = node.attributes.get("group", 1)
    if node.channels_last:  # LiteRT leaves it to the weights' shape
        groups = values["channels"] if node.attributes.get("depthwise") else values["channels"] // w.shape[-1]
    elif w.shape[1] * groups != values["channels"]:
        raise ValueError(f"its weights are for {w.shape[1] * groups} channels, and its input has {values['channels']}")
    spec = specs.convolution(values, node.y.shape[channel], groups)
    return epilogue.weighted(Layer(spec, [node, *filter(None, [pad])], {"x": (pad or node).x, "w": w}, node.y), channel)


def pool(node: Node) -> Layer:
    attributes, average = node.attributes, node.kind == "AveragePool"
    kernel, counted = attributes["kernel_shape"], average and bool(attributes.get("count_include_pad"))
    own = axes(node, split(node.x, node.channels_last)[1], kernel)
    ceil = any(axis.out != axis._replace(ceil=False).out for axis in own)
    padded = any(axis.before or axis.after for axis in own)
    pad = None if ceil or padded else _padding(node, 0 if average else -math.inf)
    if pad and max(pads_of(pad)) >= min(kernel):
        pad = None  # a window might lie wholly in it
    values = _window(node, kernel, pad) | {"mode": "avg" if average else "max", "ceil": ceil}
    spec = OpSpec(Pool, values | {"count_pad": (counted and padded) or (average and bool(pad))})
    node.read.add("output 1")
    if any(edge.users or edge.is_output for edge in node.outputs[1:2]):
        spec.approximate("it does not give the indices of the maxima")
    return Layer(spec, [node, *filter(None, [pad])], {"x": (pad or node).x}, node.y)


def deconvolution(node: Node) -> Layer:
    """Its pads are worked out from the size of y, since a model may give that in their place."""
    last, attributes = node.channels_last, node.attributes
    x, w = (node.operand(2), node.operand(1)) if last else (node.x, node.operand(1))  # LiteRT gives y's shape first
    (values, sizes), rank = split(x, last), len(x.shape) - 2
    kernel, steps = w.shape[1:-1] if last else w.shape[2:], [attributes.get(key) or [1] * rank for key in _STEPS]
    odd_first = not last and attributes.get("auto_pad") != "SAME_UPPER"
    found, extra = [], [0] * (rank == 1)
    for at, (*window, out) in enumerate(zip(sizes, kernel, *steps, split(node.y, last)[1], strict=True)):
        axis = Axis(*window, 0, 0)  # type: ignore[call-arg]
        cut = (axis.size - 1) * axis.stride + axis.extent - out
        before = attributes["pads"][at] if attributes.get("pads") else max(0, cut + odd_first) // 2
        found.append(axis._replace(before=before, after=max(0, cut - before)))
        extra.append(max(0, before - cut))
    values |= specs.window(*found) | {"output_pad": tuple(extra), "groups": attributes.get("group", 1)}
    values |= {"out_channels": node.y.shape[-1 if last else 1], "bias": bool(node.optional(3 if last else 2))}
    return epilogue.weighted(Layer(OpSpec(Deconv, values), [node], {"x": x, "w": w}, node.y), -1 if last else 1)


def global_pool(node: Node) -> Layer | None:
    shape, last = node.x.shape, node.channels_last
    if node.kind.startswith("Reduce"):
        reduced = sorted(axis % len(shape) for axis in node.setting("axes", 1, ()))
        if len(shape) != 4 or reduced not in ([1, 2], [2, 3]):
            return None
        last = reduced == [1, 2]
    values = specs.image(shape, last) | {"kernel": "global", "mode": "max" if "Max" in node.kind else "avg"}
    if len(shape) == 3:
        values |= {"height": 1, "width": values["height"]}
    return Layer(OpSpec(Pool, values), [node], {"x": node.x}, node.y)


def split(x: Edge, last: bool) -> tuple[Values, Sequence[int]]:
    """Returns the parameters that are not spatial, and the sizes that are."""
    if len(x.shape) not in (3, 4, 5):
        raise Unsupported(f"nnbench has no {len(x.shape) - 2}-D windows")
    values = {"batch": x.shape[0], "channels": x.shape[-1 if last else 1], "layout": "NHWC" if last else "NCHW"}
    return values, x.shape[1:-1] if last else x.shape[2:]


def _window(node: Node, kernel: Sequence[int], pad: Node | None) -> Values:
    values, sizes = split(node.x, node.channels_last)
    found = axes(node, sizes, kernel)
    if pad:
        pads, first = pads_of(pad), 1 if node.channels_last else 2
        found = [
            axis._replace(size=axis.size - before - after, before=axis.before + before, after=axis.after + after)
            for axis, before, after in zip(found, pads[first:], pads[len(pads) // 2 + first :], strict=False)
        ]
    if any(min(axis.before, axis.after) < 0 for axis in found):
        raise Unsupported("its padding is negative")
    return values | specs.window(*found)


def _padding(node: Node, fill: float) -> Node | None:
    """Returns the Pad before a window, if it adds only `fill`, and only around each image."""
    pad = node.x.sole_producer("Pad")
    if not pad or pad.attributes.get("mode", "constant") != "constant":
        return None
    if pad.x.dtype in ("uint8", "int8") and (not pad.x.quant or pad.optional(2)):
        return None
    try:
        pads, value = pads_of(pad), np.ravel(pad.setting("value", 2, 0))[0]
    except Unsupported:
        return None
    rank, channel = len(node.x.shape), len(node.x.shape) - 1 if node.channels_last else 1
    spatial = len(pads) == 2 * rank and not any(pads[axis] or pads[rank + axis] for axis in (0, channel))
    return pad if spatial and value == fill and min(pads) >= 0 else None


def pads_of(pad: Node) -> list[int]:
    """Returns every axis's leading pad, then every trailing one."""
    pads: list[int] = pad.setting("pads", 1, [])
    if axes := pad.setting("axes", 3):
        rank, ends = len(pad.x.shape), (pads[: len(axes)], pads[len(axes) :])
        by_axis = [{axis % rank: size for axis, size in zip(axes, each, strict=True)} for each in ends]
        return [each.get(axis, 0) for each in by_axis for axis in range(rank)]
    return pads[::2] + pads[1::2] if pad.channels_last else pads

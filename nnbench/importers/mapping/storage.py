"""The types that a layer's tensors are stored in, and their scales and zero points."""

from typing import NamedTuple

import numpy as np

from nnbench.errors import Unsupported
from nnbench.importers.mapping.graph import FLOATS, Edge, Layer, Node
from nnbench.ops import dtypes
from nnbench.ops.dtypes import DTYPES, named
from nnbench.ops.tensor import Array

MAX_SCALES = 16
"""A longer list would make the file unreadable, and no two layers equal."""


class _Stored(NamedTuple):
    dtype: str
    quantised: bool = False
    scales: Array | None = None
    zero_points: Array | None = None
    nodes: tuple[Node, ...] = ()
    """The conversions between it and the real values."""


def give_types(layer: Layer) -> list[Node]:
    """Sets the layer's dtype and quantisation. Returns the conversions that it thereby stands for."""
    form, first = layer.form, layer.nodes[0]
    tensors = {name: _read(edge) for name, edge in layer.inputs.items()}
    if first.kind.endswith("Integer"):
        for index, (name, edge) in enumerate(layer.inputs.items(), 2):
            tensors[name] = _Stored(edge.dtype, True, None, _data(first.optional(index)))
        form.approximate("its result is 8-bit, not int32 sums, and its scales are nnbench's")
        _quantise(layer, tensors)
        return []
    y = _written(layer.y)
    every = [*tensors.values(), y]
    if "y_scale" in form.op.model_fields and all(each.dtype in dtypes.QUANTISED for each in every):
        if not all(each.quantised for each in every) and first.kind not in ("MaxPool", "Resize"):
            raise Unsupported("it works on plain integers")
        if any(each.quantised and each.scales is None for each in every):
            form.approximate("its scales are not in the model's file, so they are nnbench's")
        _quantise(layer, tensors | {"y": y})
        return [node for each in every for node in each.nodes]
    x = next(iter(layer.inputs.values()))
    if not all(dtype in DTYPES and named(dtype).is_float for dtype in (x.dtype, layer.y.dtype)):
        output = f" with an output of {layer.y.dtype}" if layer.y.dtype != x.dtype else ""
        raise Unsupported(f"nnbench has no {x.dtype} {form.op.name}{output}")
    form.values["dtype"] = x.dtype
    if narrow := {each.dtype for each in tensors.values() if each.dtype not in FLOATS}:
        form.approximate(f"it runs in {x.dtype}, though the model stores an input as {' or '.join(sorted(narrow))}")
    return []


def _quantise(layer: Layer, tensors: dict[str, _Stored]) -> None:
    form, weights = layer.form, tensors.get("w")
    dtype = (weights or next(iter(tensors.values()))).dtype
    if weights and weights.zero_points is not None and weights.zero_points.any():
        dtype = "uint8"  # nnbench's int8 weights are symmetric
    form.values["dtype"] = dtype
    if any(each.dtype != dtype for each in tensors.values()):
        form.approximate(f"every tensor is {dtype}, with the zero points of the others moved by 128")
    scales, many = {}, False
    for name, each in tensors.items():
        if each.zero_points is not None and each.quantised:
            if np.ptp(each.zero_points):
                form.approximate(f"{name} has one zero point, not one for each channel")
            else:
                form.values[f"{name}_zero_point"] = int(each.zero_points.flat[0]) - _low(each.dtype) + _low(dtype)
        if each.scales is None:
            continue
        listed = each.scales.ravel().tolist()
        if len(set(listed)) == 1:
            scales[f"{name}_scale"] = listed[0]
        elif name == "w" and dtype == "int8" and len(listed) == _filters(layer) <= MAX_SCALES:
            scales["w_scale"] = listed
        else:
            many = True
        if not all(1e-18 <= scale <= 1e18 for scale in listed):
            many = True
    if many:
        form.approximate("its scales differ by channel, so they are generated like the weights; zero points are kept")
    elif len(scales) == len(tensors):
        form.values |= scales


def _low(dtype: str) -> int:
    return dtypes.named(dtype).limits[0]


def _filters(layer: Layer) -> int:
    values = layer.form.values
    return int(values.get("out_channels") or values["channels"] * values["multiplier"])


def _read(edge: Edge) -> _Stored:
    node = edge.producer
    if node and node.kind == "DequantizeLinear":
        return _converted(node.x, (node,))
    if node and node.kind == "Transpose" and edge.constant:
        return _read(node.x)
    return _own(edge)


def _written(edge: Edge) -> _Stored:
    if edge.users and not edge.is_output and all(user.kind == "QuantizeLinear" for user in edge.users):
        return _converted(edge.users[0].y, tuple(edge.users[:1]))
    return _own(edge)


def _own(edge: Edge) -> _Stored:
    return _Stored(edge.dtype, True, *edge.quant) if edge.quant else _Stored(edge.dtype)


def _converted(stored: Edge, nodes: tuple[Node, ...]) -> _Stored:
    return _Stored(stored.dtype, True, nodes[0].operand(1).data, _data(nodes[0].optional(2)), nodes)


def _data(zero_points: Edge | None) -> Array | None:
    if not zero_points:
        return np.zeros(1, int)
    return None if zero_points.data is None else zero_points.data.astype(int)

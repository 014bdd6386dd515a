"""The types that a layer's tensors are stored in, and their scales and zero points."""

import math
from typing import NamedTuple

import numpy as np

from nnbench.problems.ops import Deconv, Dense, Lstm
from nnbench.problems.ops.movement import Movement
from nnbench.support.errors import Unsupported
from nnbench.tensors import dtypes
from nnbench.tensors.dtypes import DTYPES, named
from nnbench.tensors.tensor import Array
from nnbench.workload.importers.mapping.graph import FLOATS, Edge, Layer, Node

MAX_SCALES = 16
"""A longer list would make the file unreadable, and no two layers equal."""
_SELECTING = ("MaxPool", "Resize")
_WEIGHTS = {each.name: each.name for each in dtypes.WEIGHT_TYPES if each.is_integer} | {"uint4": "int4"}


class _Encoding(NamedTuple):
    dtype: str
    quantised: bool = False
    scales: Array | None = None
    zero_points: Array | None = None
    nodes: tuple[Node, ...] = ()
    """These convert between it and the real values."""


def assign_types(layer: Layer) -> list[Node]:
    """Sets the layer's dtype and quantisation. Returns the conversions that it thereby stands for."""
    spec, first = layer.spec, layer.nodes[0]
    if layer.typed:
        return []
    tensors = {name: _read(edge) for name, edge in layer.inputs.items()}
    if first.kind.endswith("Integer"):
        for index, (name, edge) in enumerate(layer.inputs.items(), 2):
            tensors[name] = _Encoding(edge.dtype, True, None, _data(first.optional(index)))
        if quantiser := _dynamic_quantiser(layer):
            spec.values |= {"dtype": quantiser.x.dtype, "dynamic": True, "w_dtype": tensors["w"].dtype}
            spec.values["w_reduced"] = layer.inputs["w"].reduced_range
            return [quantiser]
        _quantise(layer, tensors)
        spec.values["y_dtype"] = "float32"
        widened = ", and it gives floats for int32 sums" * (layer.y.dtype not in FLOATS)
        spec.approximate(f"its scales are nnbench's{widened}")
        return []
    y = _written(layer.y)
    every = [*tensors.values(), y]
    if "y_scale" in spec.op.model_fields and all(each.dtype in dtypes.QUANTISED for each in every):
        if not all(each.quantised for each in every) and not (
            first.kind in _SELECTING or issubclass(spec.op, Movement)
        ):
            raise Unsupported("it works on plain integers")
        if any(each.quantised and each.scales is None for each in every):
            spec.approximate("its scales are not in the model's file, so they are nnbench's")
        _quantise(layer, tensors | {"y": y})
        return [node for each in every for node in each.nodes]
    x = next(iter(layer.inputs.values()))
    if spec.op is Lstm and x.dtype in dtypes.QUANTISED:
        spec.approximate(f"it runs in float32, and the model in {x.dtype}")
        return []
    if not all(dtype in DTYPES and named(dtype).is_float for dtype in (x.dtype, layer.y.dtype)):
        output = f" with an output of {layer.y.dtype}" if layer.y.dtype != x.dtype else ""
        raise Unsupported(f"nnbench has no {x.dtype} {spec.op.name}{output}")
    spec.values["dtype"] = x.dtype
    if layer.y.dtype != x.dtype:
        spec.approximate(f"its output is {x.dtype}, and the model's is {layer.y.dtype}")
    if spec.op is Dense and tensors["x"].dtype in FLOATS and tensors["w"].dtype in _WEIGHTS:
        _scale_weights(layer, tensors["w"])
    elif narrow := {each.dtype for each in tensors.values() if each.dtype not in FLOATS}:
        spec.approximate(f"it runs in {x.dtype}, though the model stores an input as {' or '.join(sorted(narrow))}")
    return []


def real_input(layer: Layer) -> Edge:
    """Returns the layer's x, from before any quantisation that its case does at run time."""
    return quantiser.x if (quantiser := _dynamic_quantiser(layer)) else layer.inputs["x"]


def _dynamic_quantiser(layer: Layer) -> Node | None:
    first, to_floats = layer.nodes[0], layer.y.dtype in FLOATS
    if not (layer.spec.op is Dense and first.kind.endswith("Integer") and to_floats):
        return None
    return source if (source := first.x.producer) and source.kind == "DynamicQuantizeLinear" else None


def _scale_weights(layer: Layer, weights: _Encoding) -> None:
    """Gives a float layer its integer weights. LiteRT quantises x as it runs such a layer."""
    values = layer.spec.values
    values["w_dtype"] = _WEIGHTS[weights.dtype]
    if weights.zero_points is not None and np.ptp(weights.zero_points):
        layer.spec.approximate("its weights have no zero points")
    if block := weights.nodes and weights.nodes[0].attributes.get("block_size"):
        values["group_size"] = math.gcd(block, values["channels"])
    elif not weights.nodes and values["w_dtype"] in dtypes.QUANTISED:
        values["dynamic"] = True


def _quantise(layer: Layer, tensors: dict[str, _Encoding]) -> None:
    spec, weights = layer.spec, tensors.get("w")
    dtype = (weights or next(iter(tensors.values()))).dtype
    if weights and weights.zero_points is not None and weights.zero_points.any():
        dtype = "uint8"  # nnbench's int8 weights are symmetric
    types = dict.fromkeys(tensors, dtype)
    if weights and (tensors["x"].dtype, dtype) == ("uint8", "int8"):
        dtype, spec.values["w_dtype"] = "uint8", "int8"
        types = dict.fromkeys(tensors, dtype) | {"w": "int8"}
    spec.values["dtype"] = dtype
    if any(each.dtype != types[name] for name, each in tensors.items()):
        spec.approximate(f"every tensor is {dtype}, with the zero points of the others moved by 128")
    scales, many = {}, False
    for name, each in tensors.items():
        if each.zero_points is not None and each.quantised:
            if np.ptp(each.zero_points):
                spec.approximate(f"{name} has one zero point, not one for each channel")
            else:
                spec.values[f"{name}_zero_point"] = int(each.zero_points.flat[0]) - _low(each.dtype) + _low(types[name])
        if each.scales is None:
            continue
        listed = each.scales.ravel().tolist()
        if len(set(listed)) == 1:
            scales[f"{name}_scale"] = listed[0]
        elif name == "w" and types[name] == "int8" and len(listed) == _scaled_channels(layer) <= MAX_SCALES:
            scales["w_scale"] = listed
        else:
            many = True
        if not all(1e-18 <= scale <= 1e18 for scale in listed):
            many = True
    if many:
        spec.approximate("its scales differ by channel, so they are generated like the weights; zero points are kept")
    elif len(scales) == len(tensors):
        spec.values |= scales


def _low(dtype: str) -> int:
    return dtypes.named(dtype).limits[0]


def _scaled_channels(layer: Layer) -> int:
    """Counts the output channels whose int8 weights may each have a scale."""
    if layer.spec.op is Deconv:
        return 0
    values = layer.spec.values
    return int(values.get("out_channels") or values["channels"] * values["multiplier"])


def _read(edge: Edge) -> _Encoding:
    node = edge.producer
    if node and node.kind == "DequantizeLinear":
        return _converted(node.x, (node,))
    if node and node.kind == "Transpose" and edge.constant:
        return _read(node.x)
    return _own(edge)


def _written(edge: Edge) -> _Encoding:
    if edge.users and not edge.is_output and all(user.kind == "QuantizeLinear" for user in edge.users):
        return _converted(edge.users[0].y, tuple(edge.users[:1]))
    return _own(edge)


def _own(edge: Edge) -> _Encoding:
    return _Encoding(edge.dtype, True, *edge.quant) if edge.quant else _Encoding(edge.dtype)


def _converted(stored: Edge, nodes: tuple[Node, ...]) -> _Encoding:
    return _Encoding(stored.dtype, True, nodes[0].operand(1).data, _data(nodes[0].optional(2)), nodes)


def _data(zero_points: Edge | None) -> Array | None:
    if not zero_points:
        return np.zeros(1, int)
    return None if zero_points.data is None else zero_points.data.astype(int)

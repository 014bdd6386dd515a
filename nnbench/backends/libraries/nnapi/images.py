"""Pooling and resizing, and the windows that convolutions share."""

from collections.abc import Sequence

import numpy as np

from nnbench.backends.libraries.nnapi.codes import FUSED
from nnbench.backends.libraries.nnapi.graph import Graph
from nnbench.backends.libraries.nnapi.model import Operand
from nnbench.problems.ops import Pool, Resize
from nnbench.problems.ops.resize import Coords, Sampling
from nnbench.support.errors import Unsupported

Margins = Sequence[tuple[int, int]]
"""Before and after the rows, and then the columns."""

_ALL_COORDS: tuple[Coords, ...] = ("asymmetric", "half_pixel", "align_corners")


def window(margins: Margins, stride: tuple[int, int]) -> list[int]:
    """Explicit padding and strides. NNAPI puts the width first."""
    return [*margins[1], *margins[0], *stride[::-1]]


def padded(graph: Graph, x: Operand, margins: Margins) -> Operand:
    pads = [(0, 0), *margins]
    pads.insert(3 if graph.tensors["x"].channels_last else 1, (0, 0))
    return graph.add("PAD", x, pads, shape=tuple(size + sum(each) for size, each in zip(x.shape, pads, strict=True)))


def pool(graph: Graph, op: Pool) -> None:
    if op.dilation != (1, 1):
        raise Unsupported("NNAPI has no dilated pooling")
    graph.require_same_quant()
    layout, x = graph.layout(), graph.input("x")
    margins = [(axis.before, max(axis.overhang, 0)) for axis in op.axes()]
    counted = [(axis.before, min(max(axis.overhang, 0), axis.after)) for axis in op.axes()]
    if op.mode == "avg" and op.count_pad and any(map(any, counted)):  # its average never counts its own padding
        x, margins = padded(graph, x, counted), [(0, max(axis.overhang - axis.after, 0)) for axis in op.axes()]
    name = "MAX_POOL_2D" if op.mode == "max" else "AVERAGE_POOL_2D"
    graph.add(name, x, *window(margins, op.stride), *op.kernel[::-1], FUSED["none"], *layout, like=graph.y())


def resize(graph: Graph, op: Resize) -> None:
    graph.require_same_quant()
    layout, bilinear = graph.layout(), op.interpolation == "bilinear"
    coords = op.coords if bilinear else _nearest_coords(op)
    if coords == "asymmetric":
        options = layout if bilinear else [bool(layout)]
    else:
        options = [bool(layout), coords == "align_corners", coords == "half_pixel"]
        graph.needs(4, f"a resize with {coords}")
    name = "RESIZE_BILINEAR" if bilinear else "RESIZE_NEAREST_NEIGHBOR"
    graph.add(name, graph.input("x"), op.out_width, op.out_height, *options, like=graph.y())


def _nearest_coords(op: Resize) -> Coords:
    """NNAPI rounds otherwise than ONNX, but one of its schemes may pick the same pixels. The oldest is tried first."""
    for coords in _ALL_COORDS:
        if all(_picks_the_same(axis, coords) for axis in op.samplings()):
            return coords
    raise Unsupported("NNAPI's nearest resize picks other pixels than ONNX's, which rounds a tie down")


def _picks_the_same(axis: Sampling, coords: Coords) -> bool:
    """Both in whole numbers and in float32, since a driver may use either."""
    corners = coords == "align_corners"
    size, out = (axis.size - 1, axis.out - 1) if corners and axis.out > 1 else (axis.size, axis.out)
    halves = 2 * np.arange(axis.out) + (coords == "half_pixel")
    exact = (halves * size + corners * out) // (2 * out)
    place = (halves / 2).astype(np.float32) * (np.float32(size) / np.float32(out))
    rounded = np.floor(place.astype(np.float64) + corners / 2)
    return all(np.array_equal(np.minimum(each, axis.size - 1), axis.nearest()) for each in (exact, rounded))

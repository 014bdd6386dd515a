"""Resize nodes, whose many ways to place a pixel are matched with nnbench's three."""

import numpy as np

from nnbench.problems.ops import Resize
from nnbench.support.errors import Unsupported
from nnbench.tensors.tensor import Array
from nnbench.workload.importers.mapping.graph import Layer, Node
from nnbench.workload.importers.mapping.specs import OpSpec
from nnbench.workload.importers.mapping.windows import split

_COORDS = ("half_pixel", "align_corners", "asymmetric")
_COMPARED = 4096
"""This many of an axis's first pixels show whether two ways to resize agree."""


def resize(node: Node) -> Layer:
    attributes, before, after = node.attributes, node.x.shape, node.y.shape
    last = node.channels_last or before[1:2] != after[1:2]
    values, sizes = split(node.x, last)
    kept, outs = split(node.y, last)
    if kept != values:
        raise Unsupported("nnbench resizes only height and width")
    mode = attributes.get("mode", "nearest")
    coords = attributes.get("coordinate_transformation_mode", "half_pixel")
    shrinks = any(out < size for size, out in zip(sizes, outs, strict=True))
    if mode == "cubic" or coords == "tf_crop_and_resize" or (attributes.get("antialias") and shrinks):
        raise Unsupported("nnbench has no cubic, cropping or antialiased resize")
    values |= dict(zip(("height", "width", "out_height", "out_width"), (1, *sizes)[-2:] + (1, *outs)[-2:], strict=True))
    spec = OpSpec(Resize, values | {"interpolation": "nearest" if mode == "nearest" else "bilinear"})
    rounding = attributes.get("nearest_mode", "round_prefer_floor") if mode == "nearest" else ""
    scales = _scales(node)[slice(1, -1) if last else slice(2, None)]
    wanted = [_places(*axis, coords, rounding) for axis in zip(sizes, outs, scales, strict=True)]
    choices = sorted(_COORDS, key=lambda each: not coords.endswith(each))
    for choice in choices:  # such as PyTorch's nearest, which at a whole factor picks half_pixel's pixels
        ours = [
            _places(size, out, out / size, choice, rounding and "round_prefer_floor")
            for size, out in zip(sizes, outs, strict=True)
        ]
        if all(np.allclose(a, b, rtol=1e-6, atol=1e-6) for a, b in zip(wanted, ours, strict=True)):
            break
    else:
        choice = choices[0]
        spec.approximate("it samples up to a pixel away from where the model does")
    spec.values["coords"] = choice
    return Layer(spec, [node], {"x": node.x}, node.y)


def _scales(node: Node) -> list[float]:
    """Where the model gives factors, it samples by them rather than by the rounded sizes."""
    scales = [out / size for size, out in zip(node.x.shape, node.y.shape, strict=True)]
    given = node.setting("scales", node.attributes["scales_input"]) if not node.channels_last else None
    for axis, scale in zip(node.attributes.get("axes", range(len(scales))), given or (), strict=False):
        scales[axis] = scale
    return scales


def _places(size: int, out: int, scale: float, coords: str, rounding: str) -> Array:
    """Returns where in the input the output's pixels lie, by ONNX's rules."""
    index = np.arange(min(out, _COMPARED), dtype=float)
    centred = (index + 0.5) / scale - 0.5
    places = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + size / 2 * (1 - out / (scale * size)),
        "pytorch_half_pixel": centred * (out > 1),
        "tf_half_pixel_for_nn": centred + 0.5,
        "align_corners": index * (size - 1) / max(out - 1, 1),
        "asymmetric": index / scale,
    }[coords]
    if rounding:
        places = places.round(9)
        shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
        places = np.ceil(places + shift) if rounding in ("ceil", "round_prefer_floor") else np.floor(places + shift)
    return np.asarray(np.clip(places, 0, size - 1))

"""Operators that read a tensor between its elements."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnbench.problems.models.operators.registry import NodeContext, operator, require
from nnbench.problems.models.operators.windows import along
from nnbench.tensors.tensor import Array

_NEAREST: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_RADII = {"linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}


@operator("Resize", "Upsample")
def resize(
    x: Array,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    call: NodeContext,
) -> Array:
    """`roi` and `extrapolation_value` have a meaning only for tf_crop_and_resize, which is refused."""
    if call.opset < 11:
        scales, coordinate_transformation_mode = roi, "asymmetric"
    require(mode == "nearest" or x.dtype.kind == "f", "interpolation of integers, whose rounding ONNX leaves open")
    axes = axes or range(x.ndim)
    lengths = np.array([x.shape[axis] for axis in axes])
    if sizes is None or not sizes.size:
        sizes = (scales * lengths.astype(np.float32)).astype(int)
        ratios = [(scale, 1) for scale in scales.tolist()]
    else:
        ratios = list(zip(sizes.tolist(), lengths.tolist(), strict=True))
        if keep_aspect_ratio_policy != "stretch":
            choose = {"not_larger": np.argmin, "not_smaller": np.argmax}[keep_aspect_ratio_policy]
            ratios = [ratios[choose(sizes / lengths)]] * len(axes)
            sizes = (lengths * ratios[0][0] / ratios[0][1] + 0.5).astype(int)
    for axis, length, size, (up, down) in zip(axes, lengths, sizes, ratios, strict=True):
        at = _coordinates(coordinate_transformation_mode, length, size, up, down)
        if up == down:
            continue
        if mode == "nearest":
            rounding = nearest_mode if call.opset >= 11 else "ceil" if up < down else "floor"
            # A scale such as 0.6 is inexact, and its error must not decide a tie.
            x = x.take(_NEAREST[rounding](at.astype(np.float32)).astype(int), axis, mode="clip")
            continue
        places, weights = _taps(at, mode, cubic_coeff_a, max(1, down / up) if antialias else 1)
        if exclude_outside or antialias:
            weights = weights * ((places >= 0) & (places < length) | (not exclude_outside))
            weights /= weights.sum(0)
        terms = zip(places, weights, strict=True)
        x = np.asarray(sum(x.take(place, axis, mode="clip") * along(weight, axis, x.ndim) for place, weight in terms))
    return x


@operator("GridSample")
def grid_sample(
    x: Array, grid: Array, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Any:
    require(padding_mode in ("zeros", "border", "reflection"), f"the padding {padding_mode}")
    each_axis, margin = [], 0 if align_corners else 0.5
    for length, unit in zip(x.shape[2:], np.moveaxis(grid.astype(np.float64), -1, 0)[::-1], strict=True):
        span = length - 1 + 2 * margin
        at = (unit + 1) / 2 * span - margin
        places, weights = (np.rint(at)[None], np.ones((1, *at.shape))) if mode == "nearest" else _taps(at, mode)
        if padding_mode == "zeros":
            weights = weights * ((places >= 0) & (places < length))
        elif padding_mode == "reflection" and span:
            places = span - np.abs((places + margin) % (2 * span) - span) - margin
        each_axis.append(list(zip(places.astype(int).clip(0, length - 1), weights, strict=True)))
    pixels, batch = np.ascontiguousarray(np.moveaxis(x, 1, -1)), along(np.arange(len(x)), 0, grid.ndim - 1)
    y = np.zeros((*grid.shape[:-1], x.shape[1]))
    for corner in itertools.product(*each_axis):
        y += pixels[batch, *(place for place, _ in corner)] * np.prod([weight for _, weight in corner], 0)[..., None]
    return np.moveaxis(y, -1, 1)


def _coordinates(mode: str, length: int, size: int, up: float, down: float) -> Any:
    """Returns where in the input each output lies. The scale is `up / down`."""
    index = np.arange(size)
    centred = (index + 0.5) * down / up - 0.5
    modes = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + (length - size * down / up) / 2,
        "pytorch_half_pixel": centred * (size > 1),
        "tf_half_pixel_for_nn": centred + 0.5,
        "align_corners": index * (length - 1) / max(1, size - 1),
        "asymmetric": index * down / up,
    }
    require(mode in modes, f"the coordinates {mode}")
    return modes[mode]


def _taps(at: Array, mode: str, a: float = -0.75, stretch: float = 1) -> tuple[Array, Array]:
    """Returns the neighbours of some coordinates and their weights, each along a new first axis."""
    require(mode in _RADII, f"the mode {mode}")
    reach = int(np.ceil(_RADII[mode] * stretch))
    places = np.add.outer(np.arange(1 - reach, 1 + reach), np.floor(at).astype(int))
    d = np.abs(places - at) / stretch
    if _RADII[mode] == 1:
        return places, np.maximum(0, 1 - d)
    return places, np.where(d < 1, ((a + 2) * d - a - 3) * d * d + 1, a * (d - 1) * (d - 2) ** 2 * (d < 2))

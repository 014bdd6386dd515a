"""What one benchdnn problem means, such as `mb50ic3ih224oc64oh112kh7sh2ph3` or `12x128x64:12x64x128`."""

import math
import re
from collections.abc import Mapping

from nnbench.problems.ops import Dense, Pool, Softmax
from nnbench.problems.ops.window import Axis
from nnbench.support import schema
from nnbench.support.errors import Unsupported
from nnbench.workload.importers.mapping import specs
from nnbench.workload.importers.mapping.specs import OpSpec

_SHAPES = re.compile(r"\d+(?:x\d+)+(?::\d+(?:x\d+)+){0,2}")
_KEY = re.compile(r"(g|mb|[io]c|[iokspd][dhw])(\d+)_*")
_AXIS_KEYS = "iokspd"
_POOLS: dict[str, specs.Values] = {
    "max": {"mode": "max"},
    "avg_np": {"mode": "avg"},
    "avg_p": {"mode": "avg", "count_pad": True},
    "avg_exclude_padding": {"mode": "avg"},
    "avg_include_padding": {"mode": "avg", "count_pad": True},
}
_AVERAGE = re.compile(r"(?<![a-z])av(?:e|g|erage)(?:pool|(?![a-z]))", re.I)


def well_formed(descriptor: str) -> bool:
    text = descriptor.lower().strip("_")
    return bool(_SHAPES.fullmatch(text)) or ("ic" in text and not _KEY.sub("", text))


def parse(descriptor: str, name: str, options: Mapping[str, str]) -> OpSpec:
    """Raises ValueError if it is malformed, and Unsupported if nnbench cannot express it."""
    text, batch = descriptor.lower().strip("_"), schema.integer(options.get("mb", 0))
    if _SHAPES.fullmatch(text):
        shapes = [tuple(schema.integer(size) for size in shape.split("x")) for shape in text.split(":")]
        if not all(map(all, shapes)):
            raise Unsupported("it has no elements")
        return _matmul(*shapes) if len(shapes) > 1 else _softmax(shapes[0], batch, options)
    if not well_formed(text):
        raise ValueError(
            "not a conv, pool, inner product, matmul or softmax problem; write one such as ic3ih224oc64kh7 or "
            "64x32:32x16, and start a title or comment with #"
        )
    keys = {key: schema.integer(size) for key, size in _KEY.findall(text)}  # of a repeated key, the last holds
    if not (batch := batch or keys.get("mb", 2)):
        raise Unsupported("it has no elements")
    given = {axis: {key: keys[key + axis] for key in _AXIS_KEYS if key + axis in keys} for axis in "dhw"}
    given = {axis: each if _is_stated(each) else {} for axis, each in given.items()}
    if not given["w"]:  # square, or cubic
        given["w"] = given["h"] = given["h"] or given["d"]
    if "oc" in keys and "g" not in keys and all(each.keys() <= {"i"} for each in given.values()):
        channels = keys["ic"] * math.prod(each.get("i", 1) for each in given.values())
        return OpSpec(Dense, {"batch": batch, "channels": channels, "out_channels": keys["oc"]})
    if not given["w"]:
        raise ValueError("ih and kh are missing; add them, or copy the file again if it was cut short")
    cropped = [_axis(name, each) for name, each in given.items()]
    depth, *plane = (axis for axis, _ in cropped)
    is_flat = (depth.size, depth.kernel, depth.out) == (1, 1, 1)
    values = {"batch": batch, "channels": keys["ic"]} | specs.window(*[depth] * (not is_flat), *plane)
    if "oc" in keys:
        spec = specs.convolution(values, keys["oc"], keys.get("g", 1))
        if options.get("alg", "direct") not in ("direct", "auto"):
            spec.approximate("each backend chooses its own algorithm, whatever --alg says")
    else:
        spec = _pool(OpSpec(Pool, values), name, options)
    if any(crop for _, crop in cropped):
        spec.approximate("its padding is negative, so the input is cut down to the pixels that are read")
    return spec


def _is_stated(axis: Mapping[str, int]) -> bool:
    """benchdnn takes an axis for absent if it has no more than a dilation, a stride of 1 or no padding."""
    return any(map(axis.get, "iokp")) or axis.get("s", 1) != 1


def _axis(name: str, given: Mapping[str, int]) -> tuple[Axis, bool]:
    """Returns the axis, and whether its input had to be cropped."""
    if not given:
        return Axis(1, 1, 1, 1, 0, 0), False
    for key in "iks":
        if not given.get(key, key == "s"):
            raise ValueError(f"{key}{name} is missing or 0; give it, or copy the file again if it was cut short")
    size, stride = given["i"], given.get("s", 1)
    axis = Axis(size, given["k"], stride, given.get("d", 0) + 1, given.get("p", 0), given.get("p", 0))
    if (out := given.get("o") or axis.out) < 1:
        raise ValueError(f"the kernel is larger than the padded input; check k{name} and i{name}")
    total = (out - 1) * stride + axis.extent - size
    before = given.get("p", math.trunc(total / 2) if given.get("o") else 0)
    after, size, before = total - before, size + min(before, 0), max(before, 0)
    # Padding that no window reaches changes nothing, and even padding is how frameworks state the same layer.
    for trailing in (before, max(after, 0)):
        if (axis := axis._replace(size=size, before=before, after=trailing)).out == out:
            break
    else:
        axis = axis._replace(size=size + after)
    if axis.size < 1:
        raise Unsupported("its windows read only padding")
    return axis, axis.size != given["i"]


def _pool(spec: OpSpec, name: str, options: Mapping[str, str]) -> OpSpec:
    if not (algorithm := options.get("alg", "").removeprefix("pooling_")):
        algorithm = "avg_np" if _AVERAGE.search(name) else "max"
        why = "avg, as its name says" if algorithm != "max" else "max, as in benchdnn"
        spec.notes.append(("assumed", f"with no --alg, the mode is {why}"))
    if algorithm not in _POOLS:
        raise ValueError("its --alg is not for a pool; use max, avg_np or avg_p")
    spec.values |= _POOLS[algorithm]
    return spec


def _matmul(a: tuple[int, ...], b: tuple[int, ...], y: tuple[int, ...] = ()) -> OpSpec:
    if len(a) != len(b) or a[-1] != b[-2]:
        raise ValueError("the shapes do not multiply; write [Bx]MxK:[Bx]KxN")
    if y and y != (*map(max, a[:-2], b[:-2]), a[-2], b[-1]):
        raise ValueError("the third shape is not that of the product; correct it, or leave it out")
    return specs.product(a, b)


def _softmax(shape: tuple[int, ...], batch: int, options: Mapping[str, str]) -> OpSpec:
    if "log" in options.get("alg", ""):
        raise Unsupported("nnbench has no log-softmax")
    if (axis := schema.integer(options.get("axis", 1))) >= len(shape):
        raise ValueError(f"it has no axis {axis}; change --axis")
    return OpSpec(Softmax, specs.along((batch or shape[0], *shape[1:]), axis))

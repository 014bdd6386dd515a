"""Works out the shape of a call's output, which a trace does not record."""

from collections.abc import Callable
from typing import Any

import numpy as np

Arguments = dict[str, Any]
Shape = tuple[int, ...]


def output(name: str, given: Arguments) -> Shape:
    """`name` is an operator's, as `aten.translate` takes it."""
    first = next(iter(given.values()))
    x = first[0].sizes if isinstance(first, list) else first.shape
    return _RULES[name](x, given) if name in _RULES else x


def _each(given: Arguments, key: str, rank: int, default: Any) -> list[int]:
    values = list(given.get(key) or default)
    return values * rank if len(values) == 1 else values


def _window(sizes: Shape, kernel: Any, given: Arguments, stride: Any) -> Shape:
    defaults = {"stride": stride, "padding": [0], "dilation": [1], "output_padding": [0]}
    found, settings = [], (_each(given, key, len(sizes), default) for key, default in defaults.items())
    for size, taps, step, pad, dilation, extra in zip(sizes, kernel, *settings, strict=True):
        extent = dilation * (taps - 1) + 1
        if given.get("transposed"):
            found.append((size - 1) * step - 2 * pad + extent + extra)
        elif given.get("ceil_mode"):  # the last window must start before the trailing padding
            found.append(min(-((extent - size - 2 * pad) // step), (size + pad - 1) // step) + 1)
        else:
            found.append((size + 2 * pad - extent) // step + 1)
    return tuple(found)


def _convolution(x: Shape, given: Arguments) -> Shape:
    w = given["weight"].shape
    return x[0], w[1] * given["groups"] if given["transposed"] else w[0], *_window(x[2:], w[2:], given, [1])


def _pool(rank: int) -> Callable[[Shape, Arguments], Shape]:
    def rule(x: Shape, given: Arguments) -> Shape:
        kernel = _each(given, "kernel_size", rank, ())
        return x[:-rank] + _window(x[-rank:], kernel, given, kernel)

    return rule


def _resized(x: Shape, given: Arguments) -> Shape:
    return *x[: -len(given["output_size"])], *given["output_size"]


def _broadcast(x: Shape, given: Arguments) -> Shape:
    return np.broadcast_shapes(x, getattr(given["other"], "shape", ()))


def _product(a: Shape, b: Shape) -> Shape:
    if a[-1] != b[-2:][0]:
        raise ValueError("the sizes of its operands do not match")
    return np.broadcast_shapes(a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def _reduced(x: Shape, given: Arguments) -> Shape:
    axes = {axis % len(x) for axis in given.get("dim") or range(len(x))}
    return tuple(1 if at in axes else size for at, size in enumerate(x) if given.get("keepdim") or at not in axes)


def _padded(x: Shape, given: Arguments) -> Shape:
    pads = given["pad"] + [0] * 2 * len(x)
    return tuple(size + pads[2 * at] + pads[2 * at + 1] for at, size in enumerate(reversed(x)))[::-1]


def _with_size(x: Shape, axis: int, size: int) -> Shape:
    sizes = list(x)
    sizes[axis] = size
    return tuple(sizes)


def _lstm(x: Shape, given: Arguments) -> Shape:
    return *x[:-1], given["hx"][0].shape[-1]


_RULES: dict[str, Callable[[Shape, Arguments], Shape]] = {
    **dict.fromkeys(("add", "sub", "mul", "div", "maximum", "minimum"), _broadcast),
    **dict.fromkeys(("max_pool1d", "avg_pool1d"), _pool(1)),
    **dict.fromkeys(("max_pool2d", "max_pool2d_with_indices", "avg_pool2d"), _pool(2)),
    **dict.fromkeys(("max_pool3d", "max_pool3d_with_indices", "avg_pool3d"), _pool(3)),
    **dict.fromkeys(("adaptive_avg_pool3d", "adaptive_max_pool3d"), _resized),
    **dict.fromkeys(("adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_max_pool2d"), _resized),
    **dict.fromkeys(("upsample_nearest2d", "upsample_bilinear2d"), _resized),
    **dict.fromkeys(("sum", "mean", "amax"), _reduced),
    **dict.fromkeys(("pad", "constant_pad_nd"), _padded),
    **dict.fromkeys(("mm", "bmm"), lambda x, given: _product(x, given["mat2"].shape)),
    "matmul": lambda x, given: _product(x, given["other"].shape),
    "addmm": lambda _, given: _product(given["mat1"].shape, given["mat2"].shape),
    "linear": lambda x, given: _product(x, given["weight"].shape[::-1]),
    "convolution": _convolution,
    "lstm": _lstm,
    "scaled_dot_product_attention": lambda x, given: (*x[:-1], given["value"].shape[-1]),
    "embedding": lambda x, given: (*given["indices"].shape, *x[1:]),
    "index_select": lambda x, given: _with_size(x, given["dim"], (*given["index"].shape, 1)[0]),
    "cat": lambda x, given: _with_size(x, given["dim"], sum(each.sizes[given["dim"]] for each in given["tensors"])),
    "topk": lambda x, given: _with_size(x, given["dim"], given["k"]),
    "permute": lambda x, given: tuple(x[axis] for axis in given["dims"]),
}

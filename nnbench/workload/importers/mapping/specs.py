"""How shapes and windows, as other tools state them, become an op's parameters."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from nnbench.problems.ops import Conv, Depthwise, Matmul, Op
from nnbench.problems.ops.window import Axis
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import DTYPES, usual_name
from nnbench.workload.importers.mapping.findings import Treatment

Values = dict[str, Any]


@dataclass
class OpSpec:
    """An op and its parameters, not yet validated, and how they differ from the source."""

    op: type[Op]
    values: Values
    notes: list[tuple[Treatment, str]] = field(default_factory=list)

    def approximate(self, *reasons: str) -> None:
        self.notes += [("approximated", reason) for reason in reasons]

    def set_dtype(self, spelling: str) -> None:
        if (name := usual_name(spelling)) not in DTYPES:
            raise Unsupported(f"nnbench has no {name} {self.op.name}")
        self.values["dtype"] = name


def window(*axes: Axis) -> Values:
    """A single axis is a row of an image."""
    axes = (Axis(1, 1, 1, 1, 0, 0), *axes) if len(axes) == 1 else axes
    sizes, kernel, stride, dilation, before, after, _ = zip(*axes, strict=True)
    steps = {"kernel": kernel, "stride": stride, "dilation": dilation, "pad": before + after}
    return dict(zip(("depth", "height", "width")[-len(axes) :], sizes, strict=True)) | steps


def convolution(values: Values, filters: int, groups: int) -> OpSpec:
    if groups > 1 and groups == values["channels"] and filters % groups == 0:
        return OpSpec(Depthwise, values | {"multiplier": filters // groups})
    return OpSpec(Conv, values | {"out_channels": filters, "groups": groups})


def logit_scale(scale: float, head_size: int, rounding: float = 1e-6) -> float | None:
    """Returns None for a factor that is attention's default but for the source's `rounding`."""
    return None if math.isclose(scale, head_size**-0.5, rel_tol=rounding) else float(f"{scale:.7g}")


def product(a: Sequence[int], b: Sequence[int], transpose_a: bool = False, transpose_b: bool = False) -> OpSpec:
    """Describes `a` [..., m, k] times `b` [..., k, n], broadcast as in NumPy. The flags say how each is stored."""
    rank, m = max(len(a), len(b)), a[-2]
    pairs = list(zip(*((1,) * (rank - len(each)) + tuple(each[:-2]) for each in (a, b)), strict=True))
    if any(left != right and 1 not in (left, right) for left, right in pairs):
        raise ValueError("the leading sizes of the two operands differ; make them equal, or one of them 1")
    if not transpose_a:  # neighbouring matrices of a that share one of b are more rows of it
        while pairs and pairs[-1][1] == 1:
            m *= pairs.pop()[0]
    batch, *heads = [max(pair) for pair in pairs] or [1]
    values = {"batch": batch, "heads": math.prod(heads), "m": m, "n": b[-1], "k": a[-1]}
    spec = OpSpec(Matmul, values | {"transpose_a": transpose_a, "transpose_b": transpose_b})
    if any(left != right for left, right in pairs):
        spec.approximate("an operand that is broadcast is stored once for each product")
    return spec


def image(shape: Sequence[int], channels_last: bool) -> Values:
    """Describes a tensor of any rank as a batch of images with the same order in memory."""
    batch, *rest = shape if len(shape) > 1 else (1, math.prod(shape))
    channels = rest.pop(-1 if channels_last else 0)
    sizes = {"batch": batch, "channels": channels, "height": math.prod(rest[:1]), "width": math.prod(rest[1:])}
    return sizes | {"layout": "NHWC" if channels_last else "NCHW"}


def broadcast(shape: Sequence[int], small: Sequence[int], channels_last: bool) -> Values:
    """Describes a tensor as images, such that a smaller one is repeated along whole axes of theirs."""
    if math.prod(small) in (1, math.prod(shape)):
        return {"broadcast": "scalar"} if math.prod(small) == 1 else {}
    padded = (1,) * (len(shape) - len(small)) + tuple(small)
    axes = [(size, own == 1) for size, own in zip(shape, padded, strict=True)]
    if len(axes) != 4:  # neighbours that are alike become one
        runs = itertools.groupby((each for each in axes if each[0] > 1), lambda each: each[1])
        axes = [(math.prod(size for size, _ in run), repeated) for repeated, run in runs]
        if len(axes) > 4:
            raise Unsupported("its broadcast alternates along more than four axes")
        axes[len(axes) - channels_last : len(axes) - channels_last] = [(1, True)] * (4 - len(axes))
    letters = "nhwc" if channels_last else "nchw"
    repeated = "".join(letter for letter, (_, repeats) in zip(letters, axes, strict=True) if repeats)
    return image([size for size, _ in axes], channels_last) | {"broadcast": repeated}


def along(shape: Sequence[int], axis: int, channels_last: bool = False) -> Values:
    """Describes a tensor as images whose channels are that axis. `channels_last` decides where either would do."""
    if axis == len(shape) - 1:
        return image(shape, channels_last or len(shape) > 2)
    return image((math.prod(shape[:axis]), *shape[axis:]), False)

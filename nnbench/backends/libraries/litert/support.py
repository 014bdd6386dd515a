"""What LiteRT's operators cannot express."""

from nnbench.problems.ops import (
    BUILT_IN,
    Attention,
    Cast,
    Deconv,
    Elementwise,
    Matmul,
    Norm,
    Op,
    Pad,
    Pool,
    Resize,
    Rope,
    Softmax,
)
from nnbench.problems.ops.activations import CLAMPS
from nnbench.problems.ops.shaped import ShapedOp
from nnbench.problems.ops.weighted import Weighted
from nnbench.problems.ops.window import WindowOp
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import UINT8
from nnbench.tensors.quant import Quant


def pads_as_same(op: WindowOp) -> bool:
    """Whether LiteRT's SAME padding gives exactly these windows."""
    for axis in op.axes():
        total = max(0, (axis.out - 1) * axis.stride + axis.extent - axis.size)
        if axis.out != -(-axis.size // axis.stride) or axis.before != total // 2:
            return False
    return True


def require_support(op: Op) -> None:
    if reason := _lack(op):
        raise Unsupported(f"LiteRT {reason}")


def _lack(op: Op) -> str:
    if type(op) not in BUILT_IN:
        return f"has no operator for {op.name}"
    if narrow := next((each.dtype for each in op.all_tensors() if each.dtype.is_narrow_float), None):
        return f"has no {narrow} tensors on the CPU"
    match op:
        case Attention() | Rope() | Norm(on_images=True):
            return f"has no operator for this {op.name}"
        case Weighted() | Matmul() if op.y_dtype or op.dtype_of("w") != op.dtype:
            return "is given only products whose tensors are all of one type"
        case Weighted() if op.quantised and op.activation not in CLAMPS:
            return f"fuses no {op.activation} into a quantised product"
        case Deconv() if op.groups > 1 or op.dilation != (1, 1) or op.quantised:
            return "is given a deconv only in float32, with no groups or dilation"
        case Pad(pad_mode="edge"):
            return "has no padding that repeats the edge"
        case ShapedOp() if len(op.shape) > 4 + (op.name in ("transpose", "slice")):
            return f"takes fewer axes in {op.name}"
        case Cast() if op.dtype.is_float == op.dtype_of("y").is_float:
            return "is given only casts that quantise or dequantise"
        case Pool() if op.dilation != (1, 1):
            return "has no dilated pooling"
        case Pool(mode="avg") if any(axis.padded for axis in op.axes()):
            if op.count_pad and any(axis.overhang > axis.after for axis in op.axes()):
                return "cannot count padding and leave out an overhang in one average"
            if not op.count_pad and not pads_as_same(op):
                return "leaves padding out of an average only where it is `same`"
        case Resize(interpolation="nearest") if op.coords != "asymmetric" and _has_ties(op):
            return "rounds a tie between two pixels up, where ONNX rounds it down"
        case Resize(interpolation="nearest", coords="asymmetric") if not _rounds_down(op):
            return "takes the pixel before an asymmetric position, where ONNX takes the nearest"
    return _quantised_lack(op) if op.quantised else ""


def _quantised_lack(op: Op) -> str:
    zero = op.dtype.limits[0]
    match op:
        case Matmul() if op.dtype == UINT8 or op.alpha != 1 or op.beta:
            return "multiplies quantised matrices only in int8, without alpha or beta"
        case Softmax() if op.quant("y") != Quant((1 / 256,), zero) or op.logit_scale <= 0:
            return f"needs a quantised softmax to have y_scale 0.00390625, y_zero_point {zero} and a positive scale"
        case Elementwise(fn="sigmoid" | "tanh"):
            needed = Quant((1 / 256,), zero) if op.fn == "sigmoid" else Quant((1 / 128,), zero + 128)
            if op.quant("y") != needed:
                return f"needs a quantised {op.fn} to have y_scale {needed.scale} and y_zero_point {needed.zero_point}"
        case Elementwise() if op.fn not in ("add", "sub", "mul", "relu", "relu6", "gelu", "gelu_tanh", "hard_swish"):
            return f"has no quantised {op.fn}"
    if (op.only_selects() or op.name in ("pool", "resize")) and op.quant("x") != op.quant("y"):
        return f"cannot change the scale or zero point in {op.name}"
    return ""


def _has_ties(op: Resize) -> bool:
    return any(
        (after != before)[weight == 0.5].any() for before, after, weight in (a.neighbours() for a in op.samplings())
    )


def _rounds_down(op: Resize) -> bool:
    return all((axis.nearest() == axis.neighbours()[0]).all() for axis in op.samplings())

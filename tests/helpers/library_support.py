"""Exactly which cases each library declines, and which may meet a known fault of its own. All the others must pass.

These rules are stated apart from the backends, so that a lowering that is lost, or that refuses too much, fails a test.
"""

import re

from support import cases_of

import nnbench
from nnbench.support import host

BYTES = {"uint8", "int8"}
SHAPED = ("reduce", "transpose", "concat", "slice", "pad", "gather", "cast", "topk", "cumsum")
RECURRENCES = ("gated_delta", "selective_scan")
NAMES = {"torch": "PyTorch", "litert": "LiteRT", "onnxruntime": "ONNX", "openvino": "OpenVINO|ONNX", "ncnn": "ncnn"}
"""Each reason that a library gives must have its name."""


def types(op):
    return {each.dtype for each in op.all_tensors()} - {"int32"}


def has(op, *features):
    return any(getattr(op, each, None) for each in features)


def rescales(op):
    return op.quantised and op.quant("x") != op.quant("y")


def is_nearest(op):
    return op.name == "resize" and op.interpolation == "nearest"


def picks_the_pixel_before(op):
    """Says whether a nearest resize picks what `floor(index * size / out)` does."""
    return all(x.nearest().tolist() == [at * x.size // x.out for at in range(x.out)] for x in op.samplings())


def torch_interpolates(op):
    if not is_nearest(op):
        return op.coords != "asymmetric"

    def agrees(axis, half):
        places = [(2 * at + half) * axis.size for at in range(axis.out)]
        tie = axis.size % axis.out and axis.out % axis.size and any(at and not at % (2 * axis.out) for at in places)
        return not tie and axis.nearest().tolist() == [at // (2 * axis.out) for at in places]

    return any(all(agrees(axis, half) for axis in op.samplings()) for half in (0, 1))


def torch_declines_bytes(op):
    if op.dtype_of("y") != op.dtype:
        return True
    match op.name:
        case "conv" | "depthwise" | "dense":
            return op.activation not in ("none", "relu", "relu6")
        case "matmul":
            return op.alpha != 1 or op.beta
        case "softmax":
            return op.logit_scale != 1
        case "elementwise":
            return op.fn not in ("add", "mul") or op.broadcast
        case "reshape":
            return rescales(op)
        case "resize":
            return rescales(op) or not torch_interpolates(op)
        case "pool":
            odd_padding = any(axis.before != axis.after or 2 * axis.before > axis.kernel for axis in op.axes())
            return rescales(op) or odd_padding or (op.mode == "avg" and (op.ceil or op.dilation != (1, 1)))
    return True


def torch_declines(op):
    if op.name == "cast":
        return False
    if op.name in RECURRENCES or getattr(op, "w_format", None):
        return True
    if op.name == "moe_dense":
        return bool(
            op.w_dtype
            or op.dtype == "float8_e4m3"
            or op.channels * op.dtype.bits % 128
            or op.out_channels * op.dtype.bits % 128
        )
    if op.quantised:
        return has(op, "depth") or torch_declines_bytes(op)
    if has(op, "scale_block"):
        return True
    if op.dtype == "float8_e4m3":
        return op.name != "dense" and not (op.name == "matmul" and op.matrices == 1 and not op.beta)
    if op.dtype_of("y") != op.dtype:
        return True
    if op.name == "dense" and op.scaled_weights:
        if op.w_dtype == "int4":
            return op.group_length not in (32, 64, 128, 256) or op.out_channels % 16
        return op.dynamic or op.w_dtype != "int8" or op.group_size or op.channels % 16
    return op.name == "pad" and op.pad_mode != "zeros" and any(map(any, op.margins[:-3]))


def litert_declines_bytes(op):
    low = op.dtype.limits[0]
    needed = {"softmax": (1 / 256, low), "sigmoid": (1 / 256, low), "tanh": (1 / 128, low + 128)}
    function = op.fn if op.name == "elementwise" else op.name
    if function in needed and (op.scale("y"), op.quant("y").zero_point) != needed[function]:
        return True
    if (op.only_selects() or op.name in ("pool", "resize")) and rescales(op):
        return True
    match op.name:
        case "conv" | "depthwise" | "dense":
            return op.activation not in ("none", "relu", "relu6")
        case "matmul":
            return op.dtype == "uint8" or op.alpha != 1 or op.beta
        case "softmax":
            return op.logit_scale <= 0
        case "elementwise":
            return op.fn not in (*needed, "add", "sub", "mul", "relu", "relu6", "gelu", "gelu_tanh", "hard_swish")
    return op.name == "deconv"


def litert_declines(op):
    if op.name in (*RECURRENCES, "moe_dense"):
        return True
    if has(op, "depth") and not (op.name == "conv" and op.dtype == "float32" and op.groups == 1):
        return True
    if types(op) - {"float32", *BYTES} or (op.multiplies and len(types(op)) > 1):
        return True
    if op.name in SHAPED and len(op.shape) > (5 if op.name in ("transpose", "slice") else 4):
        return True
    if op.quantised and litert_declines_bytes(op):
        return True
    match op.name:
        case "norm":
            return op.form in ("group", "instance")
        case "deconv":
            return op.groups > 1 or op.dilation != (1, 1)
        case "pad":
            return op.pad_mode == "edge"
        case "cast":
            return op.dtype.is_float == op.dtype_of("y").is_float
        case "pool" if op.dilation == (1, 1) and op.mode == "avg" and any(axis.padded for axis in op.axes()):
            if op.count_pad:
                return any(axis.overhang > axis.after for axis in op.axes())
            same = type(op).model_validate(op.identity() | {"pad": "same", "ceil": False})
            return (same.pad[:2], same.out_size) != (op.pad[:2], op.out_size)
        case "pool":
            return op.dilation != (1, 1)
        case "resize" if is_nearest(op) and op.coords == "asymmetric":
            return not picks_the_pixel_before(op)
        case "resize" if is_nearest(op):
            return any(((a != b) & (weight == 0.5)).any() for a, b, weight in (x.neighbours() for x in op.samplings()))
    return op.name in ("attention", "rope")


def onnx_declines(op):
    if op.name in (*RECURRENCES, "moe_dense") or has(op, "ragged", "page_size", "kv_dtype", "sinks"):
        return True
    if types(op) - {"float32", "float16", "int4", "q4_0", "q8_0", *BYTES}:
        return True
    grouped = op.name == "dense" and op.scaled_weights and not op.dynamic
    return grouped and op.group_length not in (16, 32, 64, 128, 256)


def onnxruntime_declines(op):
    if op.name == "pool" and any(max(axis.before, axis.after) >= axis.kernel for axis in op.axes()):
        return True
    if op.name == "pool" and op.quantised and op.mode == "avg" and op.dilation != (1, 1):
        return True
    if op.name == "deconv" and any(extra >= stride for extra, stride in zip(op.output_pad, op.stride, strict=True)):
        return True
    return onnx_declines(op)


def openvino_declines(op):
    """This holds for floats. With `ceil`, its maximum keeps a last window that starts in the padding."""
    if op.name == "pool" and op.mode == "max" and op.ceil:
        rooms = ((axis, axis.size + axis.before + axis.after - axis.extent) for axis in op.axes())
        if any(axis.out != -(-room // axis.stride) + 1 for axis, room in rooms):
            return True
    return onnx_declines(op)


def ncnn_declines(op):
    if types(op) != {"float32"} or op.name in ("cast", "topk", "moe_dense", *RECURRENCES):
        return True
    if has(op, "ragged", "page_size", "sinks", "softcap", "rotary_size"):
        return True
    if op.name in SHAPED and len(op.shape) > 4:
        first_moves = op.name == "transpose" and op.order[0]
        first_is_reduced = op.name == "reduce" and 0 in op.row_axes
        if first_moves or first_is_reduced or {op.shape[0], op.output().shape[0]} != {1}:
            return True
    match op.name:
        case "gather":
            return op.axis or len(op.shape) != 2
        case "slice":
            return any(each.step != 1 for each in op.index)
        case "pad":
            return any(map(any, op.margins[:-3]))
        case "reshape":
            return op.channels_last
        case "resize":
            return not picks_the_pixel_before(op) if is_nearest(op) else op.coords == "asymmetric"
        case "attention":
            return op.factor == 0
        case "pool":
            counts = op.mode == "avg" and op.count_pad and any(op.pad)
            return op.dilation != (1, 1) or (counts and any(axis.overhang > axis.after for axis in op.axes()))
    return False


DECLINES = {
    "torch": torch_declines,
    "litert": litert_declines,
    "onnxruntime": onnxruntime_declines,
    "openvino": openvino_declines,
    "ncnn:0": ncnn_declines,
    "ncnn:vulkan": lambda op: (
        op.name in ("matmul", "lstm", "gather", "cumsum") or has(op, "depth") or ncnn_declines(op)
    ),
}


def sums_taps_in_16_bits(op):
    """Where oneDNN lacks the type, PyTorch rounds each tap's share of an element to it, and adds those up in it."""
    return op.name == "deconv" and op.dtype in ("float16", "bfloat16") and op.terms() > op.fewest_terms()


def is_known_fault(backend, op, message):
    """Says whether a wrong row is one of the library's faults that the manual lists. Most depend on the processor."""
    # Some kernels for AVX-512, such as XNNPACK's sigmoid, do not clamp the argument of their exp.
    if "avx512f" in host.cpu_flags() and re.search("^fragile: .*(extreme|the lowest) x", message):
        return True
    if backend == "onnxruntime" and op.quantised:
        overhangs = op.name == "pool" and op.ceil
        return overhangs or (op.name == "matmul" and (op.alpha != 1 or (op.transpose_a and op.beta)))
    if backend == "ncnn:vulkan":  # its softmax takes -100,000,000 for the lowest logit
        return bool(re.search("^fragile: .* on (the lowest x|[^;]*-inf[^;]* mask)", message))
    if backend != "torch":
        return False
    if op.name == "norm":  # in NHWC it takes the variance from the mean of the squares, which a large mean ruins
        return op.on_images and op.channels_last and message.startswith("fragile")
    if op.name in ("conv", "depthwise", "deconv"):
        grouped = (op.multiplier if op.name == "depthwise" else op.groups) > 1
        if "avx512_bf16" in host.cpu_flags() and op.dtype == "bfloat16" and op.channels_last and grouped:
            return True
        if "amx_int8" in host.cpu_flags() and op.quantised and op.stride != (1, 1) and op.out_size[1] == 1:
            return True
    return sums_taps_in_16_bits(op)


def surprises(backend, *workloads):
    """Checks the cases, and lists each row whose status is not the one that is stated here."""
    frame = nnbench.run(list(workloads), backend=backend, check_only=True)
    ops = {case.id: case.op for case in cases_of(*workloads)}
    assert set(frame["case_id"]) == set(ops)
    assert frame.query("status == 'unsupported'")["message"].str.contains(NAMES[backend.partition(":")[0]]).all()
    expected = []
    for row in frame.itertuples():
        if DECLINES[backend](op := ops[row.case_id]):
            expected.append("unsupported")
        else:
            expected.append("wrong" if row.status == "wrong" and is_known_fault(backend, op, row.message) else "ok")
    rows = frame.assign(expected=expected).query("status != expected").itertuples()
    return [f"{row.case} {row.dtype} is {row.status}, and should be {row.expected}: {row.message}" for row in rows]

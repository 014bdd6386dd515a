"""Seeded random cases, with sizes either side of vector widths and tiles."""

import random
from typing import get_args

from pydantic import ValidationError
from support import failures

from nnbench.kernels.builtin import planner as builtin
from nnbench.kernels.variants import VARIANTS
from nnbench.problems.ops import OPS
from nnbench.problems.ops.activations import ACTIVATIONS, CLAMPS
from nnbench.problems.ops.elementwise import Function
from nnbench.support.schema import spell
from nnbench.tensors import dtypes
from nnbench.tensors.formats import block_formats
from nnbench.tools.debug.draw import Drawer

FLOATS = ("float32", "float16")
DTYPES = (*FLOATS, "uint8", "int8")
FUNCTIONS = ("add", "mul", "relu", "relu6", "sigmoid", "tanh", "silu", "gelu", "gelu_tanh")
FIRST_OPS = tuple(OPS)[:11]
ATTENTION_FEATURES = (
    {"ragged": [True]},
    {"ragged": [True], "page_size": [1, 5, 16, 64]},
    {"value_size": [8, 40, 72]},
    {"sinks": [True]},
    {"softcap": [2, 50]},
    {"kv_dtype": ["float8_e4m3"]},
)


def _draw(op, rng, largest):
    def size(most=largest):
        return rng.choice([rng.randint(1, most), rng.choice([n for n in (1, 4, 8, 16, 32, 64) if n <= most])])

    def pair(most):
        return [rng.randint(1, most), rng.randint(1, most)]

    def flag():
        return rng.random() < 0.5

    side = min(largest, 24)
    image = {"batch": size(3), "channels": size(), "height": size(side), "width": size(side)}
    window = {
        "kernel": rng.choice([[1, 1], [3, 3], pair(4), pair(9)]),
        "stride": rng.choice([[1, 1], [2, 2], pair(3)]),
        "dilation": rng.choice([[1, 1], [1, 1], pair(3)]),
        "pad": rng.choice([0, 1, "same", "same_lower", [rng.randint(0, 3) for _ in range(4)]]),
    }
    weighted = {"bias": flag(), "activation": rng.choice(["none", "relu", "relu6"])}
    groups = rng.choice([1, 1, 1, 2, 3])
    factors = [size(4) for _ in range(4)]
    a, b, c, d = factors
    return {
        "conv": image
        | window
        | weighted
        | {"groups": groups, "channels": groups * size(largest // groups), "out_channels": groups * size()},
        "depthwise": image | window | weighted | {"multiplier": rng.choice([1, 1, 2, 3])},
        "pool": image | window | {"mode": rng.choice(["max", "avg"]), "ceil": flag(), "count_pad": flag()},
        "matmul": {
            "batch": size(2),
            "heads": size(3),
            "m": size(2 * largest),
            "n": size(2 * largest),
            "k": size(2 * largest),
        }
        | {
            "transpose_a": flag(),
            "transpose_b": flag(),
            "alpha": rng.choice([1, 1, -2, 0.3]),
            "beta": rng.choice([0, 0, 1, -0.7]),
        },
        "dense": weighted | {"batch": size(), "channels": size(3 * largest), "out_channels": size(2 * largest)},
        "softmax": image | {"logit_scale": rng.choice([1, 1, 0.3, -2])} | rng.choice([{}, {"height": 1, "width": 1}]),
        "elementwise": image | {"fn": rng.choice(FUNCTIONS)},
        "reshape": image
        | {"channels": a * b, "height": c, "width": d, "out_channels": a * c, "out_height": d, "out_width": b},
        "resize": image
        | {"out_height": size(side), "out_width": size(side), "interpolation": rng.choice(["bilinear", "nearest"])}
        | {"coords": rng.choice(["half_pixel", "align_corners", "asymmetric"])},
        "norm": {"batch": size(9), "channels": size(8 * largest), "form": rng.choice(["layer", "rms"])},
        "lstm": {"batch": size(5), "steps": size(5), "input_size": size(), "hidden_size": size(), "layers": size(2)},
    }[op]


def random_case(op, rng, largest=40, **fixed):
    """Parameters that the op accepts."""
    while True:
        parameters = _draw(op, rng, largest) | fixed
        try:
            OPS[op].model_validate(parameters)
        except ValidationError:
            continue
        return parameters


def every_kind(seed, largest=40):
    """One case for each of the first ops in each of the first types and layouts."""
    rng, cases = random.Random(seed), []
    for name, op in ((name, OPS[name]) for name in FIRST_OPS):
        for dtype in DTYPES if "y_scale" in op.model_fields else FLOATS:
            for layout in [{"layout": "NCHW"}, {"layout": "NHWC"}] if "layout" in op.model_fields else [{}, {}]:
                parameters = random_case(name, rng, largest, dtype=dtype, **layout)
                cases.append({"name": f"{name}{len(cases)}", "op": name, **parameters})
    return cases


def further_forms():
    """What `every_kind` leaves out, as an op with the values that some of its parameters may take."""
    for name in OPS:
        types = ("bfloat16", "float8_e4m3") if name in FIRST_OPS else dtypes.DTYPES
        yield from (
            (name, {"dtype": [each]})
            for each in types
            if not OPS[name](**OPS[name].example, dtype=each).unsupported_reason()
        )
    floats = {"dtype": dtypes.FLOATS}
    yield from (("elementwise", floats | {"fn": [fn]}) for fn in get_args(Function) if fn not in FUNCTIONS)
    yield from (("conv", {"activation": [fn]}) for fn in ACTIVATIONS if fn not in CLAMPS)
    yield from (("cast", {"y_dtype": [each]}) for each in dtypes.DTYPES)
    for dtype in dtypes.FLOATS:
        yield from (("norm", {"dtype": [dtype], "form": [form]}) for form in ("group", "instance"))
        yield from (("dense", {"dtype": [dtype], "w_dtype": [w], "dynamic": [False]}) for w in ("int4", "int8"))
    yield "dense", floats | {"w_dtype": ["uint8"], "dynamic": [False]}
    yield "dense", floats | {"dynamic": [True]}
    yield from ((name, {"dtype": ["uint8"], "w_dtype": ["int8"]}) for name in ("conv", "dense"))
    yield "elementwise", {"fn": ["add", "mul"], "dtype": ["int8"], "broadcast": ["nhw", "c"]}
    yield "matmul", {"dtype": ["int8", "float8_e4m3"], "y_dtype": dtypes.FLOATS}
    for each in block_formats():
        yield "dense", floats | {"w_dtype": [each], "dynamic": [False]}
    yield from (("moe_dense", floats | {"w_dtype": each}) for each in (block_formats(), ["int4", "int8"]))
    yield from ((name, {"dtype": ["float8_e4m3"], "scale_block": [4, 16]}) for name in ("dense", "moe_dense"))
    yield from ((name, {"depth": [1, 3, 6]}) for name in ("conv", "depthwise", "deconv", "pool"))
    yield "rope", floats | {"rotary_size": [2, 8, 16]}
    yield from (("attention", floats | each) for each in ATTENTION_FEATURES)


def fuzzed(name, seed, most_bytes=2**18, **allowed):
    """Ops without end, as `nnbench fuzz` draws them. A parameter whose value is "" stays unset."""
    drawer = Drawer(OPS[name], {key: [spell(x) or None for x in each] for key, each in allowed.items()}, None, seed)
    return (op for op in iter(drawer.draw, None) if sum(each.nbytes for each in op.all_tensors()) <= most_bytes)


def as_case(name, op):
    return {"name": name, "op": op.name} | {key: spell(each) for key, each in op.identity().items()}


def every_further_kind(seed, most_bytes=2**18):
    ops = (next(fuzzed(name, f"{seed} {at}", most_bytes, **fixed)) for at, (name, fixed) in enumerate(further_forms()))
    return [as_case(f"further{at}", op) for at, op in enumerate(ops)]


def further_failures(frame):
    """An LSTM's allowance grows with each layer, until bfloat16 has too few digits to tell anything.

    The one output channel of a product may also be negative on every ordinary input, which its ReLU6 then hides.
    """
    deep = frame.query("op == 'lstm' and dtype == 'bfloat16' and layers > 16") if "layers" in frame else frame[:0]
    hidden = (
        frame.query("op == 'dense' and activation == 'relu6' and out_channels == 1") if "activation" in frame else deep
    )
    blind = deep.index.union(hidden.index)
    return failures(frame.loc[blind], ("ok", "unchecked")) + failures(frame.drop(blind))


def variant_cases(seed, variants, largest=40, each=2):
    """Cases that suit each variant and are named after it, going round the layouts and types."""
    rng, cases = random.Random(seed), []
    for variant in variants:
        for turn in range(each):
            name = (ops := [x for x in VARIANTS[variant].ops if x in FIRST_OPS])[turn % len(ops)]
            floats = variant == "winograd" or name == "norm"
            fixed = {"dtype": "float16" if variant == "matrix_cores" else rng.choice(FLOATS if floats else DTYPES)}
            if "layout" in OPS[name].model_fields:
                fixed["layout"] = "NHWC" if turn % 2 and variant != "window_rows" else "NCHW"
            if name == "conv":
                fixed |= {"groups": 1, "channels": rng.choice([8, 16, rng.randint(2, largest)])}
            if variant in ("winograd", "split_k") and name == "conv":
                fixed |= {"kernel": 3, "stride": 1, "dilation": 1}
            if variant in ("gemv", "split_k") and name != "conv":
                thin, long = (rng.choice("mn"), "k") if name == "matmul" else ("batch", "channels")
                fixed |= {thin: rng.randint(1, 8), long: rng.choice([8, rng.randint(5, 9)]) * 4 * largest + turn // 2}
            if variant.startswith("window"):
                fixed |= {
                    "kernel": [3, 3],
                    "pad": 1,
                    "dilation": 1,
                    "width": 8 * rng.randint(1, 3),
                    "stride": turn % 2 + 1,
                }
                fixed |= {"ceil": False} if name == "pool" else {}
            cases.append({"name": variant, "op": name, **random_case(name, rng, largest, **fixed)})
    return cases


def wanted_by(name):
    """The choices in a case's name, such as "gemv tile=4"."""
    variant, *fixed = name.split()
    known = variant in (*VARIANTS, "scan", "recurrent")
    return {"variant": variant, **dict(each.split("=") for each in fixed)} if known else {}


def random_settings(op, limits, rng, wanted):
    """Makes each choice that is not yet made, at random."""
    while left := [each for each in builtin.plan(op, limits, wanted).offered.items() if each[0] not in wanted]:
        wanted = wanted | {left[0][0]: rng.choice(left[0][1])}
    return wanted


def packed_dot_cases(seed, count, largest=40):
    """They go round the ops, layouts and types, with zero points anywhere."""
    rng, cases = random.Random(seed), []
    for turn in range(count):
        name, dtype = ("conv", "matmul", "conv", "dense")[turn % 4], rng.choice(["uint8", "int8"])
        terms, groups = 4 * rng.choice([1, 4, 8, rng.randint(1, largest)]), rng.choice([1, 1, 2])
        fixed = {
            "conv": {"channels": min(terms, 36) * groups, "out_channels": groups * rng.randint(1, largest)}
            | {"groups": groups, "layout": "NHWC" if turn % 4 else "NCHW"},
            "matmul": {"k": terms},
            "dense": {"channels": terms},
        }[name]
        low, mixed = 0 if dtype == "uint8" else -128, name != "matmul" and dtype == "uint8" and rng.random() < 0.5
        fixed |= {"w_dtype": "int8"} if mixed else {}
        for operand in "ab" if name == "matmul" else "x" if mixed or dtype == "int8" else "xw":
            fixed[f"{operand}_zero_point"] = low + rng.choice([0, 128, 255, rng.randint(0, 255)])
        cases.append({"name": "packed_dot", "op": name, **random_case(name, rng, largest, dtype=dtype, **fixed)})
    return cases

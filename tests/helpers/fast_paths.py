"""Seeded random cases for the kernels that only some types and sizes reach. Each is named after its variant."""

import math
import random
from contextlib import suppress

from shapes import ATTENTION_FEATURES, as_case, fuzzed, random_case

from nnbench.kernels.builtin import planner as builtin
from nnbench.kernels.builtin.gemm.core_tiles import TILES
from nnbench.problems.ops import OPS
from nnbench.support.errors import Unsupported
from nnbench.tensors.formats import block_formats


def core_cases(seed, dtypes, count, largest=150):
    """They go round the ops, layouts and types. Most have whole chunks along k, and float32 allows TF32."""
    rng, cases = random.Random(seed), []
    for turn in range(count):
        name, dtype = ("conv", "matmul", "conv", "dense")[turn // len(dtypes) % 4], dtypes[turn % len(dtypes)]
        terms = rng.choice([16, 64, 128, 16 * rng.randint(1, largest // 2), rng.randint(1, 4 * largest)])
        fixed = {
            "conv": {"channels": terms % 160 or 16, "groups": 1, "layout": rng.choice(["NHWC", "NHWC", "NCHW"])},
            "matmul": {"k": terms},
            "dense": {"channels": terms},
        }[name] | {"dtype": dtype, "math": "tf32" if dtype == "float32" else "strict"}
        if dtype == "uint8" and name != "matmul" and rng.random() < 0.5:
            fixed["w_dtype"] = "int8"
        cases.append({"name": "matrix_cores", "op": name, **random_case(name, rng, largest, **fixed)})
    return cases


def unaligned_cases(seed, name, dtypes, count, largest=40):
    """No count of channels or terms is a multiple of 4. They go round the ops and types, with any zero points."""
    rng, cases = random.Random(seed), []
    for turn in range(count):
        op, dtype = ("matmul", "conv", "matmul", "conv", "dense")[turn % 5], dtypes[turn % len(dtypes)]
        terms, groups = 4 * rng.randint(0, largest // 4) + rng.randint(2, 3), rng.choice([1, 1, 2])
        fixed = {
            "conv": {"channels": terms * groups, "out_channels": groups * rng.randint(1, largest), "groups": groups},
            "matmul": {"k": terms - rng.randint(0, 1)},
            "dense": {"channels": terms - rng.randint(0, 1)},
        }[op] | {"dtype": dtype, "math": "tf32" if dtype == "float32" else "strict"}
        cases.append({"name": name, "op": op, **random_case(op, rng, largest, **fixed)})
    return cases


def small_group_cases(seed, count):
    """Convolutions with a few channels and filters in each group, going round the layouts."""
    rng, cases = random.Random(seed), []
    for turn in range(count):
        groups, layout = rng.randint(2, 9), ("NHWC", "NCHW")[turn % 2]
        fixed = {"groups": groups, "channels": groups * rng.randint(2, 4), "out_channels": groups * rng.randint(1, 9)}
        cases.append({"name": "direct", "op": "conv", **random_case("conv", rng, 20, layout=layout, **fixed)})
    return cases


def with_any_tile(cases, limits, seed):
    """The rules offer small cases only small tiles."""
    rng = random.Random(seed)
    for case in cases:
        op = OPS[case["op"]].model_validate({key: case[key] for key in case.keys() - {"name", "op"}})
        for tile in rng.sample(list(TILES) * 2, 2 * len(TILES)):
            wanted = {
                "variant": "matrix_cores",
                "tile": str(tile._replace(depth=tile.depth * rng.choice([1, 2, 4]) // 2)),
            }
            with suppress(Unsupported):
                chosen = builtin.plan(op, limits, wanted).settings
                fixed = (f"{name}={chosen[name]}" for name in ("align", "tile") if name in chosen)
                case = case | {"name": " ".join(["matrix_cores", *fixed])}
                break
        yield case


def pipelined_cases(fields, copies, limits):
    """Each of Hopper's tiles that can be copied so takes the next of several shapes. None has whole tiles."""
    shapes = [
        {"op": "dense", "batch": 401, "out_channels": 520, "channels": 1280},
        {"op": "dense", "batch": 13 if copies == "pipeline" else 264, "out_channels": 301, "channels": 640},
        {"op": "matmul", "batch": 2, "m": 328, "n": 264, "k": 1296, "transpose_b": fields["dtype"] != "bfloat16"},
    ][: 2 if "scale_block" in fields else 3]
    for turn, tile in enumerate(each for each in TILES if each.wgmma):
        case = shapes[turn % len(shapes)] | fields
        op = OPS[case["op"]].model_validate({key: case[key] for key in case.keys() - {"op"}})
        tile = tile._replace(depth=tile.depth * 16 // op.dtype.bits)
        with suppress(Unsupported):
            builtin.plan(op, limits, {"variant": "matrix_cores", "tile": str(tile), "splits": "1", "copies": copies})
            yield case | {"name": f"matrix_cores tile={tile} splits=1 copies={copies}"}


def long_head_cases(name, tiles, size=16):
    """Each head's queries fill several tiles and a part of one more."""
    heads = {"op": "attention", "dtype": "float16", "heads": 4, "kv_heads": 2, "head_size": size, "causal": True}
    features = [{}, {"window": 70}, {"batch": 2, "ragged": True, "page_size": 16}]
    return [
        heads
        | {"name": f"{name} tile={tile}", "queries": (rows := int(tile.split("x")[0])) * 4 + 9, "keys": rows * 5}
        | each
        for tile in tiles
        for each in features
    ]


def core_attention_cases(seed, count, most_bytes=2**22, **fixed):
    allowed = {"dtype": ["float16", "bfloat16"], "head_size": [8, 40, 64, 64, 80, 128, 128, 136, 256]}
    allowed |= {"queries": [1, 1, 7, 64, 65, 128, 200, 385]}
    allowed |= {"kv_dtype": [""], "value_size": [""]}
    features = [{}, *ATTENTION_FEATURES[:-1]]
    drawn = (
        fuzzed("attention", f"{seed} {at}", most_bytes, **allowed | features[at % 6] | fixed) for at in range(count)
    )
    return [as_case("flash_cores", next(each)) for each in drawn]


def language_model_cases(seed, most_bytes=2**19, gpu=True):
    """They are of the ops whose kernels have work items share a row, and take any settings."""
    floats, compressed = {"dtype": ["float32", "float16", "bfloat16"]}, {"w_dtype": ["int4", "q5_k", "nvfp4"]}
    experts = floats | {"tokens": [1, 9, 70, 300], "w_dtype": [""]}
    forms = [(variant, "moe_dense", experts | each) for variant in ("gemv", "grouped") for each in ({}, compressed)]
    forms += [("merge", "topk", floats | {"shape": [each]}) for each in ("3x7", "5x130", "2x20001")]
    forms += [("select", "topk", floats | {"shape": [x], "k": [k]}) for x, k in (("3x20001", 9), ("1x1500", 50)) * gpu]
    forms += [("scan", "cumsum", floats | {"shape": [x], "axis": [1]}) for x in ("3x9001", "2x1500x12", "70x260")]
    forms += [("recurrent", name, floats) for name in ("gated_delta", "selective_scan") * 2]
    forms += [("flash", "attention", floats | each) for each in ATTENTION_FEATURES]
    return [
        as_case(variant, next(fuzzed(name, f"{seed} {at}", most_bytes, **fixed)))
        for at, (variant, name, fixed) in enumerate(forms)
    ]


def long_row_cases(seed, count):
    rng, cases = random.Random(seed), []
    for turn in range(count):
        sizes = {
            "batch": rng.randint(1, 3),
            "channels": rng.choice([4 * rng.randint(512, 3000), rng.randint(2048, 9000)]),
        }
        dtype = ("float16", "float32", "uint8", "bfloat16")[turn % 4]
        cases.append(
            {"name": "split_row", "op": "softmax", "dtype": dtype, "logit_scale": rng.choice([1, 0.3, -2])} | sizes
        )
    return cases


def quantised_row_cases(seed, count, name="gemv", most_rows=8, dtypes=("bfloat16", "float16", "float32")):
    """Each type of weights in turn, from one that the seed chooses."""
    rng, cases = random.Random(seed), []
    kinds = [(each.name, each.block_size) for each in block_formats()]
    kinds += [("int4", 32), ("int4", 24), ("int4", 128), ("int8", 8), ("uint8", 64)]
    rng.shuffle(kinds)
    for turn in range(count):
        (w_dtype, group), batch = kinds[turn % len(kinds)], rng.choice([1, rng.randint(2, most_rows), most_rows])
        unit = math.lcm(group, 32) if name == "gemv_cores" else group
        sizes = {
            "batch": batch,
            "channels": unit * rng.randint(1, 2500 // unit),
            "out_channels": batch + rng.randint(0, 99),
        }
        types = {"dtype": rng.choice(dtypes), "w_dtype": w_dtype} | ({"group_size": group} if "int" in w_dtype else {})
        cases.append({"name": name, "op": "dense", "bias": rng.random() < 0.5} | sizes | types)
    return cases

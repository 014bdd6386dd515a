"""Prints the tables of nnbench's kernels on the shapes that language models run, as ratios of speed.

Usage: python -m benchmarks served cuda|vulkan|opencl FOLDER [--ggml-root PATH] [PART...]

CUDA runs against PyTorch, Vulkan against ggml's Vulkan, and OpenCL on the CPU against ggml's CPU. Kernels are untuned,
weights come from memory, and each line is a geometric mean over its shapes. FOLDER is kept as `vendors` keeps it.
"""

import argparse
import statistics
from collections.abc import Iterable, Mapping
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from benchmarks.vendors import Table
from nnbench.problems.ops import OPS

Case = dict[str, Any]

LAYERS = ((4096, 6144), (14336, 4096), (2560, 9728), (4096, 5376), (3584, 4608))
"""They are projections of Llama 3 8B (two), Qwen3 4B, Gemma 3 27B and Qwen2.5 7B."""
SIDES = ((704, 1208, 904), (1536, 2304, 768), (1000, 4000, 1400), (2504, 1800, 3304), (3000, 4496, 2000))
HEADS = ((32, 8, 64), (32, 8, 128), (28, 4, 128), (16, 8, 256))
"""They are those of Llama 3.2 1B, Llama 3 8B, Qwen2.5 7B and Gemma 3 12B."""
EXPERTS = ((128, 8, 2048, 768), (64, 6, 2048, 1408))
"""They are those of Qwen3 30B-A3B and DeepSeek-V2-Lite."""
VOCABULARIES = ((1, 151936), (16, 128256), (64, 262144))


class Line(NamedTuple):
    work: str
    cases: list[Case]
    ours_alone: tuple[str, ...] = ()
    """The peer runs each case without these fields. Its time is scaled where that leaves it more to do."""
    peer_math: str = ""
    """The peer alone may use this arithmetic, and its rows may be `unchecked` for it."""


def dense(rows: Iterable[int], *types: Mapping[str, object]) -> list[Case]:
    """Each number of rows meets the next layer and the next of the types."""
    return [
        {"op": "dense", "batch": m, "channels": k, "out_channels": n, "bias": False, **each}
        for m, (k, n), each in zip(rows, cycle(LAYERS), cycle(types))
    ]


def attention(tokens: Iterable[tuple[int, int, int]], **fields: object) -> list[Case]:
    names = ("batch", "queries", "keys", "heads", "kv_heads", "head_size")
    return [
        {"op": "attention", "causal": True, **dict(zip(names, sizes + heads, strict=True)), **fields}
        for sizes, heads in zip(tokens, HEADS, strict=True)
    ]


def experts(tokens: Iterable[int]) -> list[Case]:
    names = ("tokens", "experts", "top_k", "channels", "out_channels")
    sizes = ((count, *each) for count, each in zip(tokens, cycle(EXPERTS)))
    return [{"op": "moe_dense", "dtype": "bfloat16", **dict(zip(names, each, strict=True))} for each in sizes]


BFLOAT16, FLOAT16 = {"dtype": "bfloat16"}, {"dtype": "float16"}
FOUR_BITS = (BFLOAT16 | {"w_dtype": "q4_k"}, BFLOAT16 | {"w_dtype": "int4", "group_size": 128})
FLOAT8 = {"dtype": "float8_e4m3", "y_dtype": "bfloat16", "scale_block": 128}
PROMPTS = ((1, 4096, 4096), (1, 2048, 2048), (2, 1500, 1500), (1, 2048, 2048))
STEPS = ((32, 1, 2048), (1, 1, 8192), (16, 1, 4096), (8, 1, 3000))
GGML_TYPES = [{"w_dtype": name} for name in ("q4_k", "q6_k", "q4_0", "q8_0")]

LINES = {
    "cuda": {
        "dense": Line("bfloat16 dense, 2 to 512 rows", dense((2, 4, 8, 16, 32, 64, 100, 160, 256, 512), BFLOAT16)),
        "quantised": Line(
            "int4 and Q4_K dense, 1 to 32 rows, against bfloat16",
            dense((1, 1, 2, 4, 8, 16, 24, 32), *FOUR_BITS),
            ("w_dtype", "group_size"),
        ),
        "products": Line(
            "products of 700 to 4,500 a side",
            [{"op": "matmul", "m": m, "n": n, "k": k, **BFLOAT16} for m, n, k in SIDES],
        ),
        "prefill": Line("prefill attention", attention(PROMPTS, **BFLOAT16)),
        "paged": Line(
            "decode attention, paged, against a plain cache", attention(STEPS, page_size=16, **BFLOAT16), ("page_size",)
        ),
        "ragged": Line(
            "the same, paged and ragged",
            attention(STEPS, page_size=16, ragged=True, **BFLOAT16),
            ("page_size", "ragged"),
        ),
        "experts": Line("`moe_dense`, 1 to 32 tokens", experts((1, 8, 32))),
        "many-experts": Line("`moe_dense`, 4,096 tokens", experts((4096, 4096))),
        "topk": Line("`topk` of a vocabulary", [{"op": "topk", "shape": list(x), "k": 50} for x in VOCABULARIES]),
        "cumsum": Line("`cumsum` of one", [{"op": "cumsum", "shape": list(x), "axis": 1} for x in VOCABULARIES]),
        "float8": Line("float8 with block scales", dense((4096, 512), FLOAT8)),
    },
    "vulkan": {
        "few-rows": Line("quantised dense, 1 to 8 rows", dense((1, 1, 1, 2, 4, 8), *GGML_TYPES)),
        "many-rows": Line(
            "quantised dense, 16 to 512 rows", dense((16, 32, 64, 128, 512), *(x | FLOAT16 for x in GGML_TYPES))
        ),
        "prefill": Line("prefill attention", attention(PROMPTS, math="float16", **FLOAT16)),
        # ggml's flash attention sums in float16, and a sum of thousands of keys then has no bound that can fail.
        "decode": Line("decode attention, against sums in float16", attention(STEPS, **FLOAT16), peer_math="float16"),
    },
    "opencl": {"q4_k": Line("Q4_K dense, one row", dense([1] * len(LAYERS), GGML_TYPES[0]))},
}


def times(table: Table, name: str, cases: list[Case], backends: list[str], **options: Any) -> pd.DataFrame:
    named = {f"{name}-{at}": case for at, case in enumerate(cases)}
    return table.run(f"{'-'.join(backends)}-{name}", named, backends, cache="rotate", **options).groupby("case").min()


def _flops(case: Case) -> float:
    return OPS[case["op"]](**{key: value for key, value in case.items() if key != "op"}).flops()


def ratio(table: Table, name: str, line: Line, ours: str, **options: Any) -> float:
    peer = "torch" if ours == "cuda" else "ggml"
    if line.ours_alone or line.peer_math:
        plain = [{key: value for key, value in case.items() if key not in line.ours_alone} for case in line.cases]
        if line.peer_math:
            options |= {"set": {"math": line.peer_math}, "strict": False}
        found = times(table, name, line.cases, [ours]).join(times(table, name, plain, [peer], **options))
        found[peer] *= [_flops(own) / _flops(other) for own, other in zip(line.cases, plain, strict=True)]
    else:
        found = times(table, name, line.cases, [ours, peer], **options)
    return statistics.geometric_mean(found[peer] / found[ours])


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("backend", choices=LINES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--ggml-root")
    given = parser.parse_intermixed_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    table, lines = Table("cpu" if given.backend == "opencl" else "gpu", given.folder), LINES[given.backend]
    print("| work | ratio |\n|---|---|")
    for name in given.parts or lines:
        found = ratio(table, name, lines[name], given.backend, ggml_root=given.ggml_root)
        print(f"| {lines[name].work} | {found:.2f} |", flush=True)


if __name__ == "__main__":
    main()

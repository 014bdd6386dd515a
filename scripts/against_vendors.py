"""Prints the table of nnbench's kernels against the vendors' libraries, as ratios of speed.

Usage: python scripts/against_vendors.py gpu|cpu FOLDER [PART...]

Each run's CSV is kept in FOLDER and is not repeated, so the parts can be run one at a time.
"""

import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

import nnbench

Lines = Iterator[tuple[str, float]]
"""The work, and its ratio."""

IMAGES = [
    {"name": "depthwise", "op": "depthwise", "batch": 128, "channels": 128, "height": 56, "width": 56},
    {"name": "pool", "op": "pool", "batch": 64, "channels": 64, "height": 112, "width": 112, "stride": 2},
    {"name": "softmax", "op": "softmax", "batch": 21, "channels": 150, "height": 128, "width": 128},
    {
        "name": "elementwise",
        "op": "elementwise",
        "fn": "gelu",
        "batch": 128,
        "channels": 128,
        "height": 56,
        "width": 56,
    },
]
COPY = {"name": "copy", "op": "reshape", "channels": 2**26, "height": 1, "width": 1}
NORM = {"name": "norm", "op": "norm", "batch": 12800, "channels": 4096}
NARROW: dict[str, dict[str, object]] = {
    "bfloat16": {},
    "int8": {"a_zero_point": 0, "b_zero_point": 0},
    "float8_e4m3": {"y_dtype": "bfloat16"},
}


def bare_product_us(dtype: str, side: int = 4096) -> float:
    import torch
    from triton.testing import do_bench_cudagraph

    a, b = (torch.rand(side, side, device="cuda") * 2 - 1 for _ in range(2))
    if dtype == "int8":
        call = partial(torch._int_mm, (127 * a).to(torch.int8), (127 * b).to(torch.int8).T)
    elif dtype == "bfloat16":
        call = partial(torch.mm, a.bfloat16(), b.bfloat16().T)
    else:
        a, b, one = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn), torch.ones((), device="cuda")
        call = partial(torch._scaled_mm, a, b.T, one, one, out_dtype=torch.bfloat16)
    return 1000 * float(do_bench_cudagraph(call, return_mode="median"))


class Table:
    def __init__(self, kind: str, folder: Path) -> None:
        self._kind, self._folder = kind, folder

    def run(self, name: str, workload: str, backends: list[str], **options: Any) -> pd.DataFrame:
        """Times by case, in a column for each backend, or for `untuned`."""
        path = self._folder / f"{name}.csv"
        if not path.exists():
            options = {"config": "quick", "tune_time": 2, **options}
            chosen = [f"{backend}:{self._kind}" for backend in backends]
            rows = nnbench.run(
                workload, backend=chosen, output=self._folder / f"{name}.unfinished.csv", force=True, **options
            )
            for suffix in (".jsonl", ".csv"):
                (self._folder / f"{name}.unfinished{suffix}").rename(path.with_suffix(suffix))
        rows = nnbench.read_results(path)
        if not (failed := rows[rows["status"] != "ok"]).empty:
            sys.exit(f"{path}: a row is not ok: {failed.iloc[0]['case']}: {failed.iloc[0]['message']}")
        rows["column"] = rows["backend"].where(rows["implementation"] == "builtin", rows["implementation"])
        rows["layout"] = rows["layout"].fillna("")
        return rows.pivot(index=["op", "case", "count", "layout"], columns="column", values="median_us")

    def matmul(self) -> Lines:
        if self._kind == "cpu":
            (times,) = self._product(
                "matmul", 1024, ["opencl", "numpy"], config="default", rounds=7, tune_time=20
            ).itertuples()
            yield "matmul 1024³ on PoCL, against NumPy", times.numpy / times.opencl
            return
        backends = ["opencl", "vulkan", "gles"]
        times = self._product("matmul", 4096, [*backends, "torch"], config="default", tune_time=6).iloc[0]
        for backend in backends:
            yield f"matmul 4096³ float32 on {backend}, against cuBLAS", times["torch"] / times[backend]
        times = self._product("half", 4096, ["opencl", "vulkan", "torch"], "float16", config="default").iloc[0]
        yield "matmul 4096³ float16 on opencl, against cuBLAS", times["torch"] / times["opencl"]
        yield "the same on vulkan", times["torch"] / times["vulkan"]

    def narrow(self) -> Lines:
        """PyTorch's rows for 8-bit types include scaling their sums, so here ours face its bare product."""
        for dtype, more in NARROW.items():
            sets = dict.fromkeys("mnk", 4096) | {"dtype": dtype, "transpose_b": True} | more
            times = self.run(dtype, "matmul", ["opencl"], set=sets).iloc[0]
            yield f"matmul 4096³ {dtype} on opencl, untuned, against cuBLAS", bare_product_us(dtype) / times["opencl"]

    def deepbench(self) -> Lines:
        times = self.run("deepbench", "deepbench-gemm", ["opencl", "torch", "clblast"], rounds=1)
        for peer, name in (("torch", "cuBLAS"), ("clblast", "CLBlast")):
            ratio = statistics.geometric_mean(times[peer] / times["opencl"])
            yield f"`deepbench-gemm`, untuned, geometric mean, against {name}", ratio

    def resnet(self, batch: int = 1) -> Lines:
        """On a GPU ours run in NCHW alone, which halves the tuning. PyTorch always gets its better layout."""
        both = self._kind == "cpu"
        sets = {"batch": batch, "layout": ["NCHW", "NHWC"] if both else "NCHW"}
        tuning = {"tune": True, "variant": "untuned", "tune_time": 4 if both else 2, "rounds": 3 if both else 2}
        times = self.run(f"resnet{batch}", "resnet50", ["opencl", "torch"], set=sets, **tuning)
        gain = statistics.geometric_mean(times["opencl"] / times["untuned"])
        if not both:
            times = pd.concat(
                [times, self.run(f"resnet{batch}-nhwc", "resnet50", ["torch"], set=sets | {"layout": "NHWC"})]
            )
        best = times.xs("conv", level="op").groupby(["case", "count"]).min()
        totals = best.mul(best.index.get_level_values("count"), axis=0).sum()
        work = f"`resnet50` convolutions, batch {batch}, count-weighted, against PyTorch"
        yield work, totals["torch"] / totals["opencl"]
        yield f"`resnet50`, batch {batch}, untuned against tuned, geometric mean", gain

    def streams(self) -> Lines:
        cases = [COPY | {"out_channels": 2**26, "out_height": 1, "out_width": 1}, NORM]
        cases += [case | {"sweep": {"layout": ["NCHW", "NHWC"]}} for case in IMAGES]
        (workload := self._folder / "streams.yaml").write_text(
            yaml.safe_dump({"defaults": {"kernel": 3, "pad": 1}, "cases": cases})
        )
        self.run("streams", str(workload), ["opencl"])
        rows = nnbench.read_results(self._folder / "streams.csv")
        shares = rows["gb_per_s"] / rows["gb_per_s"].iloc[0]
        for case, layout, share in list(zip(rows["case"], rows["layout"].fillna(""), shares, strict=True))[1:]:
            yield f"{f'{case} {layout}'.strip()} on 200 MB, untuned, against a copy", share

    def _product(self, name: str, side: int, backends: list[str], dtype: str = "float32", **options: Any) -> Any:
        return self.run(
            name, "matmul", backends, set=dict.fromkeys("mnk", side) | {"dtype": dtype}, tune=True, **options
        )


def main(kind: str, folder: str, *chosen: str) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    table = Table(kind, Path(folder))
    parts: dict[str, Callable[[], Lines]] = {"matmul": table.matmul, "resnet1": table.resnet}
    if kind == "gpu":
        parts |= {"narrow": table.narrow}
        parts |= {"resnet32": lambda: table.resnet(32), "deepbench": table.deepbench, "streams": table.streams}
    print("| work | ratio |\n|---|---|")
    for part in chosen or parts:
        for work, ratio in parts[part]():
            print(f"| {work} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("gpu", "cpu"):
        sys.exit(__doc__)
    main(*sys.argv[1:])

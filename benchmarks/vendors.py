"""Prints the table of nnbench's kernels against the vendors' libraries, as ratios of speed.

Usage: python -m benchmarks vendors gpu|cpu FOLDER [--tune] [PART...]

Each run's CSV is kept in FOLDER and is not repeated, so the parts can be run one at a time. A run that was cut short
is resumed. The parts in narrow types are untuned. With --tune, each line is followed by the same work tuned.
"""

import statistics
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

import nnbench

Cases = Mapping[str, Mapping[str, object]]
Lines = Iterator[tuple[str, float]]
"""The work, and its ratio."""

WINDOW = {"kernel": 3, "pad": 1}
IMAGES = [
    {"name": "depthwise", "op": "depthwise", "batch": 128, "channels": 128, "height": 56, "width": 56} | WINDOW,
    {"name": "pool", "op": "pool", "batch": 64, "channels": 64, "height": 112, "width": 112, "stride": 2} | WINDOW,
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
SQUARE = {"op": "matmul", "m": 4096, "n": 4096, "k": 4096}
BYTES = SQUARE | {"dtype": "int8", "transpose_b": True, "a_zero_point": 0, "b_zero_point": 0}
PRODUCTS = {
    "float16": SQUARE | {"dtype": "float16"},
    "bfloat16": SQUARE | {"dtype": "bfloat16"},
    "int8": BYTES,
    "float8": SQUARE | {"dtype": "float8_e4m3", "y_dtype": "bfloat16", "transpose_b": True},
    "tf32": SQUARE | {"math": "tf32"},
    "float32": SQUARE,
}
HEADS = {"op": "attention", "dtype": "float16", "heads": 32, "kv_heads": 8, "head_size": 128, "causal": True}
ATTENTION = {
    "causal attention, 4096 tokens": HEADS | {"queries": 4096},
    "decode attention, batch 1": HEADS | {"queries": 1, "keys": 8192},
    "decode attention, batch 16": HEADS | {"queries": 1, "keys": 8192, "batch": 16},
}
INT4 = {"dtype": "bfloat16", "w_dtype": "int4", "group_size": 32, "bias": False}
ROWS = {
    "int4 weights by one row": {"op": "dense", "channels": 4096, "out_channels": 14336} | INT4,
    "softmax of one row of 128,256": {"op": "softmax", "dtype": "float16", "channels": 128256},
}
HALVES = {"op": "matmul", "dtype": "float16"}
OTHER_SHAPES: Cases = {
    "matmul 3000x5000x2000 float16": HALVES | {"m": 3000, "n": 5000, "k": 2000},
    "matmul 4095x4097x4099 float16": HALVES | {"m": 4095, "n": 4097, "k": 4099},
    "3x3 convolution of 20 channels, float16": {"op": "conv", "dtype": "float16", "layout": "NHWC", "bias": False}
    | {"batch": 32, "channels": 20, "out_channels": 36, "height": 100, "width": 100}
    | WINDOW,
    "causal attention, 1500 tokens, size 80": HEADS | {"queries": 1500, "head_size": 80},
    "softmax of one row of 50,257": {"op": "softmax", "dtype": "float16", "channels": 50257},
}
CONVOLUTIONS = ["conv1", "*_reduce", "*_3x3", "*_expand", "*_shortcut"]
LLAMAS = ("llama3-decode", "llama3-decode-int4")


def bare_int8_product_us(side: int = 4096) -> float:
    """PyTorch's row includes scaling the sums to int8, which is most of its time."""
    import torch
    from triton.testing import do_bench_cudagraph

    a, b = (torch.randint(-128, 128, (side, side), device="cuda", dtype=torch.int8) for _ in range(2))
    return 1000 * float(do_bench_cudagraph(partial(torch._int_mm, a, b.T), return_mode="median"))


class Table:
    def __init__(self, kind: str, folder: Path) -> None:
        self._kind, self._folder = kind, folder

    def run(self, name: str, workload: str | Cases, backends: list[str], **options: Any) -> pd.DataFrame:
        """Times by case, in a column for each backend, and for each of its variants."""
        path = self._folder / f"{name}.csv"
        if not isinstance(workload, str):
            cases = [{"name": key, **each} for key, each in workload.items()]
            Path(workload := str(path.with_suffix(".yaml"))).write_text(yaml.safe_dump({"cases": cases}))
        if not path.exists():
            options = {"config": "quick", "tune_time": 2, **options}
            chosen = [f"{backend}:{self._kind}" for backend in backends]
            unfinished = self._folder / f"{name}.unfinished.csv"
            begun = unfinished.with_suffix(".jsonl").exists()
            options.setdefault("cache", "warm")
            nnbench.run(workload, backend=chosen, output=unfinished, resume=begun, **options)
            for suffix in (".jsonl", ".csv"):
                unfinished.with_suffix(suffix).rename(path.with_suffix(suffix))
        rows = nnbench.read_results(path)
        passing = ["ok"] if options.get("strict", True) else ["ok", "unchecked"]
        if not (failed := rows[~rows["status"].isin(passing)]).empty:
            sys.exit(f"{path}: a row is not ok: {failed.iloc[0]['case']}: {failed.iloc[0]['message']}")
        rows["column"] = (rows["backend"] + " " + rows["implementation"]).str.removesuffix(" builtin")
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
        gain = statistics.geometric_mean(times["opencl"] / times["opencl untuned"])
        if not both:
            times = pd.concat(
                [times, self.run(f"resnet{batch}-nhwc", "resnet50", ["torch"], set=sets | {"layout": "NHWC"})]
            )
        totals = _totals(pd.DataFrame(times.xs("conv", level="op")).groupby(["case", "count"]).min())
        work = f"`resnet50` convolutions, batch {batch}, count-weighted, against PyTorch"
        yield work, totals["torch"] / totals["opencl"]
        yield f"`resnet50`, batch {batch}, untuned against tuned, geometric mean", gain

    def onnxruntime(self) -> Lines:
        sets = {"layout": ["NCHW", "NHWC"]}
        times = self.run("onnxruntime", "resnet50", ["opencl", "onnxruntime"], set=sets, config="default")
        totals = _totals(times.groupby(["case", "count"]).min())
        yield "`resnet50`, untuned, total, against ONNX Runtime", totals["onnxruntime"] / totals["opencl"]
        planar = _totals(times.query("layout != 'NHWC'"))
        yield "the same, with PoCL in NCHW alone", totals["onnxruntime"] / planar["opencl"]

    def streams(self) -> Lines:
        cases = [COPY | {"out_channels": 2**26, "out_height": 1, "out_width": 1}, NORM]
        cases += [case | {"sweep": {"layout": ["NCHW", "NHWC"]}} for case in IMAGES]
        self.run("streams", {str(case["name"]): case for case in cases}, ["opencl"])
        rows = nnbench.read_results(self._folder / "streams.csv")
        shares = rows["gb_per_s"] / rows["gb_per_s"].iloc[0]
        for case, layout, share in list(zip(rows["case"], rows["layout"].fillna(""), shares, strict=True))[1:]:
            yield f"{f'{case} {layout}'.strip()} on 200 MB, untuned, against a copy", share

    def _product(self, name: str, side: int, backends: list[str], **options: Any) -> Any:
        return self.run(name, "matmul", backends, set=dict.fromkeys("mnk", side), tune=True, **options)


class NarrowTable(Table):
    """CUDA and Vulkan against PyTorch's fastest way, with no bias on either side."""

    def __init__(self, folder: Path, tune: bool) -> None:
        super().__init__("gpu", folder)
        self._tuning: dict[str, Any] = {"tune": True, "variant": "untuned"} if tune else {}

    def products(self) -> Lines:
        times = self._by_case("products", PRODUCTS)
        times.loc["int8", "torch"] = bare_int8_product_us()
        for name, row in times.iterrows():
            yield from self._lines(f"matmul 4096³ {name}", row)

    def dots(self) -> Lines:
        times = self.run("dots", {"int8": BYTES}, ["cuda", "vulkan"], variant=["packed_dot", "gemm"]).iloc[0]
        for each in ("cuda", "vulkan"):
            work = f"matmul 4096³ int8 by packed dot products on {each}, against `gemm`"
            yield work, times[f"{each} gemm"] / times[f"{each} packed_dot"]

    def convolutions(self) -> Lines:
        """Only the first layer, with its three channels, can be faster in NCHW."""
        sets = {"batch": 32, "dtype": "float16", "bias": False, "layout": "NHWC"}
        times = self._by_case("convolutions", "resnet50", set=sets, only=CONVOLUTIONS)
        planar = self._by_case("conv1", "resnet50", set=sets | {"layout": "NCHW"}, only="conv1")
        best = pd.concat([times, planar]).groupby("case").min()
        work = "`resnet50` convolutions, float16, batch 32, geometric mean"
        yield from self._lines(work, best.apply(statistics.geometric_mean))

    def attention(self) -> Lines:
        return self._each_case("attention", ATTENTION)

    def other_shapes(self) -> Lines:
        """No workload has these."""
        return self._each_case("other-shapes", OTHER_SHAPES)

    def rows(self) -> Lines:
        for name, row in self._by_case("rows", ROWS, cache="rotate").iterrows():
            yield from self._lines(f"{name}, `--cache rotate`", row)

    def bert(self) -> Lines:
        times = self._times("bert", "bert-base", set={"dtype": "float16", "bias": False})
        yield from self._lines("`bert-base` float16, total", _totals(times))

    def llama(self, name: str) -> Lines:
        """The pattern leaves out the embedding and the logits, which take longest to check."""
        times = self._times(name, name, cache="rotate", only="[!el]*")
        yield from self._lines(f"`{name}`, total of its blocks, `--cache rotate`", _totals(times))

    def _times(self, name: str, workload: str | Cases, **options: Any) -> pd.DataFrame:
        name += "-tuned" * bool(self._tuning)
        return self.run(name, workload, ["cuda", "vulkan", "torch"], **self._tuning, **options)

    def _by_case(self, name: str, workload: str | Cases, **options: Any) -> pd.DataFrame:
        return self._times(name, workload, **options).groupby("case").min()

    def _each_case(self, part: str, cases: Cases) -> Lines:
        for name, row in self._by_case(part, cases).iterrows():
            yield from self._lines(str(name), row)

    def _lines(self, work: str, times: "pd.Series[float]") -> Lines:
        for each in ("cuda", "vulkan"):
            untuned = times[f"{each} untuned" if self._tuning else each]
            yield f"{work}, on {each}", times["torch"] / untuned
            if self._tuning:
                yield "the same, tuned", times["torch"] / times[each]
                yield "the same, untuned against tuned", times[each] / untuned


def _totals(times: pd.DataFrame) -> "pd.Series[float]":
    return times.mul(times.index.get_level_values("count"), axis=0).sum()


def main(kind: str, folder: str, *words: str) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    table, narrow = Table(kind, Path(folder)), NarrowTable(Path(folder), "--tune" in words)
    parts: dict[str, Callable[[], Lines]] = {"matmul": table.matmul, "resnet1": table.resnet}
    if kind == "gpu":
        parts |= {"resnet32": lambda: table.resnet(32), "deepbench": table.deepbench, "streams": table.streams}
        named = (narrow.products, narrow.dots, narrow.convolutions, narrow.attention, narrow.rows, narrow.bert)
        parts |= {each.__name__: each for each in (*named, narrow.other_shapes)}
        parts |= {name: partial(narrow.llama, name) for name in LLAMAS}
    else:
        parts["onnxruntime"] = table.onnxruntime
    print("| work | ratio |\n|---|---|")
    for part in [word for word in words if word != "--tune"] or parts:
        for work, ratio in parts[part]():
            print(f"| {work} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("gpu", "cpu"):
        sys.exit(__doc__)
    main(*sys.argv[1:])

"""Times the Triton kernels of `nnbench new` through nnbench, tuned, and by Triton's `do_bench_cudagraph`, on a GPU."""

import runpy
import tempfile
from functools import partial
from pathlib import Path

import torch
import yaml
from triton.testing import do_bench_cudagraph

import nnbench
from nnbench.kernels.user import starters

SIZES = {
    "matmul": [dict.fromkeys("mnk", side) for side in (128, 512, 2048)],
    "softmax": [{"batch": batch, "channels": channels} for batch, channels in ((512, 4096), (1, 50257), (2048, 2048))],
}


def bare_us(op: str, source: Path, sizes: dict[str, int], block: int) -> float:
    function = runpy.run_path(str(source))[source.stem]
    if op == "matmul":
        tensors = [torch.randn(1, sizes["m"], sizes["m"], device="cuda") for _ in "aby"]
        call = partial(function, *tensors, **sizes, BLOCK=block)
    else:
        tensors = [torch.randn(sizes["batch"], sizes["channels"], device="cuda") for _ in "xy"]
        call = partial(function, *tensors, **sizes, logit_scale=1.0, BLOCK=block)
    return 1000 * float(do_bench_cudagraph(call, return_mode="median"))


def main(folder: Path) -> None:
    for name, text in (each for op in SIZES for each in starters.files(op, "triton").items()):
        (folder / name).write_text(text)
    cases = [(op, sizes) for op, listed in SIZES.items() for sizes in listed]
    (workload := folder / "cases.yaml").write_text(yaml.safe_dump({"cases": [{"op": op} | x for op, x in cases]}))
    files, cache = [folder / f"my_{op}.yaml" for op in SIZES], folder / "tuned.jsonl"
    rows = nnbench.run(workload, backend="torch:gpu", kernel_file=files, tune=True, tune_cache=cache, rounds=2)
    print("| case | nnbench, µs | do_bench_cudagraph, µs | ratio |\n|---|---|---|---|")
    for (op, sizes), row in zip(cases, rows[rows["implementation"] != "builtin"].to_dict("records"), strict=True):
        if row["status"] != "ok":
            raise SystemExit(f"{op} {sizes}: {row['status']}: {row['message']}")
        block = int(row["settings"].partition("=")[2])
        ours, bare = row["median_us"], bare_us(op, folder / f"my_{op}.py", sizes, block)
        print(f"| {op} {'x'.join(map(str, sizes.values()))} | {ours:.2f} | {bare:.2f} | {ours / bare:.3f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

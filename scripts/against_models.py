"""Sets what nnbench says of ONNX models beside what ONNX Runtime does with them, on one thread.

Usage: python scripts/against_models.py FOLDER [NAME...]

scripts/make_models.py fills such a folder. Sequences have 128 tokens.
"""

import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import onnx
import onnxruntime as ort

import nnbench
from nnbench import importers
from nnbench.importers.dims import Dims
from nnbench.importers.mapping.findings import Findings
from nnbench.ops.coverage import covered
from nnbench.ops.tensor import Arrays

SECONDS = 3
COLUMNS = ("left out", "coverage", "bare ms", "model row", "warm sum", "rotated sum")


def sizes_of(path: Path) -> dict[str, int]:
    inputs = onnx.load(path, load_external_data=False).graph.input
    names = {each.dim_param for tensor in inputs for each in tensor.type.tensor_type.shape.dim if each.dim_param}
    return {name: 1 if "batch" in name else 128 for name in names}


def one_thread() -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return options


def left_out_share(findings: Findings, sizes: dict[str, int], inputs: Arrays) -> float:
    """Of the profiled time. It counts the views too.

    Constants are folded, but no nodes are fused, so that each keeps its kind.
    """
    options, times = one_thread(), Counter[tuple[str, str]]()
    options.graph_optimization_level, options.enable_profiling = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC, True
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    with tempfile.TemporaryDirectory() as folder:
        options.profile_file_prefix = f"{folder}/profile"
        session = ort.InferenceSession(findings.path, options)
        for _ in range(10):
            session.run(None, inputs)
        for event in json.loads(Path(session.end_profiling()).read_text()):
            if event["name"].endswith("_kernel_time"):
                times[event["args"]["op_name"], event["name"].removesuffix("_kernel_time").strip("/")] += event["dur"]
    names = {name for (verdict, *_), each in findings.notes.items() if verdict == "left out" for name in each}
    return sum(each for (kind, name), each in times.items() if kind in findings.views or name in names) / times.total()


def bare_loop(path: Path, inputs: Arrays) -> list[float]:
    session, times = ort.InferenceSession(path, one_thread()), list[float]()
    while sum(times) < SECONDS * 1e6:
        start = time.perf_counter()
        session.run(None, inputs)
        times.append((time.perf_counter() - start) * 1e6)
    return times[1:]


def measure(path: Path) -> list[str]:
    """The bare loop runs before, between and after nnbench's runs, and each time is a multiple of its median."""
    sizes = sizes_of(path)
    dims = [f"{name}={size}" for name, size in sizes.items()]
    findings = importers.read(path, Dims(dims))
    assert findings.model
    inputs, times = findings.model.make_inputs(0), []
    bare = bare_loop(path, inputs)
    for cache in ("warm", "rotate"):
        rows = nnbench.run(path, backend="onnxruntime", threads=1, dim=dims, cache=cache, whole_model=cache == "warm")
        assert (rows["status"] == "ok").all(), rows[rows["status"] != "ok"]["message"].tolist()
        whole, spent = rows["op"] == "model", rows["median_us"] * rows["count"]
        times += [*spent[whole], spent[~whole].sum()]
        bare += bare_loop(path, inputs)
    real, coverage = statistics.median(bare), covered(findings.omissions() or ())
    shares = [f"{left_out_share(findings, sizes, inputs):.1%}", f"{coverage:.3f}", f"{real / 1e3:.1f}"]
    return shares + [f"{each / real:.2f}" for each in times]


def main(folder: Path, names: list[str]) -> None:
    print(f"| model | {' | '.join(COLUMNS)} |\n{'|---' * (len(COLUMNS) + 1)}|")
    for path in [folder / f"{name}.onnx" for name in names] or sorted(folder.glob("*.onnx")):
        print(f"| {path.stem} | {' | '.join(measure(path))} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:]) if sys.argv[1:] else sys.exit(__doc__)

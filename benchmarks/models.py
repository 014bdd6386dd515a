"""Sets what nnbench says of ONNX models beside what ONNX Runtime does with them, on one thread.

Usage: python -m benchmarks models FOLDER [NAME...]

The command `make_models` fills such a folder. Sequences have 128 tokens.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import onnx
import onnxruntime as ort

from nnbench.problems.case import Case
from nnbench.problems.coverage import covered
from nnbench.runner.job import prepare
from nnbench.runner.models import CASE_NAME
from nnbench.runner.observer import Observer
from nnbench.runner.targets import Target
from nnbench.session import execute
from nnbench.tensors.tensor import Arrays
from nnbench.workload import importers
from nnbench.workload.importers.dims import Dims
from nnbench.workload.importers.mapping.findings import Findings

SECONDS = 0.25
COLUMNS = ("left out", "coverage", "bare ms", "model row", "warm sum", "rotated sum")
MODEL_ROUNDS, SUM_STEPS = 21, 120
"""The fewer rows a figure has, the more rounds it needs to outlast a shared machine's slow spells."""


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


class BareLoop(Observer):
    """Runs the model between nnbench's trials, so that a machine's drift cancels from each ratio."""

    def __init__(self, path: Path, inputs: Arrays) -> None:
        self._session, self._inputs = ort.InferenceSession(path, one_thread()), inputs
        self.times_us: list[float] = []
        self.fewest = 2
        """Runs in a loop."""
        self._before: dict[tuple[str, int], int] = {}
        """For each case and round, its place in `times_us`."""

    def working(self, case: Case, target: Target, round_: int) -> None:
        self._before[case.name, round_] = len(self.times_us)
        self.run()

    def run(self) -> None:
        """The first half is not counted, since the trial before has taken the model out of the caches."""
        times: list[float] = []
        while len(times) < self.fewest or sum(times) < SECONDS * 1e6:
            start = time.perf_counter()
            self._session.run(None, self._inputs)
            times.append((time.perf_counter() - start) * 1e6)
        self.times_us.append(statistics.median(times[len(times) // 2 :]))

    def multiple(self, case: str, round_medians_us: str) -> float:
        """Each round is set against the loops just before and after it."""
        ratios = []
        for round_, median in enumerate(map(float, round_medians_us.split())):
            at = self._before[case, round_]
            ratios.append(median / statistics.fmean(self.times_us[at : at + 2]))
        return statistics.median(ratios)


def measure(path: Path) -> list[str]:
    sizes = sizes_of(path)
    dims = [f"{name}={size}" for name, size in sizes.items()]
    findings = importers.read(path, Dims(dims))
    assert findings.model
    inputs, multiples = findings.model.own_inputs(0), []
    bare = BareLoop(path, inputs)
    rounds = max(3, SUM_STEPS // len(prepare([str(path)], [], {"backend": "onnxruntime", "dim": dims}, {}).cases))
    whole: dict[str, object] = {"whole_model": True, "only": CASE_NAME, "rounds": MODEL_ROUNDS}
    for run in (whole, {"rounds": rounds}, {"cache": "rotate"}):
        flags = {"backend": "onnxruntime", "threads": 1, "dim": dims} | run
        bare.fewest = 8 if run is whole else 2
        rows = execute(prepare([str(path)], [], flags, os.environ), bare, save=False).frame
        bare.run()
        assert (rows["status"] == "ok").all(), set(rows[rows["status"] != "ok"]["message"])
        multiples.append(rows["count"] @ list(map(bare.multiple, rows["case"], rows["round_medians_us"])))
    real, coverage = statistics.median(bare.times_us), covered(findings.omissions() or ())
    shares = [f"{left_out_share(findings, sizes, inputs):.1%}", f"{coverage:.3f}", f"{real / 1e3:.1f}"]
    return shares + [f"{each:.2f}" for each in multiples]


def main(folder: Path, names: list[str]) -> None:
    print(f"| model | {' | '.join(COLUMNS)} |\n{'|---' * (len(COLUMNS) + 1)}|")
    for path in [folder / f"{name}.onnx" for name in names] or sorted(folder.glob("*.onnx")):
        print(f"| {path.stem} | {' | '.join(measure(path))} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:]) if sys.argv[1:] else sys.exit(__doc__)

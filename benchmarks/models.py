"""Sets what nnbench says of whole models beside a bare loop in a process of its own, which takes turns with it.

Usage: python -m benchmarks models FOLDER [NAME...]

The command `make_models` fills such a folder. GNU time measures the bare process's memory. The figures are nnbench's
divided by the bare loop's.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from nnbench.problems.case import Case
from nnbench.problems.models.model import Model
from nnbench.runner.job import prepare
from nnbench.runner.observer import Observer
from nnbench.runner.targets import Target
from nnbench.session import execute

ROUNDS = 9
COLUMNS = ("model", "runtime", "status", "bare loop, ms", "latency", "memory", "sum of layers", "coverage")
BARE = """
import sys, time, statistics, os, numpy as np
runtime, path, inputs, loads = sys.argv[1:]
if runtime == "onnxruntime":
    import onnxruntime as ort
    def load(x):
        session = ort.InferenceSession(path)
        return lambda: session.run(None, x)
elif runtime == "openvino":
    sys.modules["openvino_telemetry"] = None
    import openvino as ov
    core = ov.Core()
    core.get_property("CPU", "FULL_DEVICE_NAME")
    def load(x):
        model = core.read_model(path)
        model.reshape({name: list(each.shape) for name, each in x.items()})
        request = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
        return lambda: request.infer(x, share_inputs=True, share_outputs=True)
else:
    import torch, transformers
    transformers.LlamaForCausalLM
    torch.set_grad_enabled(False)
    def load(x):
        model = transformers.AutoModelForCausalLM.from_pretrained(os.path.dirname(path))
        cache, token = transformers.DynamicCache(config=model.config), torch.from_numpy(x.pop("input_ids"))
        past = [torch.from_numpy(each).to(model.dtype) for each in x.values()]
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        return lambda: (model(token, None, None, cache).logits.argmax(-1), cache.crop(-1))
if loads == "yes":
    run, times = load(dict(np.load(inputs))), []
    while len(times) < 10 or sum(times) < 1:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    print(statistics.median(times[len(times) // 3 :]))
"""


class BareLoop(Observer):
    """Runs before each of the model's rounds, so that a machine's drift cancels from each ratio."""

    def __init__(self, model: Model, inputs: Path) -> None:
        self._model, self._inputs = model, inputs
        self.times_us, self.bytes = defaultdict[str, list[float]](list), defaultdict[str, list[int]](list)

    def working(self, case: Case, target: Target, round_: int) -> None:
        if case.problem.model_format:
            seconds, peak = self.run(backend := target.device.backend, "yes")
            self.times_us[backend].append(float(seconds) * 1e6)
            self.bytes[backend].append(peak)

    def run(self, backend: str, loads: str) -> tuple[str, int]:
        """Returns what the process printed, and its largest resident size."""
        command = [sys.executable, "-c", BARE, backend, self._model.file, str(self._inputs), loads]
        variables = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}
        done = subprocess.run(["time", "-f", "\n%M", *command], capture_output=True, check=True, env=variables)
        return done.stdout.decode(), int(done.stderr.split()[-1]) * 1024


def measure(path: Path, scratch: Path) -> list[list[str]]:
    flags: dict[str, object] = {"backend": ["onnxruntime", "openvino"]}
    if path.is_dir():
        flags = {"backend": "torch", "variant": "builtin", "dim": ["sequence=1", "past=128"]}
    elif path.with_suffix(".npz").exists():
        flags["model_inputs"] = str(path.with_suffix(".npz"))
    job = prepare([str(path)], [], flags | {"only": "whole model", "rounds": ROUNDS}, os.environ)
    model = job.cases[0].problem
    assert isinstance(model, Model)
    arrays = {name: x.astype("float32") if x.dtype.kind == "V" else x for name, x in model.own_inputs(0).items()}
    np.savez(inputs := scratch / "inputs.npz", **arrays)  # type: ignore[arg-type]
    rows = execute(job, bare := BareLoop(model, inputs), save=False).frame
    layers = execute(prepare([str(path)], [], flags | {"whole_model": False}, os.environ), Observer(), save=False).frame
    lines = []
    for row in rows.to_dict("records"):
        own, times = layers[layers["backend"] == row["backend"]], bare.times_us[row["backend"]]
        if row["status"] != "ok":
            lines.append([path.stem, row["backend"], f"{row['status']}: {row['message']}"])
            continue
        latency = statistics.median(np.array(row["round_medians_us"].split(), float) / times)
        memory = max(bare.bytes[row["backend"]]) - bare.run(row["backend"], "no")[1]
        total, covered = (own["median_us"] * own["count"]).sum(), own["work_share"][own["median_us"].notna()].sum()
        ratios = latency, row["peak_memory_bytes"] / memory, total / row["median_us"], covered
        statuses = ", ".join(f"{n} {status}" for status, n in own["status"].value_counts().items() if status != "ok")
        status = "ok" + (statuses and f" (layers: {statuses})")
        bare_ms = f"{statistics.median(times) / 1e3:.1f}"
        lines.append([path.stem, row["backend"], status, bare_ms, *(f"{each:.2f}" for each in ratios)])
    return lines


def main(folder: Path, names: list[str]) -> None:
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for path in sorted([*folder.glob("*.onnx"), *(each.parent for each in folder.glob("*/config.json"))]):
        if not names or path.stem in names:
            with tempfile.TemporaryDirectory() as scratch:
                print(*(f"| {' | '.join(line)} |" for line in measure(path, Path(scratch))), sep="\n", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:]) if sys.argv[1:] else sys.exit(__doc__)

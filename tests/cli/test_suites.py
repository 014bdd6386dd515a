"""Problems in FlashInfer-Bench's, SOL-ExecBench's and GPU MODE's forms, and `debug` on problems."""

import json
import os
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from made import invoke
from problem_files import CANDIDATE, PROBLEM, run, statuses, write
from safetensors.numpy import save_file

import nnbench

DEFINITION = {
    "name": "halves",
    "axes": {
        "half": {"type": "expr", "expression": "width // 2 ** 1"},
        "rows": {"type": "Var"},
        "width": {"type": "const", "value": 64},
    },
    "constraints": ["width % 2 == 0", "order.max() < rows"],
    "inputs": {
        "x": {"shape": ["rows", "width"], "dtype": "float32"},
        "gain": {"shape": None, "dtype": "float32"},
    },
    "outputs": {
        "gated": {"shape": ["rows", "half"], "dtype": "float32"},
        "peak": {"shape": ["rows"], "dtype": "float32"},
    },
    "reference": "def run(x, gain):\n    a, b = x.chunk(2, 1)\n    return a * b * gain, x.amax(1)\n",
}
FILLS = """
def run(x, gain, gated, peak):
    gated[:] = x[:, :32] * gain * x[:, 32:]
    peak[:] = x.max(1).values
"""
RETURNS = "def run(x, gain):\n    return {'peak': x.amax(1), 'gated': x[:, :32] * x[:, 32:] * gain}\n"


def workload(rows, gain=0.5, **inputs):
    return {"uuid": "u", "axes": {"rows": rows}, "inputs": {"gain": {"type": "scalar", "value": gain}} | inputs}


def lines(*records):
    return "\r\n\r\n".join(map(json.dumps, records))


def solution(sources, entry="main.py::run", definition="halves", **spec):
    sources = {"main.py": sources} if isinstance(sources, str) else sources
    listed = [{"path": path} | ({"content": text} if text else {}) for path, text in sources.items()]
    return json.dumps({"name": "n", "definition": definition, "spec": {"entry_point": entry} | spec, "sources": listed})


def write_definition(*workloads, **changed):
    write({"p/definition.json": "\ufeff" + json.dumps(DEFINITION | changed), "p/workload.jsonl": lines(*workloads)})


def test_solutions_fill_or_return_their_outputs_and_import_their_other_sources():
    write_definition(workload(3))
    parts = {"src/main.py": "from .inner import run", "src/inner.py": "from helper import run", "helper.py": FILLS}
    write({"p/reference.py": "", "p/beside.py": RETURNS, "plain.py": FILLS})
    write(
        {
            "p/parts.json": solution(parts, "src/main.py::run"),
            "p/returns.json": solution({"beside.py": ""}, "beside.py::run", destination_passing_style=False),
            "p/lazy.json": solution(FILLS.replace("peak[:] =", "peak =")),
            "p/raises.json": solution(FILLS + "    x.nonsense()"),
            "p/other.json": solution(FILLS, definition="another"),
        }
    )
    done = run("--problem", "p", "--candidate", "p", "--candidate", "plain.py", "--check-only")
    expected = dict.fromkeys(("reference", "parts", "returns", "plain"), "ok") | {
        "lazy": "wrong",
        "raises": "run_error",
    }
    assert statuses() == {f"halves: {name}": each for name, each in expected.items()}, done.output
    assert "main.py:5: AttributeError" in done.output
    assert "y_peak" in done.output
    assert "no problem are left out: 1, such as p/other.json" in done.stderr
    assert "reference.py" not in done.stderr


@pytest.mark.slow
def test_a_data_set_with_stored_and_custom_inputs_scores_a_solution_on_all_its_workloads():
    reference = """
import torch
def made(sizes, device):
    return {"order": torch.arange(sizes["rows"], device=device).flip(0)}
def run(x, spread, order):
    return x[order] / spread.sqrt()
"""
    tensor = {"shape": ["rows", "width"], "dtype": "bfloat16"}
    inputs = {"x": tensor, "spread": tensor, "order": {"shape": ["rows"], "dtype": "int64"}}
    changed = {"inputs": inputs, "outputs": {"y": tensor}, "reference": reference, "custom_inputs_entrypoint": "made"}
    stored = {"type": "safetensors", "path": "./blob/order.safetensors", "tensor_key": "o"}
    workloads = [{"axes": {"rows": n}, "inputs": {"order": x}} for n, x in ((3, stored), (5, {"type": "custom"}))]
    flipping = "def run(x, spread, order, y):\n    y[:] = x.flip(0) * spread.float().rsqrt()\n"
    write(
        {
            "set/definitions/gather/g.json": json.dumps(DEFINITION | changed),
            "set/workloads/gather/g.jsonl": lines(*({"definition": "halves", "workload": x} for x in workloads)),
            "set/solutions/sound.json": solution(flipping.replace(".flip(0)", "[order]")),
            "set/solutions/small.json": solution(flipping.replace(".flip(0)", "[order.clamp(max=2)]")),
            "set/blob/none": "",
        }
    )
    save_file({"o": np.array([2, 0, 1])}, "set/blob/order.safetensors")
    done = run("--problem", "set", "--candidate", "set/solutions", "--check-only")
    rows = nnbench.read_results("r.csv")
    assert set(rows["dtype"]) == {"bfloat16"}
    failed = rows[rows["status"] != "ok"]
    assert (len(rows), [*failed["case"], *failed["implementation"]]) == (6, ["halves rows=5", "small"]), done.output
    small = "--problem", "set", "--candidate", "set/solutions/small.json", "--check-only"
    assert json.loads(run(*small, "--format", "json").stdout)["scores"]["correct"] == 0
    save_file({"o": np.array([1, 2, 0])}, "set/blob/order.safetensors")
    assert invoke("run", *small, "-o", "r.csv", "--resume").exit_code == 2
    assert "order is [3] in" in run("--problem", "set", "-s", "rows=4", "--check-only").output


def test_workloads_are_named_by_what_differs_and_merge_once_they_are_equal():
    write_definition(workload(3), workload(3, 2.0), workload(7), workload(7))

    def names(*more):
        listed = invoke("run", "--problem", "p/definition.json", "--dry-run", *more).stdout.splitlines()
        return [each.split("  ")[0] for each in listed if "digest=" in each]

    assert names() == ["halves rows=3", "halves rows=3 (2)", "halves rows=7"]
    assert names("-s", "rows=2") == ["halves", "halves (2)"]


TORCH_CPP = """
#include <torch/extension.h>
void run(torch::Tensor x, double gain, torch::Tensor gated, torch::Tensor peak) {
  gated.copy_(x.slice(1, 0, HALF) * x.slice(1, HALF) * gain);
  peak.copy_(x.amax(1));
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }
"""
TVM_CPP = """
#include <algorithm>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>
#include "half.h"
using tvm::ffi::TensorView;
void halves(TensorView x, double gain, TensorView gated, TensorView peak) {
  for (int64_t row = 0; row < x.size(0); ++row) {
    const float* in = static_cast<float*>(x.data_ptr()) + row * 2 * HALF;
    for (int at = 0; at < HALF; ++at)
      static_cast<float*>(gated.data_ptr())[row * HALF + at] = in[at] * in[HALF + at] * gain;
    static_cast<float*>(peak.data_ptr())[row] = *std::max_element(in, in + 2 * HALF);
  }
}
TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, halves);
"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("sources", "spec"),
    [
        ({"k.cpp": TORCH_CPP}, {"languages": ["cuda_cpp"], "compile_options": {"cflags": ["-DHALF=32"]}}),
        ({"k.cpp": TVM_CPP, "half.h": "#define HALF 32\n"}, {"language": "cpp"}),
    ],
    ids=["torch", "tvm-ffi"],
)
def test_a_solution_in_cpp(sources, spec, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")  # for ninja
    for name in "TORCH_EXTENSIONS_DIR", "TVM_FFI_CACHE_DIR":
        monkeypatch.setenv(name, str(Path("built").absolute()))
    write_definition(workload(3))
    write({"s.json": solution(sources, "k.cpp::run", **spec), "bad.json": solution({"k.cpp": "x;"}, "k.cpp", **spec)})
    done = run("--problem", "p", "--candidate", "s.json", "--candidate", "bad.json", "--check-only", "--timeout", "600")
    assert statuses() == {"halves: reference": "ok", "halves: s": "ok", "halves: bad": "compile_error"}, done.output
    assert "does not name a type" in done.output


TASK = """
files:
  - {"name": "submission.py", "source": "@SUBMISSION@"}
  - {"name": "utils.py", "source": "../%s.py"}
  - {"name": "reference.py", "source": "reference.py"}
  - {"name": "eval.py", "source": "../absent.py"}
tests:
  - {"Size": 5000, "kind": "normal", "shifted": True, "seed": 1}
benchmarks:
  - {"Size": 5000, "kind": "normal", "shifted": True, "seed": 2}
"""
TASK_REFERENCE = """
import torch
from utils import step

def generate_input(Size, kind, shifted, seed):
    assert (kind, shifted) == ("normal", True)
    generator = torch.Generator(device="cuda").manual_seed(seed)
    x = torch.randn(Size, device="cuda", generator=generator).cuda()
    return x.to("cuda:0"), torch.empty(Size, device="cuda").contiguous()

def ref_kernel(data):
    return step(*data)
"""
STEPS = {
    "sums": "def step(x, out):\n    return x.double().cumsum(0)\n",
    "squares": "def step(x, out):\n    out[...] = x * x\n    return out\n",
}


def write_tasks():
    for name, step in STEPS.items():
        write({f"t/{name}/task.yml": TASK % name, f"t/{name}/reference.py": TASK_REFERENCE, f"t/{name}.py": step})


def kernel(body):
    return f"import torch, utils\ndef custom_kernel(data):\n    x, out = data\n    {body}\n"


@pytest.mark.slow
def test_tasks_have_their_own_modules_and_only_what_a_kernel_returns_counts():
    write_tasks()
    write(
        {
            "t/sums/submission.py": kernel("out[:] = torch.from_numpy(x.numpy().cumsum()); return out"),
            "t/sums/halved.py": kernel("return x.half().float().cumsum(0)"),
            "t/squares/submission.py": kernel("return x.square()"),
            "t/squares/adding.py": kernel("return out.addcmul_(x, x)"),
        }
    )
    done = run("--problem", "t", "--candidate", "t/sums", "--candidate", "t/squares", "--check-only")
    sound = {f"{name}: {side}": "ok" for name in STEPS for side in ("reference", "submission")}
    assert statuses() == sound | {"sums: halved": "wrong", "squares: adding": "wrong"}, done.output
    assert len(nnbench.read_results("r.csv")) == 6
    assert not [each for each in sys.path if "sources_" in each]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("p", "a workload is never run as code; give this definition as --problem p"),
        ("p/definition.json", "give this definition as --problem p/definition.json"),
        ("p/workload.jsonl", "these are the sizes of a definition, so give that as --problem"),
        ("s.json", "give this solution as --candidate s.json"),
        ("t/sums/task.yml", "give this task as --problem t/sums/task.yml"),
        ("--problem s.json", "it holds a solution; give it as --candidate"),
        ("--problem p -s half=3", "no problem has such a size"),
        ("--problem p -s dtype=float16", "no problem has such a size"),
        ("--problem p -s width=7", "p/workload.jsonl:1: the sizes break the constraint width % 2 == 0"),
        ("--problem p -s rows=2x2", "p/workload.jsonl:1: rows: expected a whole number"),
        ("--problem alone.json", "alone.json: no workload gives the axis rows a size; add -s rows=N"),
        ("--problem cut.json", "cut.json: not valid JSON: EOF while parsing a string at line 1"),
        ("--problem typo.json", "typo.jsonl:3: typo.json has no axis 'row'"),
        ("--problem p --candidate out.json", "sources.path: '../x.py' is no file inside the sources' folder"),
        ("--problem p --candidate entry.json", "spec.entry_point: 'k.py' is none of the sources"),
        ("--problem t/sums --candidate s.json", "it solves the definition 'halves'"),
        ("--problem empty.yml", "empty.yml:1: a task needs reference.py among its files"),
    ],
)
def test_bad_input_is_refused_before_any_code_runs(arguments, expected):
    ran = f"open({str(Path('ran').absolute())!r}, 'w')\n"
    write_definition(workload(3), reference=ran)
    write_tasks()
    write({"s.json": solution(ran), "out.json": solution({"../x.py": ran}), "entry.json": solution(ran, "k.py::run")})
    write(dict.fromkeys(("alone.json", "typo.json"), text := json.dumps(DEFINITION)) | {"cut.json": text[:12]})
    write({"typo.jsonl": lines(workload(3), {"axes": {"row": 1}}), "empty.yml": "tests: []", "t/sums.py": ran})
    done = run(*arguments.split())
    assert (done.exit_code, Path("ran").exists()) == (2, False), done.output
    assert expected in done.output


def debugged(*arguments):
    """Returns what `debug` said, once the command that it gave has been seen to fail."""
    done = invoke("debug", *arguments, "--check-only", "-o", "bug")
    assert done.exit_code == 1, done.output
    command = next(each.strip() for each in done.stdout.splitlines() if each.startswith("  nnbench run"))
    assert command in Path("bug/README.md").read_text("utf-8")
    assert run(*shlex.split(command)[2:]).exit_code == 1
    assert sorted(statuses().values()) == ["ok", "wrong"]
    return done.stdout


@pytest.mark.slow
def test_debug_shrinks_only_a_definitions_variable_axes():
    write_definition(workload(4), workload(50))
    write({"s.json": solution(FILLS.replace("peak[:] = x.", "peak[:6] = x[:6]."))})
    assert ": halves rows=7\n" in debugged("--problem", "p", "--candidate", "s.json")
    assert np.load("bug/tensors.npz")["x"].shape == (7, 64)


@pytest.mark.full
def test_debug_shrinks_a_files_own_sizes_in_the_candidate_too():
    faulty = CANDIDATE.replace("self.offset, x,", "self.offset, x * (torch.arange(features) < 2),") + "features = 16\n"
    write({"block.py": PROBLEM, "new.py": faulty})
    assert ": block batch_size=1 features=3\n" in debugged("--problem", "block.py", "--candidate", "new.py")

"""A kernel's hash covers all that it is made of, and a function is checked as its caller has it."""

import importlib
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from support import INSTANT, cli, own_rows

import nnbench
from nnbench.kernels.user.dependencies import dependencies
from nnbench.kernels.user.includes import with_headers

RELU = {"fn": "relu", "channels": 64, "height": 1, "width": 1}
SIZES = [f"--set={key}={value}" for key, value in RELU.items()]
SOURCES = {
    "opencl": "__kernel void run(__global float* x, __global float* y) { int i = get_global_id(0); y[i] = F(x[i]); }",
    "vulkan": "layout(local_size_x = 8) in; layout(binding = 0) buffer X { float x[]; };\n"
    "layout(binding = 1) buffer Y { float y[]; }; void main() { uint i = gl_GlobalInvocationID.x; y[i] = F(x[i]); }",
}


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def kernel_with_floor(backend):
    """Writes a ReLU whose floor lies two files away from its source, and returns that file."""
    keys = {"backend": backend, "op": "elementwise", "entry": "run", "when": "fn == 'relu'", "tune": {"UNUSED": [1, 2]}}
    if backend == "numpy":
        write({"k/run.py": "def run(x):\n    from lib.relu import relu\n    return relu(x)\n", "k/lib/__init__.py": ""})
        write({"k/lib/relu.py": "from . import floor\ndef relu(x):\n    return x.clip(floor.FLOOR)\n"})
        write(
            {"k/lib/floor.py": "FLOOR = 0.0\n", "k/unused.py": "", "k/k.yaml": yaml.dump(keys | {"source": "run.py"})}
        )
        return Path("k/lib/floor.py")
    keys |= {"source": "run.txt", "global": ["y_size"], "local": [8]}
    version = "#version 450\n" * (backend == "vulkan")
    write({"k/run.txt": f'{version}#include "lib/relu.h"\n{SOURCES[backend]}', "k/k.yaml": yaml.dump(keys)})
    write({"k/lib/relu.h": '#pragma once\n#include "floor.h"\n#define F(v) max(v, FLOOR)\n'})
    write({"k/lib/floor.h": "#define FLOOR 0.0f\n"})
    return Path("k/lib/floor.h")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["opencl", "vulkan", "numpy"])
def test_an_edit_two_files_away_leaves_nothing_stale(name, require, workload):
    floor = kernel_with_floor(require(name))
    options = {"backend": name, "set": RELU, "kernel_file": "k/k.yaml", "config": workload(INSTANT, "c.yaml")}
    options |= {"rounds": 1, "tune": True, "tune_time": 0, "tune_cache": "t.jsonl"}
    (before,) = own_rows(nnbench.run("elementwise", output="r.csv", **options)).itertuples()
    floor.write_text(floor.read_text().replace("0.0", "-0.5"))
    with pytest.raises(nnbench.InputError, match="other backends, drivers, kernels"):
        nnbench.run("elementwise", output="r.csv", resume=True, **options)
    (after,) = own_rows(nnbench.run("elementwise", **options)).itertuples()
    assert (before.status, before.tuned, after.status, after.tuned) == ("ok", True, "wrong", False)
    assert before.kernel_hash != after.kernel_hash


@pytest.mark.slow
@pytest.mark.parametrize("name", ["opencl", "numpy"])
def test_the_folder_of_debug_needs_none_of_the_kernels_files(name, require):
    floor = kernel_with_floor(require(name))
    floor.write_text(floor.read_text().replace("0.0", "-0.5"))
    cli("debug", "elementwise", *SIZES, "-b", name, "--kernel-file", "k/k.yaml", "--check-only", "-o", "bug")
    shutil.rmtree("k")
    program = f"{sys.executable} repro.py" if name == "numpy" else "cc repro.c -o repro -lOpenCL -lm && ./repro"
    done = subprocess.run(program, shell=True, cwd="bug", capture_output=True, text=True)
    assert (done.returncode, "-0.5, expected 0" in done.stdout) == (1, True), done
    assert not list(Path("bug").rglob("unused.py"))


def test_pasted_headers_mean_what_they_do_to_a_compiler():
    chance = random.Random(0)
    for _ in range(40):
        for number in range(6):
            lines = [f"h{number} __LINE__"]
            for other in chance.choices(range(number + 1, 6), k=3) if number < 5 else ():
                form = "{}\n" if chance.random() < 0.4 else chance.choice(FORMS)
                lines += [form.format(f'#include "{other}.h"'), f"after{other} __LINE__"]
            body, guard = "\n".join(lines), f"#ifndef G{number}\n#define G{number}\n"
            forms = [body, f"#pragma once\n{body}", f"// é\n{guard}{body}\n#endif\n", f"{guard}#endif\n{body}"]
            Path(f"{number}.h").write_text(chance.choice(forms) if number else body)
        pasted = with_headers(Path("0.h").read_text(), Path("0.h"), [], shader=False)
        outputs = (
            subprocess.run(["cpp", "-P", *flags], input=text, capture_output=True, text=True, check=True, cwd=folder)
            for flags, text, folder in ((["0.h"], None, "."), ([], pasted, "/"))
        )
        assert next(outputs).stdout.split() == next(outputs).stdout.split()


FORMS = [
    "#if 0\n{}\n#endif",
    "#ifdef NONE\nno\n#else\n{}\n#endif",
    "/*\n{}\n*/",
    "// {}",
    "  {} // why",
    "#if 1\n{}\n#endif",
]


def test_a_header_that_is_a_pipe_is_refused():
    os.mkfifo("pipe.h")
    with pytest.raises(nnbench.InputError, match=r"pipe\.h"):
        with_headers('#include "pipe.h"\n', Path("k.cl"), [], shader=False)


def test_a_source_depends_on_the_code_files_that_it_names_and_on_installed_packages():
    write({"ext.cu": '#include "ext.cuh"\n', "ext.cuh": "", "late.py": "", "out.csv": ""})
    source = b"import importlib, numpy.linalg, os\nload('ext.cu', 'out.csv')\nimportlib.import_module('late')\n"
    assert [each.name for each in dependencies("k.py", source)] == ["ext.cu", "ext.cuh", "late.py", "numpy"]


MODULE = """
import functools, threading
import numpy as np
import other

FLOOR, LIMITS, LOCK = 0.0, {"low": 0.0}, threading.Lock()

def helper(x):
    return np.maximum(x, 0)

@functools.cache
def cached():
    return 0.0

class Layer:
    floor = 0.0
    def __call__(self, x):
        return np.maximum(x, self.floor)

def relu(x, least=0.0):
    import lazy
    with LOCK:
        return np.maximum(Layer()(helper(x)), max(least, FLOOR, LIMITS["low"], other.FLOOR, lazy.FLOOR, cached()))
"""
CHANGES = {
    "a global": lambda mine, patch: patch.setattr(mine, "FLOOR", 1.0),
    "a dictionary": lambda mine, patch: patch.setitem(mine.LIMITS, "low", 1.0),
    "a helper": lambda mine, patch: patch.setattr(mine, "helper", lambda x: x + 1),
    "a default": lambda mine, patch: patch.setattr(mine.relu, "__defaults__", (1.0,)),
    "a class": lambda mine, patch: patch.setattr(mine.Layer, "floor", 1.0),
    "a method": lambda mine, patch: patch.setattr(mine.Layer, "__call__", lambda self, x: x + 1),
    "another module": lambda mine, patch: patch.setattr(mine.other, "FLOOR", 1.0),
    "a late import": lambda mine, patch: patch.setattr(importlib.import_module("lazy"), "FLOOR", 1.0),
    "a library": lambda mine, patch: patch.setattr(np, "maximum", lambda x, y: np.fmax(x, y) + 1),
}


@pytest.fixture
def mine(monkeypatch):
    write({"mine.py": MODULE, "other.py": "FLOOR = 0.0\n", "lazy.py": "FLOOR = 0.0\n"})
    monkeypatch.syspath_prepend(os.getcwd())
    yield importlib.import_module("mine")
    for name in ("mine", "other", "lazy"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("change", CHANGES)
def test_check_sees_what_the_caller_changed(change, mine, monkeypatch):
    from nnbench.kernels.user import pickling

    with monkeypatch.context() as patch:
        CHANGES[change](mine, patch)
        Path("sent").write_bytes(pickling.dumps((mine.relu,))[0])
    worker = "from nnbench.kernels.user.pickling import loads; print(loads(open('sent', 'rb').read())[0](0.0) >= 1)"
    done = subprocess.run([sys.executable, "-c", worker], capture_output=True, text=True)
    assert done.stdout.strip() == "True", done.stderr


def test_check_fails_a_function_whose_module_was_changed(mine):
    nnbench.check(mine.relu, "elementwise", **RELU)
    mine.FLOOR = 1.0
    with pytest.raises(AssertionError, match="wrong"):
        nnbench.check(mine.relu, "elementwise", **RELU)


def test_check_tests_the_code_in_memory_and_not_a_later_edit_of_its_file(mine):
    Path("mine.py").write_text(MODULE.replace("np.maximum(x, 0)", "x * 0 + 7"))
    nnbench.check(mine.relu, "elementwise", **RELU)
    Path("mine.py").write_text(MODULE.replace("return 0.0", "return 1.0"))
    with pytest.raises(nnbench.InputError, match="edited since cached was imported; reload"):
        nnbench.check(mine.relu, "elementwise", **RELU)


def test_a_function_from_a_module_has_the_same_hash_in_every_process(mine):
    program = f"import mine, nnbench; print(nnbench.run('elementwise', set={RELU}, kernel=mine.relu, "
    program += "backend='numpy', check_only=True)['kernel_hash'][1])"
    shutil.rmtree("__pycache__", ignore_errors=True)  # the first compiles the module, and the second loads it
    first, second = (subprocess.run([sys.executable, "-c", program], capture_output=True, text=True) for _ in "12")
    assert first.stdout == second.stdout != "", first.stderr


@pytest.mark.parametrize("path", ["pipe", "/dev/zero"])
@pytest.mark.parametrize(
    ("keyword", "text"),
    [
        ("kernel_file", "{backend: opencl, op: matmul, source: PATH, entry: k, global: [1]}"),
        ("kernel_file", "{backend: numpy, op: matmul, source: PATH, entry: k}"),
        *(("config", f"{key}: PATH\ntune: true") for key in ("kernel_file", "op_file", "tune_cache")),
    ],
)
def test_a_pipe_or_a_device_that_a_file_names_is_refused_unread(keyword, text, path, workload):
    os.mkfifo("pipe")
    with pytest.raises(nnbench.InputError, match=f"{path}: is a (pipe|device)"):
        nnbench.run("matmul", **{keyword: workload(text.replace("PATH", path))})

"""Kernels that are Python functions named by a kernel file."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support import cli, failures, own_rows

import nnbench
from nnbench import InputError, PythonKernel

SOURCE = """
import functools, itertools, time
import numpy as np

def softmax(x, logit_scale):
    e = np.exp(logit_scale * (x - x.max(1, keepdims=True)))
    return e / e.sum(1, keepdims=True)

def fills(x, y):
    y[...] = softmax(x, 1)

def blocks(x, y, channels, BLOCK, WAY, SLOW):
    assert (type(BLOCK), type(WAY), type(SLOW)) == (int, str, bool)
    for _ in range(200 if SLOW else 1):
        whole = softmax(x, 1)
    y[:, : channels // BLOCK * BLOCK] = whole[:, : channels // BLOCK * BLOCK]

def in_place(x):
    x -= x.max(1, keepdims=True)
    return softmax(x, 1)

def adds(x, y):
    y += softmax(x, 1)

def past_the_end(x, y):
    fills(x, y)
    np.lib.stride_tricks.as_strided(y, (y.size + 1,), (4,))[-1] = 0

kept = {}
def by_address(x):
    if x.ctypes.data not in kept:
        kept[x.ctypes.data] = softmax(x, 1)
    return kept[x.ctypes.data].copy()

def by_content(x):
    if (key := x.tobytes()) not in kept:
        kept[key] = softmax(x, 1)
    return kept[key].copy()

calls = itertools.count()
def stalls_on_odd_calls(x):
    time.sleep(0.005 * (next(calls) % 2))
    return softmax(x, 1)

def stalls_on_even_calls(x):
    time.sleep(0.005 * (1 - next(calls) % 2))
    return softmax(x, 1)

def naive(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)

def doubles(x):
    return softmax(x.astype(float), 1)

def turned(x):
    return softmax(x, 1).T

def forgets(x):
    softmax(x, 1)

def generates(x):
    yield softmax(x, 1)

def raises(x):
    return np.reshape(x, (7, 7))

def declines(x):
    raise NotImplementedError("only on Sundays")

def misnames(x, chanels):
    pass
"""
SIZE = {"batch": 3, "channels": 20}


@pytest.fixture
def kernel_file(workload):
    def write(entry, more="", source=SOURCE, op="softmax", backend="numpy"):
        Path("mine.py").write_text(textwrap.dedent(source))
        return workload(f"backend: {backend}\nop: {op}\nsource: mine.py\nentry: {entry}\n{more}", f"{entry}.yaml")

    return write


def line_of(text):
    return 1 + SOURCE[: SOURCE.index(text)].count("\n")


VERDICTS = {
    "softmax": ("ok", ""),
    "fills": ("ok", ""),
    "naive": ("wrong", "is nan"),
    "in_place": ("wrong", "it changed its input x"),
    "adds": ("wrong", "it depends on what y held before the run"),
    "past_the_end": ("wrong", "wrote past the end of y"),
    "by_address": ("wrong", "elements"),
    "by_content": ("wrong", "it remembers results between launches"),
    "doubles": ("wrong", "it returned float64, and y is float32"),
    "turned": ("wrong", "it returned the shape [1, 1, 20, 3], and y is [3, 20, 1, 1]"),
    "forgets": ("wrong", "it returned None; return y, or name y in its signature and fill it"),
    "generates": ("wrong", "it returned a generator"),
    "raises": ("run_error", f"mine.py:{line_of('np.reshape(x')}: ValueError: cannot reshape"),
    "declines": ("unsupported", "only on Sundays"),
    "misnames": (
        "compile_error",
        "chanels is no tensor, parameter or tuning value of the case; did you mean channels?",
    ),
    "softmx": ("compile_error", "no function is named softmx; did you mean softmax?"),
}


@pytest.mark.slow
def test_each_function_gets_its_verdict(kernel_file, timed):
    frame = nnbench.run("softmax", backend="numpy", set=SIZE, kernel_file=list(map(kernel_file, VERDICTS)), **timed)
    rows = own_rows(frame).set_index("implementation")
    assert rows["status"].to_dict() == {name: status for name, (status, _) in VERDICTS.items()}
    for name, (_, words) in VERDICTS.items():
        assert words in rows["message"][name], name
    assert "fragile" in rows["warnings"]["naive"]
    assert rows["median_us"]["softmax"] > 0


@pytest.mark.slow
def test_a_function_with_a_rhythm_is_not_taken_to_remember(kernel_file, timed):
    files = [kernel_file(f"stalls_on_{parity}_calls") for parity in ("odd", "even")]
    frame = nnbench.run("softmax", backend="numpy", set=SIZE, kernel_file=files, **timed)
    assert len(own_rows(frame)) == 2
    assert failures(frame) == []


def test_a_function_is_tuned_and_a_wrong_candidate_is_shown(kernel_file, timed):
    tune = "tune: {SLOW: [true, false], BLOCK: [4, 8], WAY: [fast]}"
    flags = {"kernel_file": kernel_file("blocks", tune), "tune": True, "tune_cache": "t.jsonl", "variant": "untuned"}
    rows = own_rows(nnbench.run("softmax", backend="numpy", set=SIZE, **flags, **timed))
    assert list(rows["settings"]) == ["SLOW=False BLOCK=4 WAY=fast", "SLOW=True BLOCK=4 WAY=fast"]
    assert rows["kernel_hash"].nunique() == 2
    assert "BLOCK=8" in rows["message"].iloc[0]


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("global: [1]", "softmax.yaml:5: unknown key 'global' in a Python kernel's file"),
        ("prepare: 1st", "softmax.yaml:5: prepare: '1st' is not a name"),
        ("when: nonsense > 1", "softmax.yaml:5: "),
    ],
)
def test_a_fault_in_the_file_is_named_before_anything_runs(kernel_file, more, words):
    with pytest.raises(InputError) as error:
        nnbench.run("softmax", kernel_file=kernel_file("softmax", more))
    assert words in str(error.value)


def test_only_a_worker_runs_the_file(kernel_file):
    file = kernel_file("f", source="open('ran', 'w')\ndef f(x:\n")
    assert "x (float32 [1, 1000, 1, 1])" in cli("run", "softmax", "--kernel-file", file, "--dry-run").stdout
    rows = own_rows(nnbench.run("softmax", backend="numpy", kernel_file=file, check_only=True, emit_source="out"))
    assert list(rows["status"]) == ["compile_error"]
    assert rows["message"].iloc[0].startswith("mine.py:2: SyntaxError")
    assert next(Path("out").glob("*.py")).read_text() == Path("mine.py").read_text()


PACKED = """
from beside import transposed

def pack(w):
    return transposed(w)

def dense(x, prepared, bias):
    return x @ prepared + (0 if bias is None else bias)

def peeks(w, x):
    return x
"""


def test_prepare_sees_only_the_constants(kernel_file):
    Path("beside.py").write_text("def transposed(w):\n    return w.T.copy()\n")
    sizes = {"channels": 9, "out_channels": 5, "bias": [True, False]}
    for prepare, status in (("pack", "ok"), ("peeks", "compile_error")):
        file = kernel_file("dense", f"prepare: {prepare}", PACKED, "dense")
        frame = nnbench.run("dense", backend="numpy", set=sizes, kernel_file=file, check_only=True)
        assert list(own_rows(frame)["status"]) == [status] * 2


class Lazy:
    def __init__(self, x):
        self.x = x

    def __array__(self, dtype=None, copy=None):
        with open("worked", "a") as log:
            log.write(".")
        return self.x.T


def test_a_view_or_a_lazy_result_is_finished_inside_the_time(timed):
    kernels = [PythonKernel(lambda x: x.T, name="view", backend="numpy"), PythonKernel(Lazy, backend="numpy")]
    sizes = {"shape": "4x6", "order": "1x0"}
    rows = own_rows(nnbench.run("transpose", backend="numpy", set=sizes, kernel=kernels, **timed))
    assert failures(rows) == []
    assert rows["message"].str.contains("its time includes a copy of y").all()
    assert len(Path("worked").read_text()) > rows["samples"].iloc[1] * 2


@pytest.mark.slow
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_debug_shrinks_a_function_and_its_program_shows_the_fault(library, kernel_file, require):
    source = "def relu(x, y):\n    y[...] = x * (x > 0)\n    y[:, 4:] *= 2\n"
    file = kernel_file("relu", "when: fn == 'relu'", source, "elementwise", require(library))
    done = cli("fuzz", "elementwise", "-b", library, "--kernel-file", file, "--cases", "8", "-o", "found")
    assert done.returncode == 1
    assert "channels: 5" in Path("found/case.yaml").read_text()
    shown = subprocess.run([sys.executable, "found/repro.py"], capture_output=True, text=True)
    assert "elements of y are wrong" in shown.stdout, shown.stderr
    Path("found/sources/1-relu.py").write_text(source.rpartition("    y[:, 4")[0])
    assert subprocess.run([sys.executable, "found/repro.py"]).returncode == 0

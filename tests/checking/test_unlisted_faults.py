"""Faults after public reports, and mechanical ones, are caught by default. Their sound twins pass."""

import random
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from reported import FAULTS
from support import ROOT, cases_of, cli, own_rows

import nnbench
from benchmarks.mutation.mutants import mutants
from benchmarks.mutation.score import false_alarms, outcomes
from benchmarks.mutation.verdict import fault
from nnbench.checking.oracle import Oracle
from nnbench.plugin import UserOp
from nnbench.problems.case import Case

FOLDER = ROOT / "tests/faulty/reported"
OWN_OPS = FOLDER / "own_ops.py"
HEADS = {"heads": 2, "head_size": 64}
RMS = {"form": "rms", "batch": 8}
PAIRS = {
    "np_softmax_no_max": ("np_softmax_sound", "numpy", "softmax", {"batch": 64, "channels": 1000}, "is nan"),
    "softmax_inf_nan": ("softmax_inf_sound", "opencl", "softmax", {"batch": 8, "channels": 1000}, "begin with -inf"),
    "attn_empty_row_nan": (
        "attn_empty_row_sound",
        "numpy",
        "attention",
        HEADS | {"queries": 64, "mask": True},
        "whole rows of -inf",
    ),
    "attn_finite_floor": (
        "attn_finite_floor_sound",
        "numpy",
        "attention",
        HEADS | {"queries": 128, "keys": 512, "causal": True},
        "a channel of q",
    ),
    "rms_fixed_epsilon": (
        "rms_epsilon_sound",
        "torch",
        "norm",
        RMS | {"channels": 4096, "dtype": "bfloat16"},
        "tiny x",
    ),
    "scan_late_carry": ("scan_sound", "numpy", "running_sum", {"size": 262144}, "1,024 of 262,144"),
    "attn_stale_cache": ("attn_stale_cache_sound", "numpy", "cached_decode", {}, "must not read"),
    "rms_ignores_stride": (
        "rms_stride_sound",
        "torch",
        "norm",
        RMS | {"channels": 512, "strided": True},
        "rows from 1",
    ),
    "topk_repeats_on_tie": (
        "topk_sound",
        "torch",
        "top_experts",
        {"dtype": ["float32", "bfloat16"]},
        "does not accept",
    ),
}


def checked(source, backend, *kernels, op_file=OWN_OPS, **sets):
    files = [FOLDER / f"{each}.yaml" for each in kernels]
    return own_rows(nnbench.run(source, set=sets, backend=backend, kernel_file=files, op_file=op_file, check_only=True))


@pytest.mark.slow
@pytest.mark.parametrize("faulty", PAIRS)
def test_a_faulty_kernel_is_wrong_and_its_twin_is_ok(faulty, require):
    sound, backend, op, sets, cause = PAIRS[faulty]
    for row in (rows := checked(op, require(backend), faulty, sound, **sets)).itertuples():
        if row.implementation == faulty:
            assert (row.status, cause in row.message) == ("wrong", True), row.message
        else:
            assert (row.status, row.message, row.warnings) == ("ok", "", "")
    assert set(rows["implementation"]) == {faulty, sound}


@pytest.mark.slow
def test_eager_pytorch_may_round_between_its_steps(require):
    rows = checked("small_mlp", require("torch"), "mlp_eager_sound", dtype=["float16", "bfloat16"])
    assert list(rows["status"]) == ["ok", "ok"]


def test_the_users_tensors_may_hold_nan_only_where_the_op_does_not_read(workload):
    v, lengths = np.ones((8, 64, 32)), np.arange(8) + 5
    v[np.arange(64) >= lengths[:, None]] = np.nan
    np.savez("given.npz", v=v, lengths=lengths)
    source = workload([{"op": "cached_decode", "tensors": "given.npz"}])
    faulty, sound = checked(source, "numpy", "attn_stale_cache", "attn_stale_cache_sound").itertuples()
    assert (faulty.status, "the given tensors" in faulty.message, sound.status) == ("wrong", True, "ok")
    np.savez("given.npz", v=v, lengths=lengths + 1)
    with pytest.raises(nnbench.InputError, match="v holds NaN where the op reads it"):
        cases_of(source, op_file=OWN_OPS)


def test_a_kernel_file_may_ask_for_strided_inputs():
    Path("k.py").write_text("import numpy as np\n\n\ndef run(x):\n    return np.maximum(x, 0) * x.flags.c_contiguous\n")
    for strided, status in ((False, "ok"), (True, "wrong")):
        Path("k.yaml").write_text(f"{{backend: numpy, op: elementwise, source: k.py, entry: run, strided: {strided}}}")
        sets = {"fn": "relu", "channels": 3, "height": 4, "width": 5}
        rows = nnbench.run("elementwise", set=sets, backend="numpy", kernel_file="k.yaml", check_only=True)
        assert list(own_rows(rows)["status"]) == [status]


def test_an_op_that_accepts_anything_is_unchecked():
    Path("lax.py").write_text(OWN_OPS.read_text().replace('"ids": distinct & (', '"ids": True | ('))
    (case,) = cases_of("top_experts", op_file="lax.py")
    found = fault(lambda op, scores: op.compute(scores), Oracle(case))
    assert found == "zeros would pass as ids; make the op's `accepts` stricter"


@pytest.mark.slow
def test_debug_keeps_only_the_values_that_break_the_kernel():
    sets = ["-s", "mask=true", "-s", "heads=2", "-s", "queries=16", "-s", "head_size=8"]
    done = cli(
        "debug", "attention", *sets, "-b", "numpy", "--kernel-file", FOLDER / "attn_empty_row_nan.yaml", "-o", "bug"
    )
    assert done.returncode == 1
    tensors = np.load("bug/tensors.npz")
    assert np.isneginf(tensors["mask"]).all()
    assert 0 < np.abs(tensors["q"]).max() < 2


WITHIN_ROUNDING = ("tenstorrent/tt-metal#15889", "ml-explore/mlx#4169")
"""The first rounds a tie the other way, and the second errs by less than one rounding of its input would make it."""


@pytest.mark.parametrize("report", FAULTS)
def test_a_reported_fault_is_caught_and_its_twin_passes(report):
    op, kernel = FAULTS[report]
    oracle = Oracle(Case("w", "c", op))
    assert ("elements differ" in fault(partial(kernel, True), oracle)) == (report not in WITHIN_ROUNDING)
    assert fault(partial(kernel, False), oracle) == ""


@pytest.mark.slow
def test_a_sample_of_mutants_is_caught():
    faulty = [each for each in outcomes(random.Random(0).sample(list(mutants()), 250), 0) if each.differs]
    survivors = [each.mutant.change for each in faulty if not each.caught]
    assert len(faulty) > 120
    assert len(survivors) <= len(faulty) / 100, survivors


@pytest.mark.slow
def test_no_sound_rewrite_is_refused():
    verdicts = list(false_alarms(0))
    assert len(verdicts) > 200
    assert list(filter(None, verdicts)) == []


class AddThenNormalise(UserOp):
    def input_shapes(self):
        return {"x": (16, 512), "residual": (16, 512)}

    def output_shapes(self):
        return {"y": (16, 512)}

    def compute(self, x, residual, epsilon=1e-6):
        return (total := x + residual) / np.sqrt(np.mean(total * total, 1, keepdims=True) + epsilon)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_an_epsilon_that_matters_only_where_two_inputs_are_tiny_is_checked(dtype):
    def kernel(epsilon, op, x, residual):
        return op.compute(x.astype(np.float32), residual.astype(np.float32), epsilon)

    oracle = Oracle(Case("w", "c", AddThenNormalise(dtype=dtype)))
    assert fault(partial(kernel, 1e-6), oracle) == ""
    assert "tiny" in fault(partial(kernel, 1e-5), oracle)

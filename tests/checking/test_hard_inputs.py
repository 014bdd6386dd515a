"""The generator covers what each op allows, stays within it, and makes no pass that a wrong output gets through."""

import math
import random
from pathlib import Path

import numpy as np
import pytest
from support import cases_of

import nnbench
from benchmarks.mutation.score import cases
from nnbench.checking.comparator import Leeway
from nnbench.checking.hard import describe, hard_passes
from nnbench.checking.oracle import Oracle
from nnbench.problems.case import Case
from nnbench.problems.ops import OPS, Attention, Dense, Gather, Matmul, Norm, Softmax
from nnbench.tensors.dtypes import FLOATS
from nnbench.tools.debug.draw import Drawer


def hard_inputs(op, seed=0):
    oracle = Oracle(Case("w", "c", op), seed)
    return [oracle.inputs(each) for each in oracle.hard_passes()]


def rows_of(op, name):
    return np.concatenate([each[name].reshape(-1, each[name].shape[-1]) for each in hard_inputs(op)]).astype(float)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", OPS)
def test_no_pass_lets_zeros_or_a_shifted_output_through(name, dtype):
    ops = cases(name) + [Attention(heads=2, head_size=64, queries=128, keys=512, causal=True)] * (name == "attention")
    for op in (type(x).model_validate(x.identity() | {"dtype": dtype}) for x in ops if x.dtype.is_float):
        oracle, y = Oracle(Case("w", "c", op)), op.output()
        zero = y.quant.zero_point if y.quant else 0
        for which in oracle.hard_passes():
            expected = oracle.comparator(which)
            right = expected.values["y"]
            for wrong in (np.full(y.shape, zero), np.roll(right, 1)):
                differs = np.abs(wrong - right).max() > max(0.1 * np.abs(right - zero).max(), 2 if y.quant else 1e-3)
                verdict = expected.compare(expected.values | {"y": wrong}, Leeway())
                assert not differs or verdict.message, describe(oracle.case, which)


@pytest.mark.parametrize("name", OPS)
def test_hard_inputs_of_random_cases_have_finite_results_that_their_type_holds(name):
    drawer = Drawer(OPS[name], {}, None, 0)
    for op in (drawer.draw() for _ in range(6)):
        oracle, y = Oracle(Case("w", "c", op), random.Random(repr(op)).randrange(99)), op.output()
        for which in oracle.hard_passes():
            stored = oracle.comparator(which).values["y"].astype(y.dtype.numpy).astype(float)
            hidden = np.isneginf(stored) & (name == "topk")  # it passes on the tokens that a sampler has ruled out
            assert (np.isfinite(stored) | hidden).all(), (op, describe(oracle.case, which))


@pytest.mark.parametrize("batch", [1, 2, 64])
def test_any_number_of_rows_gets_every_size(batch):
    rows = rows_of(Norm(batch=batch, channels=256, form="rms"), "x")
    sizes = np.abs(rows).max(1)
    assert sizes.min() == 0
    assert ((sizes > 0) & (sizes < 0.01)).any()
    assert 1e15 < sizes.max() < math.sqrt(np.finfo(np.float32).max / 256)
    assert (rows > 0).all(1).any()
    assert (rows < 0).all(1).any()


def test_weights_and_second_operands_are_hard_too():
    for op, name in ((Dense(channels=128, out_channels=40), "w"), (Matmul(m=40, n=40, k=128, transpose_b=True), "b")):
        rows = rows_of(op, name)
        assert (rows == 0).all(1).any()
        assert np.abs(rows).max() > 100


def test_logits_are_masked_and_a_mask_hides_whole_rows():
    logits = np.isneginf([each["x"].ravel() for each in hard_inputs(Softmax(channels=100))])
    assert logits[:, :50].all(1).any()
    assert not logits.all(1).any()
    assert np.isneginf(rows_of(Attention(heads=1, queries=1, keys=40, head_size=8, mask=True), "mask")).all(1).any()


def test_indices_reach_both_ends_and_what_they_do_not_name_is_nan():
    first, *others = hard_inputs(Gather(shape=(5000, 2), lookups=1))
    assert np.isfinite(first["x"]).sum() == 2
    assert {-5000, 4999} <= {int(each["indices"][0]) for each in others}


def test_each_case_and_seed_draws_its_own_values():
    drawn = [hard_passes(Case("w", "c", Softmax(batch=64, channels=n)), seed) for n in (8, 9) for seed in (0, 1)]
    assert len({tuple(each.families for each in passes) for passes in drawn}) == 4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["numpy", "opencl", "vulkan", "torch", "onnxruntime", "openvino", "ncnn"])
def test_a_query_that_sees_no_key_gives_zeros_and_keys_before_the_window_are_not_read(name, require, workload):
    case = {"op": "attention", "heads": 2, "queries": 3, "keys": 700, "head_size": 16, "mask": True, "window": 600}
    mask, k = np.zeros((3, 700)), np.ones((2, 700, 16))
    mask[1], k[:, :50] = -np.inf, np.nan
    np.savez("given.npz", mask=mask, k=k)
    rows = nnbench.run(
        workload([case | {"tensors": "given.npz"}]), backend=require(name), check_only=True, save_tensors="t"
    )
    assert list(rows["status"]) == ["ok"]
    (saved,) = Path("t").iterdir()
    assert list(np.load(saved)["y"][0].any((0, 2))) == [True, False, True]


def test_each_case_of_large_indices_is_just_past_2_to_the_31():
    for case in cases_of("large-indices"):
        assert 2**31 < max(each.size for each in case.op.all_tensors()) < 1.01 * 2**31


def test_a_result_may_overflow_or_not_only_within_its_allowance_of_the_largest_number():
    """Weights with a mean, times rows of one sign, give sums on both sides of what float16 holds."""
    op = Dense(batch=16, channels=4096, out_channels=2000, dtype="float16", w_dtype="q4_k")
    oracle, seen = Oracle(Case("w", "c", op)), set()
    for expected in map(oracle.comparator, oracle.hard_passes()):
        right, exact = expected.values["y"], expected.whole(lambda block, y: block.before_overflow(y))["y"]
        other_side = np.copysign(np.where(np.isinf(right), 65504, np.inf), exact)
        for low, high, is_right in ((65480, 65560, True), (0, 64000, False), (67000, np.inf, False)):
            changed = (low < abs(exact)) & (abs(exact) < high)
            verdict = expected.compare({"y": np.where(changed, other_side, right)}, Leeway())
            assert np.array_equal(verdict.wrong.get("y", changed & False), changed & (not is_right))
            seen |= {(is_right, each) for each in np.isinf(right[changed])}
    assert len(seen) == 4

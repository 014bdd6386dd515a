"""The faults that kernels for language models are known for are caught by default, and their sound twins pass."""

from functools import partial

import numpy as np
import pytest

from benchmarks.mutation import serving_kernels as sound
from benchmarks.mutation.verdict import fault
from nnbench.checking.comparator import Leeway
from nnbench.checking.oracle import Oracle
from nnbench.problems.arithmetic import FLOAT8_AMPLIFICATION
from nnbench.problems.case import Case
from nnbench.problems.ops import Attention, Dense, GatedDelta, MoeDense, SelectiveScan, TopK
from nnbench.tensors.formats import block_formats


def wrong_expert(op, x, w, ids):
    ids[-1, -1] = (ids[-1, -1] + 1) % op.experts
    return sound.moe_dense(op, x, w, ids)


def skips_idle_experts(op, x, w, ids):
    """It numbers only the experts that have tokens."""
    return sound.moe_dense(op, x, w, np.unique(ids, return_inverse=True)[1].reshape(ids.shape))


def reads_past_a_length(op, q, k, v, lengths, pages, sinks):
    """It gives the rest of the last page a weight of zero."""
    last = pages[np.arange(op.batch), np.maximum(lengths - 1, 0) // op.page_size]
    return sound.paged_attention(op, q, k, v, lengths, pages, sinks) + 0 * v[last].sum((1, 2, 3), keepdims=True)


def counts_a_key_too_many(op, lengths, **others):
    return sound.paged_attention(op, lengths=np.minimum(lengths + 1, op.key_count), **others)


def swaps_pages(op, pages, **others):
    pages[[0, 1], 0] = pages[[1, 0], 0]
    return sound.paged_attention(op, pages=pages, **others)


def repeats_at_a_tie(op, x):
    y = sound.topk(op, x)["y"]
    return {"y": y, "indices": (x[:, None] == y[..., None]).argmax(2)}


def takes_a_neighbours_scale(op, x, w):
    blocks, first = w.reshape(-1, op.w_dtype.block_bytes), {"q6_k": 192, "nvfp4": 0}.get(op.w_dtype, 4)
    blocks[:, first + 2] = blocks[:, first + 1]
    return sound.blocked_dense(op, x, w)


def starts_afresh(op, state, **others):
    return getattr(sound, op.name)(op, state=0 * state, **others)


def returns_its_first_state(op, state, **others):
    return getattr(sound, op.name)(op, state=state, **others) | {"next_state": state}


EXPERTS = MoeDense(tokens=40, experts=8, top_k=2, channels=64, out_channels=16)
PAGED = Attention(batch=3, heads=2, queries=1, keys=200, head_size=32, causal=True, ragged=True, page_size=16)
PAGED = PAGED.model_copy(update={"sinks": True, "softcap": 30.0})
RECURRENCES = GatedDelta(steps=70, heads=2, head_size=16), SelectiveScan(steps=70, channels=8, d_state=16)
FAULTS = [
    *((EXPERTS, sound.moe_dense, each) for each in (wrong_expert, skips_idle_experts)),
    *((PAGED, sound.paged_attention, each) for each in (reads_past_a_length, counts_a_key_too_many, swaps_pages)),
    (TopK(shape=(4, 1000), k=8), sound.topk, repeats_at_a_tie),
    *(
        (Dense(channels=1024, out_channels=8, bias=False, w_dtype=each), sound.blocked_dense, takes_a_neighbours_scale)
        for each in ("q4_k", "q5_k", "q6_k", "nvfp4")
    ),
    *((op, getattr(sound, op.name), each) for op in RECURRENCES for each in (starts_afresh, returns_its_first_state)),
]


def widened(kernel, op, **inputs):
    return kernel(op, **{name: x.astype(np.float32) if "float" in x.dtype.name else x for name, x in inputs.items()})


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("op", "twin", "faulty"), FAULTS, ids=lambda each: getattr(each, "__name__", ""))
def test_a_planted_fault_is_caught(op, twin, faulty, dtype):
    oracle = Oracle(Case("w", "c", type(op).model_validate(op.identity() | {"dtype": dtype})))
    assert "elements differ" in fault(partial(widened, faulty), oracle)
    assert fault(partial(widened, twin), oracle) == ""


def in_steps(x, block, levels):
    runs = x.reshape(-1, block).astype(float)
    step = np.abs(runs).max(1, keepdims=True) / levels
    return (np.rint(np.divide(runs, step, where=step > 0, out=0 * runs)) * step).reshape(x.shape)


def verdicts(op, kernel, leeway):
    oracle = Oracle(Case("w", "c", op))
    for which in ("integer", "real", *oracle.hard_passes()):
        y = kernel(**{name: each.copy() for name, each in oracle.inputs(which).items()}).astype(np.float32)
        yield oracle.comparator(which).compare({"y": y}, leeway).message


@pytest.mark.parametrize("form", block_formats(), ids=str)
def test_activations_may_have_8_bits_only_where_that_is_declared_and_never_fewer(form):
    op, declared = (
        Dense(batch=9, channels=2048, out_channels=40, bias=False, w_dtype=form),
        Leeway(x_block=form.block_size),
    )

    def rounding(levels, kernel=sound.blocked_dense):
        return lambda x, w: kernel(op, in_steps(x, form.block_size, levels), w)

    assert not any(verdicts(op, rounding(127), declared))
    assert any(verdicts(op, rounding(127), Leeway()))
    assert any(verdicts(op, rounding(15), declared))
    assert any(verdicts(op, rounding(127, takes_a_neighbours_scale), declared))


def cut_off(values, exponent):
    return np.trunc(values / (unit := 2.0 ** (exponent - 14))) * unit


def on_hoppers_cores(turn, x, w):
    """They add 32 products at a time to the sum so far, each cut off 14 bits below the largest."""
    x, w, y = x.astype(float), w.astype(float), 0.0
    for first in range(0, x.shape[1], turn):
        sums = np.zeros((len(x), len(w), 1))
        for at in range(first, first + turn, 32):
            terms = np.concatenate([sums, x[:, None, at : at + 32] * w[:, at : at + 32]], 2)
            sums = cut_off(terms, np.frexp(np.abs(terms).max(2, keepdims=True))[1]).sum(2, keepdims=True)
        y += sums[..., 0]
    return y


@pytest.mark.parametrize(("channels", "turn", "passes"), [(256, 128, True), (1152, 128, True), (4096, 4096, False)])
def test_float8_sums_may_be_coarse_until_they_move_to_float32(channels, turn, passes):
    op = Dense(dtype="float8_e4m3", y_dtype="float32", batch=24, channels=channels, out_channels=16, bias=False)
    assert any(verdicts(op, partial(on_hoppers_cores, turn), Leeway(FLOAT8_AMPLIFICATION))) != passes

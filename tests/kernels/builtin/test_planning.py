"""What planners choose, with no device: every option that a tuner is offered must make a plan that fits."""

import random
import shlex
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from gpus import AMPERE, HOPPER, HOPPER_VULKAN, PHONE
from shapes import every_kind, random_settings
from support import cases_of

from nnbench.backends.compute.program import _require_fit
from nnbench.checking.comparator import Leeway
from nnbench.checking.elements import check
from nnbench.checking.expected import Expected
from nnbench.checking.inputs import make_inputs
from nnbench.kernels.builtin import planner as builtin
from nnbench.kernels.builtin.conv import winograd
from nnbench.kernels.builtin.core.builder import MAX_INDEX
from nnbench.kernels.language import CUDA, OPENCL_C
from nnbench.kernels.launch import WGMMA_PREFIX, Feature, Limits
from nnbench.problems.case import Case
from nnbench.problems.ops import OPS, Attention, Conv, Dense, Elementwise, Matmul, Softmax
from nnbench.runner.tuning.search import Search
from nnbench.support.errors import Unsupported

CPU = Limits(OPENCL_C, True, 4096, (4096,) * 3, (2**31 - 1,) * 3, 2**20, 2**32, None, 2, lanes=16)


@pytest.mark.parametrize("limits", [HOPPER, PHONE, CPU], ids=["hopper", "phone", "cpu"])
def test_any_settings_fit_the_device_and_can_be_typed_back(limits):
    rng = random.Random(1)
    for case in every_kind(limits.language.name, largest=300)[::2]:
        op = OPS[case["op"]].model_validate({key: case[key] for key in case.keys() - {"name", "op"}})
        plan = builtin.plan(op, limits, random_settings(op, limits, rng, {}))
        for launch in plan.launches:
            _require_fit(launch, limits)
        typed = dict(word.split("=") for word in shlex.split(plan.describe()))
        assert builtin.plan(op, limits, typed | {"variant": plan.variant}).digest() == plan.digest()


@pytest.mark.parametrize(
    ("op", "variant"),
    [
        (Matmul(m=4096, n=4096, k=4096), "gemm"),
        (Matmul(m=35, n=700, k=2048), "split_k"),
        (Matmul(m=7680, n=2, k=2560), "gemv"),
        (Matmul(m=4096, n=4096, k=4096, dtype="float16"), "matrix_cores"),
        (Conv(channels=128, out_channels=128, groups=32, height=56, width=56, kernel=3, dtype="float16"), "direct"),
        (Softmax(channels=128256), "split_row"),
        (Softmax(batch=512, channels=32000), "one_pass"),
    ],
)
def test_the_rules_on_a_large_gpu(op, variant):
    assert builtin.plan(op, HOPPER).variant == variant


def test_hopper_gets_its_instructions_and_the_launch_says_so():
    (launch,) = builtin.plan(Matmul(m=4096, n=4096, k=4096, dtype="float16"), HOPPER).launches
    assert launch.needs == (Feature.WGMMA,)
    assert WGMMA_PREFIX in launch.source


SQUARE = {"m": 1024, "n": 1024, "k": 1024}
NHWC_HALVES = {"layout": "NHWC", "dtype": "float16"}
INT4_LAYER = {"dtype": "bfloat16", "w_dtype": "int4", "group_size": 32, "channels": 1024, "out_channels": 1024}


@pytest.mark.parametrize(
    ("op", "before", "types"),
    [
        (Matmul(**SQUARE, dtype="bfloat16"), [], "f32.bf16.bf16"),
        (Matmul(**SQUARE, dtype="int8", transpose_b=True, a_zero_point=0, b_zero_point=0), [], "s32.s8.s8"),
        (Matmul(**SQUARE, dtype="uint8"), ["transpose", "line_sums", "line_sums"], "s32.u8.u8"),
        (Matmul(m=512, n=512, k=1000, dtype="float8_e4m3"), ["stream", "stream"], "f32.f16.f16"),
        (Matmul(**SQUARE, math="tf32"), ["transpose"], "f32.tf32.tf32"),
        (Conv(channels=64, out_channels=256, height=56, width=56, kernel=3, dtype="float16"), ["transpose"], "f16"),
        (Dense(batch=1024, channels=1024, out_channels=1024, dtype="uint8", w_dtype="int8"), [], "s32.u8.s8"),
        (Dense(batch=1024, **INT4_LAYER), ["stream"], "f32.bf16.bf16"),
        (Matmul(m=4095, n=4097, k=4099, dtype="float16"), ["pad", "pad"], "f32.f16.f16"),
        (Matmul(m=2048, n=50257, k=768, dtype="float16"), ["pad"], "f32.f16.f16"),
        (Matmul(m=64, n=50257, k=768, dtype="float16"), [], "f32.f16.f16"),
        (Matmul(m=1001, n=1001, k=1001, dtype="float16"), ["pad", "pad"], "f32.f16.f16"),
        (Matmul(m=301, n=301, k=301, dtype="float16"), [], "f32.f16.f16"),
        (Dense(batch=4096, channels=1001, out_channels=1001, dtype="int8"), ["pad"], "s32.s8.s8"),
        (Conv(batch=32, channels=3, out_channels=64, height=224, width=224, kernel=7, dtype="float16"), [], "f16"),
    ],
)
@pytest.mark.parametrize("limits", [HOPPER, AMPERE], ids=["hopper", "ampere"])
def test_narrow_types_reach_matrix_cores_with_only_the_launches_that_they_need(op, before, types, limits):
    *first, last = builtin.plan(op, limits).launches
    assert [launch.entry for launch in first] == before
    assert types in last.source


@pytest.mark.parametrize(("limits", "types", "excuse"), [(HOPPER, "e4m3", "float8 sums"), (AMPERE, "f16", "")])
def test_only_hoppers_float8_sums_ask_for_a_looser_allowance(limits, types, excuse):
    plan = builtin.plan(Matmul(**SQUARE, dtype="float8_e4m3"), limits)
    assert f"f32.{types}.{types}" in plan.launches[-1].source
    assert (plan.tolerance_reason if plan.amplification else "") == excuse


def test_float32_is_cut_to_tf32_only_where_the_case_allows_it():
    with pytest.raises(Unsupported, match="float32 needs math=tf32"):
        builtin.plan(Matmul(**SQUARE), HOPPER, {"variant": "matrix_cores"})
    half = Conv(channels=64, out_channels=64, height=56, width=56, kernel=3, dtype="float16", math="tf32")
    assert not any("tf32" in each.source for each in builtin.plan(half, HOPPER, {"variant": "winograd"}).launches)


@pytest.mark.parametrize(
    ("language", "side", "mapped"),
    [(CUDA, 4096, True), (CUDA, 1000, True), (CUDA, 1024, True), (CUDA, 256, False), (OPENCL_C, 4096, False)],
)
def test_cuda_writes_tensor_maps_beforehand_for_large_tiles_and_ragged_lines(language, side, mapped):
    plan = builtin.plan(Matmul(m=side, n=side, k=side, dtype="float16"), replace(HOPPER, language=language))
    assert [each.entry for each in plan.prepare] == ["nn_tensor_maps"] * mapped


@pytest.mark.parametrize(
    ("limits", "fields", "entry"),
    [
        (HOPPER, {}, "attention_hopper"),
        (HOPPER_VULKAN, {}, "attention_cooperative"),
        (AMPERE, {}, "attention_tiled"),
        (HOPPER, {"dtype": "float32"}, "attention_tiled"),
        (HOPPER, {"head_size": 100}, "attention_tiled"),
    ],
)
def test_attention_takes_matrix_cores_where_it_can(limits, fields, entry):
    op = Attention(**{"heads": 32, "queries": 1024, "head_size": 128, "dtype": "bfloat16"} | fields)
    assert builtin.plan(op, limits).launches[0].entry == entry


@pytest.mark.parametrize(
    ("limits", "head_size", "entry"),
    [
        (CPU, 128, "attention_register"),
        (CPU, 1023, "attention_tiled"),
        (replace(PHONE, cpu=True), 128, "attention_tiled"),
    ],
)
def test_a_head_is_written_out_only_where_that_compiles_quickly(limits, head_size, entry):
    assert builtin.plan(Attention(heads=2, queries=5, head_size=head_size), limits).launches[0].entry == entry


def test_a_tile_may_have_a_height_that_leaves_no_multiprocessor_idle():
    op = Conv(batch=32, channels=128, out_channels=128, height=28, width=28, kernel=3, pad=1, **NHWC_HALVES)
    assert builtin.plan(op, HOPPER_VULKAN).launches[0].groups == (131, 1, 1)


def test_a_few_rows_leave_scaled_weights_packed():
    assert builtin.plan(Dense(batch=12, **INT4_LAYER), HOPPER).variant != "matrix_cores"


def test_ampere_does_without_hoppers_instructions():
    (launch,) = builtin.plan(Matmul(m=4096, n=4096, k=4096, dtype="float16"), AMPERE).launches
    assert launch.needs == ()
    assert WGMMA_PREFIX not in launch.source


def test_the_rules_never_give_up_the_exact_check():
    assert not any(builtin.plan(case.op, CPU).amplification for case in cases_of("resnet50", only="*3x3"))


def test_a_setting_chooses_a_variant_that_has_it():
    op = Matmul(m=4096, n=4096, k=4096)
    assert builtin.plan(op, HOPPER, {"splits": "4"}).variant == "split_k"
    with pytest.raises(Unsupported, match=r"tile cannot be '3x3' for this case; it can be .*128x128x16/8x8"):
        builtin.plan(op, HOPPER, {"tile": "3x3"})


def test_a_search_meets_each_plan_once_and_follows_the_fast_ones():
    search = Search(partial(builtin.plan, Conv(channels=8, height=6, width=6, out_channels=9, kernel=3), PHONE), {})
    order = []
    while taken := search.take(1):
        taken[0].seconds = 1.0 if taken[0].plan.variant == "direct" else 3.0
        order.append(taken[0].plan)
    assert search.exhausted
    assert search.tried[0].wanted == {}
    assert len({plan.digest() for plan in order}) == len(order)
    assert {plan.variant for plan in order} == {"implicit_gemm", "split_k", "winograd", "direct"}
    direct = [index for index, plan in enumerate(order) if plan.variant == "direct"]
    assert len(direct) > 5
    assert direct == list(range(direct[0], direct[0] + len(direct)))


def _winograd_in_float32(inputs, side, rounded=lambda values: values):
    matrices = winograd.transforms(side)
    x, w = inputs["x"][0], inputs["w"]
    tiles = np.lib.stride_tricks.sliding_window_view(x, (side + 2,) * 2, axis=(1, 2))[:, ::side, ::side]
    before, after = matrices.inputs.astype(np.float32), matrices.outputs.astype(np.float32)
    spread, weights = before @ tiles @ before.T, (matrices.weights @ w @ matrices.weights.T).astype(np.float32)
    sums = np.zeros((len(w), *spread.shape[1:]), np.float32)
    for channel in range(len(x)):
        sums += rounded(weights[:, channel, None, None]) * rounded(spread[channel])
    y = after @ sums @ after.T
    return y.transpose(0, 1, 3, 2, 4).reshape(1, len(w), y.shape[1] * side, -1)


@pytest.mark.parametrize(("side", "amplification"), [(2, 1.67), (4, 8.77)])
def test_winograds_allowance_holds_its_error_and_exposes_tf32(side, amplification):
    assert winograd.transforms(side).amplification == pytest.approx(amplification, abs=0.01)
    case = Case("w", "c", Conv(channels=256, height=18, width=18, out_channels=16, kernel=3, bias=False))
    inputs, expected = make_inputs(case, "real", 0), Expected(case, "real", 0)
    assert 0.01 < check(_winograd_in_float32(inputs, side), expected, Leeway(amplification)).err_ratio < 0.5

    def tf32(values):
        return ((np.ascontiguousarray(values).view(np.int32) + 0x1000) & ~0x1FFF).view(np.float32)

    assert check(_winograd_in_float32(inputs, side, tf32), expected, Leeway(amplification)).err_ratio > 5


@pytest.mark.parametrize("limits", [HOPPER, CPU], ids=["hopper", "cpu"])
def test_kernels_refuse_what_32_bits_cannot_index(limits):
    """On a device with room for it, a tensor of 2**31 bytes would wrap an index and give wrong results."""
    largest = Elementwise(fn="relu", dtype="int8", channels=2**11 - 1, width=2**20)
    assert largest.output().size == MAX_INDEX
    assert builtin.plan(largest, limits).launches
    with pytest.raises(Unsupported, match="x has 2,147,483,648 elements, and these kernels index with 32 bits"):
        builtin.plan(Elementwise(fn="relu", dtype="int8", channels=2**11, width=2**20), limits)


def test_a_scratch_buffer_must_be_indexable_too():
    op = Conv(channels=1024, out_channels=1, height=1024, width=1024, kernel=3, pad=1)
    with pytest.raises(Unsupported, match="transformed x has 2,415,919,104 elements"):
        builtin.plan(op, HOPPER, {"variant": "winograd"})

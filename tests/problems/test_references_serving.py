"""The references of the block formats and the recurrences, against the gguf package and transformers' own code."""

import inspect
import itertools

import gguf
import numpy as np
import pytest
import torch
from shapes import fuzzed
from transformers.models.mamba2 import modeling_mamba2
from transformers.models.qwen3_next import modeling_qwen3_next

from nnbench.checking.expected import Expected
from nnbench.checking.inputs import make_inputs
from nnbench.problems.case import Case
from nnbench.problems.models.gguf_header import GGML_TYPES
from nnbench.tensors.formats import block_formats


def drawn(name, count, **allowed):
    for op in itertools.islice(fuzzed(name, 0, **{"dtype": ["float32"]} | allowed), count):
        case = Case("w", name, op)
        yield op, make_inputs(case, "real", 1), Expected(case, "real", 1).values


def kind_of(name):
    return gguf.GGMLQuantizationType[name.upper()]


@pytest.mark.parametrize("form", block_formats(), ids=str)
def test_any_bytes_decode_to_the_same_bits_as_in_gguf(form):
    blocks = np.random.default_rng(0).integers(256, size=(4000, form.block_bytes), dtype=np.uint8)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(form.dequantise(blocks), gguf.dequantize(blocks, kind_of(form)), strict=True)


@pytest.mark.parametrize("form", block_formats(), ids=str)
def test_a_product_takes_rows_as_gguf_stores_them(form):
    plain = {"w_dtype": [form], "bias": [False], "activation": ["none"], "dynamic": [False], "y_dtype": ["float32"]}
    for _, inputs, outputs in drawn("dense", 5, **plain):
        want = inputs["x"].astype(float) @ gguf.dequantize(inputs["w"], kind_of(form)).T
        np.testing.assert_allclose(outputs["y"], want, rtol=1e-10, atol=1e-11)


def test_the_types_have_the_numbers_and_sizes_that_gguf_gives():
    for number, each in GGML_TYPES.items():
        weights, nbytes = gguf.GGML_QUANT_SIZES[kind := gguf.GGMLQuantizationType(number)]
        assert each.bits == 8 * nbytes / weights
        assert each.name.replace("float", "f").replace("int", "i") == kind.name.lower()


def test_block_scales_are_those_of_deepseeks_weights():
    """Its scales are for squares of w, of which the last may be cut short."""
    narrow = {"dtype": ["float8_e4m3"], "y_dtype": ["float32"], "scale_block": [4, 16], "bias": [False]}
    for op, inputs, outputs in drawn("dense", 10, **narrow, activation=["none"]):
        x, w, x_scales, w_scales = (torch.from_numpy(each.astype(float)) for each in inputs.values())
        square = torch.ones(op.scale_block, op.scale_block)
        want = (x * torch.kron(x_scales, square[:1])) @ (w * torch.kron(w_scales, square)[: len(w)]).T
        np.testing.assert_allclose(outputs["y"], want, rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize("form", ["torch_recurrent_gated_delta_rule", "torch_chunk_gated_delta_rule"])
def test_the_gated_delta_rule_is_that_of_qwen3_next(form):
    for op, inputs, outputs in drawn("gated_delta", 15):
        q, k, v, g, beta, state = map(torch.from_numpy, inputs.values())
        q, k = (each.repeat_interleave(op.heads // op.key_head_count, 2) for each in (q, k))
        options = {"initial_state": state, "output_final_state": True, "use_qk_l2norm_in_kernel": True}
        results = inspect.unwrap(getattr(modeling_qwen3_next, form))(q, k, v, g, beta, **options)
        for got, want in zip(outputs.values(), results, strict=True):
            np.testing.assert_allclose(got, want, atol=3e-5, err_msg=repr(op))


def test_the_selective_scan_is_that_of_mamba():
    """Its update for one token also serves Mamba's first form, in which each channel is a head."""
    for op, inputs, outputs in drawn("selective_scan", 25):
        x, dt, a, b, c, d, state = (torch.from_numpy(each.copy()) for each in inputs.values())
        heads = op.head_count, op.head_size or 1
        a, d = a.reshape(heads[0], 1, -1).expand(*heads, op.d_state), d[:, None].expand(heads)
        state, update = state.unflatten(1, heads), inspect.unwrap(modeling_mamba2.mamba2_selective_state_update)
        for step in range(op.steps):
            operands = (
                x[:, step].unflatten(1, heads),
                dt[:, step, :, None].expand(-1, *heads),
                a,
                b[:, step],
                c[:, step],
            )
            y = update(state, *operands, d, dt_softplus=True)
            np.testing.assert_allclose(outputs["y"][:, step], y.flatten(1), atol=3e-5, err_msg=repr(op))
        np.testing.assert_allclose(outputs["next_state"], state.flatten(1, 2), atol=3e-5, err_msg=repr(op))

"""The references against PyTorch in float64, and against ONNX Runtime where ONNX's definition is the point."""

import random

import numpy as np
import pytest
import torch
from importing import run_onnx
from shapes import FUNCTIONS, random_case
from torch.nn import functional

from nnbench.checking.expected import Expected
from nnbench.checking.inputs import make_inputs
from nnbench.problems.case import Case
from nnbench.problems.ops import OPS

ACTIVATIONS = {"none": lambda y: y, "relu": torch.relu, "relu6": functional.relu6}


def convolution(op, x, w, bias=None):
    top, left, bottom, right = op.pad
    groups = op.channels if op.name == "depthwise" else op.groups
    y = functional.conv2d(functional.pad(x, (left, right, top, bottom)), w, bias, op.stride, 0, op.dilation, groups)
    return ACTIVATIONS[op.activation](y)


def pool(op, x):
    if op.mode == "max":
        return functional.max_pool2d(x, op.kernel, op.stride, op.pad[:2], op.dilation, op.ceil)
    return functional.avg_pool2d(x, op.kernel, op.stride, op.pad[:2], op.ceil, op.count_pad)


def elementwise(op, x, x2=None):
    if op.fn in ("add", "mul"):
        return getattr(torch, op.fn)(x, x2)
    return functional.gelu(x, approximate="tanh") if op.fn == "gelu_tanh" else getattr(functional, op.fn)(x)


def norm(op, x, scale, bias=None):
    if op.form == "rms":
        return functional.rms_norm(x, [op.channels], scale, op.epsilon)
    return functional.layer_norm(x, [op.channels], scale, bias, op.epsilon)


TORCH = {
    "conv": convolution,
    "depthwise": convolution,
    "pool": pool,
    "matmul": lambda op, a, b, c=0: (
        op.alpha * (a.mT if op.transpose_a else a) @ (b.mT if op.transpose_b else b) + op.beta * c
    ),
    "dense": lambda op, x, w, bias=None: ACTIVATIONS[op.activation](functional.linear(x, w, bias)),
    "softmax": lambda op, x: torch.softmax(op.logit_scale * x, 1),
    "elementwise": elementwise,
    "reshape": lambda op, x: x.reshape(op.batch, op.out_channels, op.out_height, op.out_width),
    "resize": lambda op, x: functional.interpolate(
        x, (op.out_height, op.out_width), mode="bilinear", align_corners=op.coords == "align_corners"
    ),
    "norm": norm,
}


def torch_has(op):
    if op.name == "pool":
        even = op.pad[:2] == op.pad[2:] and all(
            2 * pad <= kernel for pad, kernel in zip(op.pad, op.kernel, strict=False)
        )
        return even and (op.mode == "max" or op.dilation == (1, 1))
    return op.name != "resize" or (op.interpolation == "bilinear" and op.coords != "asymmetric")


def drawn(name, count, keep=lambda op: True, **fixed):
    rng, cases = random.Random(name), []
    while len(cases) < count:
        if keep(op := OPS[name].model_validate(random_case(name, rng, **fixed))):
            cases.append(Case("w", name, op))
    return cases


@pytest.mark.parametrize("name", TORCH)
def test_agrees_with_pytorch_in_float64(name):
    for case in drawn(name, 60, torch_has):
        inputs = {key: torch.from_numpy(value).double() for key, value in make_inputs(case, "real", 1).items()}
        want = TORCH[name](case.op, **inputs).numpy()
        assert want.shape == case.op.output().shape
        np.testing.assert_allclose(
            Expected(case, "real", 1).values["y"], want, rtol=1e-11, atol=1e-12, err_msg=repr(case.op)
        )


def test_resize_agrees_with_onnx_runtime():
    def exact_in_float32(op):
        """Which way ONNX Runtime breaks a tie otherwise rests on its rounding."""
        return op.interpolation == "bilinear" or all(
            2 * ((index * axis.step + axis.start) % axis.parts) != axis.parts
            or axis.size == 2 * axis.out
            or axis.out == 2 * axis.size
            for axis in op.samplings()
            for index in range(axis.out)
        )

    ties = [
        Case(
            "w",
            "tie",
            OPS["resize"](
                channels=1, height=8, width=4, out_height=4, out_width=8, interpolation="nearest", coords=coords
            ),
        )
        for coords in ("half_pixel", "asymmetric")
    ]
    for case in ties + drawn("resize", 60, exact_in_float32):
        op, x = case.op, make_inputs(case, "real", 0)["x"]
        mode = "linear" if op.interpolation == "bilinear" else "nearest"
        want = run_onnx(
            "Resize", [x, None, None, np.array(op.output().shape)], mode=mode, coordinate_transformation_mode=op.coords
        )
        np.testing.assert_allclose(Expected(case, "real", 0).values["y"], want, atol=2e-5, err_msg=repr(op))


def test_lstm_agrees_with_onnx_runtime():
    for case in drawn("lstm", 20):
        inputs = make_inputs(case, "real", 0)
        y = inputs["x"]
        for layer in range(case.op.layers):
            weights = [inputs[f"{name}{layer}"][None] for name in ("w", "r", "bias")]
            y = run_onnx("LSTM", [y, *weights], hidden_size=case.op.hidden_size)[:, 0]
        np.testing.assert_allclose(Expected(case, "real", 0).values["y"], y, atol=3e-6)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_quantised_conv_agrees_with_onnx_runtime(dtype):
    for case in drawn("conv", 20, dtype=dtype, activation="none", bias=True):
        op, inputs = case.op, make_inputs(case, "real", 0)
        # As uint8 throughout: ONNX Runtime's sums of int8 weights saturate on processors without VNNI.
        shift = 128 if dtype == "int8" else 0
        x, w = ((inputs[name].astype(int) + shift).astype(np.uint8) for name in "xw")
        qx, qw, qy = (
            [np.float32(op.quant(name).scales).squeeze(), np.uint8(op.quant(name).zero_point + shift)] for name in "xwy"
        )
        want = run_onnx(
            "QLinearConv",
            [x, *qx, w, *qw, *qy, inputs["bias"]],
            np.uint8,
            strides=op.stride,
            pads=op.pad,
            dilations=op.dilation,
            group=op.groups,
        )
        difference = np.abs(Expected(case, "real", 0).values["y"] + shift - want)
        assert difference.max() <= 1
        assert difference.sum() <= 1 + difference.size / 1000


SPREAD_CASES = [
    *({"op": name} for name, op in OPS.items() if "y_scale" in op.model_fields and op(**op.example).can_be_quantised()),
    *({"op": "elementwise", "fn": fn} for fn in FUNCTIONS),
    {"op": "conv", "activation": "relu6"},
    {"op": "matmul", "m": 40, "n": 40, "k": 100_000},
    {"op": "matmul", "m": 64, "n": 64, "k": 1, "beta": 2},
    {"op": "pool", "mode": "avg"},
    {"op": "pool", "mode": "avg", "channels": 2048, "height": 7, "width": 7, "kernel": 7},
    {"op": "softmax", "channels": 32_000},
    {"op": "dense", "batch": 8, "x_range": [0, 6], "w_range": [-0.1, 0.1]},
]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("given", SPREAD_CASES, ids=str)
def test_default_ranges_spread_the_output(given, dtype):
    kind = OPS[given["op"]]
    op = kind.model_validate(
        kind.example | {key: value for key, value in given.items() if key != "op"} | {"dtype": dtype}
    )
    y = Expected(Case("w", "c", op), "real", 0).values["y"]
    assert len(np.unique(y)) >= 50
    assert (y == np.iinfo(dtype).max).mean() < (0.3 if given.get("fn") in ("relu6", "sigmoid", "tanh") else 0.05) * (
        1 + (given.get("fn") == "tanh")
    )

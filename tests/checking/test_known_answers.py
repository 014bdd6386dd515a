"""Results that some library has shipped wrong, worked out by hand. Each is given to nnbench as the expected y."""

import numpy as np
import pytest
from support import cases_of, failures

import nnbench
from nnbench.checking.expected import Expected
from nnbench.checking.inputs import make_inputs

UNIT = {"x_scale": 1, "w_scale": 1, "y_scale": 1}


def line(op, x, y, w=None, **parameters):
    """A case on a 1x1x1xW image, where kernel, stride, pad and dilation apply along W."""
    along = {
        key: [0 if key == "pad" else 1, value]
        for key, value in parameters.items()
        if key in ("kernel", "stride", "pad", "dilation") and isinstance(value, int)
    }
    case = {"op": op, "channels": 1, "height": 1, "width": len(x)} | parameters | along
    if w is None:
        return case, {"x": x, "y": y}
    return case | {"out_channels": 1, "bias": False, "kernel": [1, len(w)]}, {"x": x, "w": w, "y": y}


def ones(m, n, k):
    return {"op": "matmul", "m": m, "n": n, "k": k}, {
        "a": np.ones((m, k)),
        "b": np.ones((k, n)),
        "y": np.full((m, n), k),
    }


def planes(values, side):
    return np.multiply.outer(values, np.ones((side, side)))


EXTREMES = np.array([3e38, -3e38, 1e30, -1e30, 1e4, -1e4, 90, -90])

ANSWERS = {
    "avg_ceil_overhang": line(
        "pool", [1, 2, 3, 4], [1, 3, 2], mode="avg", kernel=3, stride=2, pad=1, ceil=True, count_pad=True
    ),
    "max_ceil_last_window": line("pool", [1, 2, 3, 4, 5], [1, 3, 5], kernel=2, stride=2, pad=1, ceil=True),
    "max_negative": line("pool", [-1, -2], [-1, -1, -2], kernel=2, pad=1),
    "same": line("conv", [1, 2, 3], [3, 5, 3], [1, 1], pad="same"),
    "same_lower": line("conv", [1, 2, 3], [1, 3, 5], [1, 1], pad="same_lower"),
    "same_dilated": line("conv", [1, 2, 3, 4, 5], [4, 6, 9, 6, 8], [1, 1, 1], dilation=2, pad="same"),
    "multiplier": (
        {"op": "depthwise", "channels": 2, "height": 3, "width": 3, "kernel": 3, "multiplier": 2, "bias": False},
        {"x": planes([1, 2], 3), "w": planes([1, 2, 3, 4], 3)[:, None], "y": planes([9, 18, 54, 72], 1)},
    ),
    **{
        f"ones_{m}_{n}_{k}": ones(m, n, k)
        for m, n, k in [(17, 17, 17), (1, 15, 129), (127, 1, 17), (129, 127, 1), (5, 129, 15)]
    },
    "softmax_800": ({"op": "softmax", "channels": 3}, {"x": planes([800, 1, 1], 1), "y": planes([1, 0, 0], 1)}),
    "pad_is_zero_point": (
        {
            "op": "conv",
            "dtype": "uint8",
            "channels": 1,
            "height": 1,
            "width": 1,
            "out_channels": 1,
            "kernel": 3,
            "pad": 1,
        }
        | UNIT
        | {"bias": False, "x_zero_point": 128, "w_zero_point": 0, "y_zero_point": 10},
        {"x": [129], "w": np.ones((3, 3)), "y": [11]},
    ),
    # 64770 less a bias of 64700; a sum that saturated at 32767 would give 0.
    "no_16_bit_saturation": (
        {"op": "dense", "dtype": "uint8", "channels": 2, "out_channels": 1}
        | UNIT
        | {"x_zero_point": 0, "w_zero_point": 128, "y_zero_point": 0},
        {"x": [255, 255], "w": [255, 255], "bias": [-64700], "y": [70]},
    ),
    "ties_to_even": line(
        "conv",
        [1, 3, 5, 7],
        [0, 2, 2, 4],
        [1],
        dtype="int8",
        x_scale=0.25,
        w_scale=1,
        y_scale=0.5,
        x_zero_point=0,
        y_zero_point=0,
    ),
    "half_average": (
        {
            "op": "pool",
            "dtype": "float16",
            "mode": "avg",
            "channels": 1,
            "height": 256,
            "width": 256,
            "kernel": "global",
        },
        {"x": np.ones((256, 256)), "y": [1]},
    ),
    "no_tf32": line("conv", [1 + 2**-12], [1 + 2**-12], [1]),
}


def write(workload, answers):
    for name, (_, tensors) in answers.items():
        np.savez(f"{name}.npz", **tensors)
    return workload({"name": name, "tensors": f"{name}.npz"} | case for name, (case, _) in answers.items())


def test_the_reference_gives_them_exactly(workload):
    answers = {
        name: (case, {k: v for k, v in tensors.items() if k != "y"}) for name, (case, tensors) in ANSWERS.items()
    }
    for case in cases_of(write(workload, answers)):
        assert (
            Expected(case, "tensors", 0).values["y"].ravel().tolist() == np.ravel(ANSWERS[case.name][1]["y"]).tolist()
        )
        assert make_inputs(case, "tensors", 0).keys() == answers[case.name][1].keys()


def test_every_backend_gives_them_exactly(backend, workload):
    frame = nnbench.run(write(workload, ANSWERS), backend=backend, check_only=True, save_tensors="saved")
    assert failures(frame) == []
    for row in frame.itertuples():
        y = np.load(f"saved/{row.case_id}.{backend}.npz")["y"]
        assert y.ravel().tolist() == np.ravel(ANSWERS[row.case][1]["y"]).tolist(), row.case


@pytest.mark.parametrize("name", ["vulkan", "gles", "opencl"])
@pytest.mark.slow
def test_more_than_65535_groups(name, require, workload):
    cases = [{"op": "elementwise", "fn": "relu", "channels": 65_537 * 128 + 1}]
    assert failures(nnbench.run(workload(cases), backend=require(name), check_only=True)) == []


@pytest.mark.parametrize("name", ["numpy", "opencl", "vulkan", "gles"])
@pytest.mark.slow
def test_extreme_inputs_give_no_nan(name, require, workload):
    column = {"x": planes(EXTREMES, 1)}
    answers = {
        fn: ({"op": "elementwise", "fn": fn, "channels": 8}, column)
        for fn in ("sigmoid", "tanh", "silu", "gelu", "gelu_tanh")
    }
    answers |= {"softmax": ({"op": "softmax", "channels": 8}, column)}
    answers |= {"masked": ({"op": "softmax", "channels": 3}, {"x": planes([-np.inf, -3e38, -3e38], 1)})}
    answers |= {"lowest": line("pool", [-3e38, -3.4e38], [-3e38, -3e38, -3.4e38], kernel=2, pad=1)}
    rows = np.stack([EXTREMES, EXTREMES / 1e15, np.full(8, -1e30), np.zeros(8)])
    answers |= {
        form: ({"op": "norm", "form": form, "batch": 4, "channels": 8}, {"x": rows}) for form in ("layer", "rms")
    }
    answers |= {
        "lstm": (
            {"op": "lstm", "steps": 4, "input_size": 1, "hidden_size": 4},
            {"x": planes([1e30, -1e30, 1e4, -90], 1)},
        )
    }
    frame = nnbench.run(write(workload, answers), backend=require(name), check_only=True, save_tensors="saved")
    assert failures(frame) == []
    for row in frame.itertuples():
        assert np.isfinite(np.load(f"saved/{row.case_id}.{name}.npz")["y"]).all(), row.case

"""The stand-in refuses what NNAPI's specification forbids."""

import os
import signal
import subprocess
import sys
from contextlib import closing
from ctypes import byref, c_uint64, c_void_p

import numpy as np
import pytest
from support import ROOT

from nnapi import client as nn
from nnapi.client import BAD_DATA, BAD_STATE, NO_ERROR, TENSOR_FLOAT32, UINT8, Client, memory
from nnapi.standin import library

pytestmark = pytest.mark.slow


@pytest.fixture
def client():
    with closing(Client(library())) as made:
        yield made


def floats(*shape):
    return np.ones(shape, np.float32)


def adding(client, addend):
    x, y = (client.operand(TENSOR_FLOAT32, addend.shape) for _ in range(2))
    inputs = [x, client.operand(TENSOR_FLOAT32, addend.shape, value=addend), *client.integers(0)]
    assert client.alone(nn.ADD, inputs, y) == NO_ERROR


@pytest.mark.parametrize(
    "description",
    [
        (77, (2,)),
        (nn.INT32, (1,)),
        (TENSOR_FLOAT32, (2,), 0.5),
        (TENSOR_FLOAT32, (2**15, 2**15)),
        (UINT8, (2,), 0.0),
        (UINT8, (2,), 0.5, -1),
        (nn.INT8, (2,), 0.5, 128),
        (nn.PER_CHANNEL, (2,), 0.5),
    ],
)
def test_an_operands_type_is_checked(description, client):
    assert client.add_operand(*description) == BAD_DATA


def test_a_value_must_have_its_operands_length(client):
    index = client.operand(TENSOR_FLOAT32, (4,))
    assert client("Model_setOperandValue", client.model, index, *memory(floats(3))) == BAD_DATA
    assert client("Model_setOperandValue", client.model, index + 1, *memory(floats(4))) == BAD_DATA
    assert client("Model_setOperandValue", None, index, *memory(floats(4))) == nn.UNEXPECTED_NULL


FLOATS, HALVES, STEPS = (TENSOR_FLOAT32, (2, 3)), (nn.TENSOR_FLOAT16, (2, 3)), (UINT8, (2, 3), 0.5, 3)


@pytest.mark.parametrize(
    ("code", "inputs", "output", "rule"),
    [
        (nn.ADD, [FLOATS, FLOATS], FLOATS, "number or these types"),
        (nn.ADD, [FLOATS, HALVES, 0], FLOATS, "number or these types"),
        (nn.ADD, [FLOATS, FLOATS, 4], FLOATS, "activation is unknown"),
        (nn.ADD, [FLOATS, (TENSOR_FLOAT32, (2,)), 0], FLOATS, "cannot be broadcast"),
        (nn.DIV, [STEPS, STEPS, 0], STEPS, "does not take this type"),
        (nn.MUL, [STEPS, STEPS, 0], (UINT8, (2, 3), 0.25), "must exceed the product"),
        (nn.RELU, [FLOATS], HALVES, "type is not the input's"),
        (nn.RELU, [FLOATS], (TENSOR_FLOAT32, (3, 2)), "shape does not follow"),
        (nn.RELU, [(TENSOR_FLOAT32, (1,) * 5)], (TENSOR_FLOAT32, (1,) * 5), "rank is too high"),
        (nn.RELU, [STEPS], (UINT8, (2, 3), 0.5, 0), "must be the input's"),
        (nn.LOGISTIC, [STEPS], STEPS, "are fixed"),
        (nn.FULLY_CONNECTED, [STEPS, STEPS, (nn.TENSOR_INT32, (2,), 0.5), 0], STEPS, "product of the others"),
        (nn.FULLY_CONNECTED, [STEPS, (nn.PER_CHANNEL, (2, 3)), (nn.TENSOR_INT32, (2,)), 0], STEPS, "these types"),
    ],
)
def test_an_operations_operands_are_checked(code, inputs, output, rule, client, capfd):
    indices = [client.integers(each)[0] if isinstance(each, int) else client.operand(*each) for each in inputs]
    tensors = [index for index, each in zip(indices, inputs, strict=True) if not isinstance(each, int)]
    y = client.operand(*output)
    assert (client.add_operation(code, indices, y) or client.finish(tensors, [y])) == BAD_DATA
    assert rule in capfd.readouterr().err


@pytest.mark.parametrize(
    ("axis", "bias_scale", "pad", "rule"),
    [
        (0, 0.0, 0, ""),
        (None, 0.0, 0, "channel scales are not set"),
        (3, 0.0, 0, "wrong dimension"),
        (0, 0.25, 0, "scale of 0"),
        (0, 0.0, 1, "padding spans the filter"),
    ],
)
def test_a_convolution_with_a_scale_for_each_channel(axis, bias_scale, pad, rule, client, capfd):
    x, y = (client.operand(UINT8, (1, 1, width, 2), 0.5) for width in (1, 1 + pad))
    w = client.operand(nn.PER_CHANNEL, (2, 1, 1, 2), value=np.int8([1, 2, 3, -1]))
    bias = client.operand(nn.TENSOR_INT32, (2,), bias_scale, value=np.int32([2, 6]))
    assert axis is None or client.channel_scales(w, axis, [0.5, 2.0]) == NO_ERROR
    result = client.alone(nn.CONV_2D, [x, w, bias, *client.integers(pad, 0, 0, 0, 1, 1, 0)], y)
    assert result == (BAD_DATA if rule else NO_ERROR)
    assert rule in capfd.readouterr().err
    if not rule:
        assert client("Execution_compute", client.execution(np.uint8([4, 8]), got := np.uint8([0, 0]))) == NO_ERROR
        assert list(got) == [(4 + 16 + 2) * 0.5, (12 - 8 + 6) * 2]


def test_each_operand_has_one_source(client, capfd):
    x, y, _ = (client.operand(*FLOATS) for _ in range(3))
    assert client.add_operation(nn.RELU, [x], y) == NO_ERROR
    assert client.add_operation(nn.TANH, [x], y) == BAD_DATA
    assert client.finish([x], [y]) == BAD_DATA
    assert "neither an input" in capfd.readouterr().err


def test_a_graph_has_no_cycle(client, capfd):
    x, y = client.operand(*FLOATS), client.operand(*FLOATS)
    assert client.alone(nn.ADD, [x, y, *client.integers(0)], y) == BAD_DATA
    assert "cycle" in capfd.readouterr().err


def test_calls_come_in_order(client):
    made, duration = byref(c_void_p()), byref(c_uint64())
    assert client("Compilation_create", client.model, made) == BAD_STATE
    adding(client, floats(4))
    assert client.add_operand(*FLOATS) == BAD_STATE
    assert client("Model_relaxComputationFloat32toFloat16", client.model, True) == BAD_STATE
    assert client("Model_finish", client.model) == BAD_STATE
    compilation = client.compilation(nn.NPU)
    assert client("Execution_create", compilation, made) == BAD_STATE
    assert client("Compilation_finish", compilation) == NO_ERROR
    assert client("Compilation_setPreference", compilation, 1) == BAD_STATE
    unbound = client.create("Execution", "create", compilation)
    assert client("Execution_setInput", unbound, 0, None, *memory(floats(5))) == BAD_DATA
    assert client("Execution_compute", unbound) == BAD_DATA
    execution = client.execution(floats(4), floats(4))
    assert client("Execution_getDuration", execution, 0, duration) == BAD_STATE
    assert client("Execution_compute", execution) == NO_ERROR
    assert client("Execution_compute", execution) == BAD_STATE
    assert client("Execution_setMeasureTiming", execution, True) == BAD_STATE


@pytest.mark.parametrize(
    ("code", "operand", "devices"),
    [
        (nn.RELU, FLOATS, [nn.NPU, nn.GPU, nn.DSP]),
        (nn.RELU, HALVES, [nn.NPU, nn.GPU]),
        (nn.RELU, STEPS, [nn.NPU, nn.DSP]),
        (nn.RELU, (nn.INT8, (2, 3), 0.5), [nn.NPU]),
        (nn.HARD_SWISH, FLOATS, [nn.NPU, nn.GPU]),
    ],
)
def test_a_device_compiles_only_what_it_supports(code, operand, devices, client):
    assert client.alone(code, [client.operand(*operand)], client.operand(*operand)) == NO_ERROR
    assert list(filter(client.supports, range(3))) == devices
    assert [each for each in range(3) if client("Compilation_finish", client.compilation(each)) == NO_ERROR] == devices


@pytest.mark.parametrize(
    ("device", "measure", "codes"),
    [(nn.NPU, True, [0, 1]), (nn.NPU, False, []), (nn.GPU, True, [1]), (nn.DSP, True, [])],
)
def test_a_duration_is_given_where_it_is_asked_for_and_known(device, measure, codes, client):
    adding(client, floats(4))
    execution, duration = client.execution(floats(4), floats(4), [device]), c_uint64()
    assert client("Execution_setMeasureTiming", execution, measure) == NO_ERROR
    assert client("Execution_compute", execution) == NO_ERROR
    for code in (0, 1):
        assert client("Execution_getDuration", execution, code, byref(duration)) == NO_ERROR
        assert (duration.value != 2**64 - 1) == (code in codes)


def test_timing_needs_one_device(client):
    adding(client, floats(4))
    execution = client.execution(floats(4), floats(4), [nn.NPU, nn.GPU])
    assert client("Execution_setMeasureTiming", execution, True) == BAD_DATA


def test_a_value_of_128_bytes_is_copied(client):
    adding(client, addend := floats(32))
    addend[:] = 9
    assert client("Execution_compute", client.execution(floats(32), y := floats(32))) == NO_ERROR
    assert set(y) == {2}


@pytest.mark.parametrize(
    ("breach", "rule"),
    [
        ("addend[0] = 9; client('Execution_compute', execution)", "over 128 bytes was changed"),
        ("client('Model_free', client.model)", "freed before its compilation"),
    ],
)
def test_what_the_specification_leaves_undefined_aborts(breach, rule):
    script = (
        f"from nnapi.test_rules import *; client = Client({str(library())!r}); adding(client, addend := floats(33));"
        f"execution = client.execution(floats(33), floats(33)); {breach}"
    )
    variables = os.environ | {"PYTHONPATH": f"{ROOT / 'tests/helpers'}{os.pathsep}{ROOT / 'tests'}"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=variables, timeout=120)
    assert done.returncode == -signal.SIGABRT
    assert rule in done.stderr

"""PyTorch's NNAPI client runs models on the stand-in, and eager PyTorch says what they should give."""

import ctypes

import pytest
import torch
from torch import nn
from torch.ao.nn import quantized
from torch.backends._nnapi.prepare import convert_model_to_nnapi

from nnapi.standin import library

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning"),
]


@pytest.fixture(autouse=True)
def _loaded():
    """PyTorch then finds it by its name."""
    ctypes.CDLL(library())
    torch.manual_seed(0)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def both(module, inputs, nhwc=False, **options):
    module = (module if isinstance(module, nn.Module) else Function(module)).eval()
    if nhwc:
        inputs = [each.contiguous(memory_format=torch.channels_last) for each in inputs]
        for each in inputs:
            each.nnapi_nhwc = True
    with torch.no_grad():
        converted = convert_model_to_nnapi(torch.jit.trace(module, inputs), inputs, **options)
        return converted(*inputs), module(*inputs)


def image():
    return 3 * torch.randn(2, 4, 9, 11)


def in_steps(x, scale=0.05, zero_point=120):
    return torch.quantize_per_tensor(x, scale, zero_point, torch.quint8)


# PyTorch's client writes a pair of strides or paddings with the height first, so those are equal here.
# It also takes an average to count its padding, which Android's own code does not, so that one has none.
ON_IMAGES = {
    "conv": lambda: nn.Conv2d(4, 6, (3, 2), stride=2, padding=1),
    "depthwise": lambda: nn.Conv2d(4, 4, (2, 3), padding=1, groups=4),
    "max_pool": lambda: nn.MaxPool2d((3, 2), 2, 1),
    "avg_pool": lambda: nn.AvgPool2d((3, 2), 2),
    "global_pool": lambda: nn.AdaptiveAvgPool2d(1),
    "nearest": lambda: nn.UpsamplingNearest2d(size=(20, 7)),
    "nearest_by_scale": lambda: nn.UpsamplingNearest2d(scale_factor=2),
    "relu": nn.ReLU,
    "relu1": nn.Hardtanh,
    "relu6": lambda: nn.Hardtanh(0.0, 6.0),
    "sigmoid": nn.Sigmoid,
    "prelu": nn.PReLU,
    "mean": lambda: lambda x: x.mean((2, 3), keepdim=True),
    "network": lambda: nn.Sequential(
        *(nn.Conv2d(4, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3, groups=8)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5), nn.Softmax(1)),
    ),
}


@pytest.mark.parametrize("nhwc", [False, True])
@pytest.mark.parametrize("name", ON_IMAGES)
def test_float_layers(name, nhwc):
    torch.testing.assert_close(*both(ON_IMAGES[name](), [image()], nhwc))


ON_TENSORS = {
    "add": (torch.add, (2, 3, 5), (2, 1, 5)),
    "sub": (torch.sub, (2, 3, 5), (2, 3, 1)),
    "mul": (torch.mul, (1, 3, 5), (2, 3, 1)),
    "div": (torch.div, (2, 3, 5), (2, 3, 5)),
    "cat": (lambda a, b: torch.cat([a, b], 1), (2, 3, 5), (2, 4, 5)),
    "slice": (lambda x: x[1:, 2:8:2, :-1], (3, 8, 5)),
    "reshape": (lambda x: x.reshape(6, -1), (2, 3, 5)),
    "softmax": (lambda x: x.softmax(1), (2, 3, 5)),
    "mean": (lambda x: x.mean((0, 2)), (2, 3, 5)),
}


@pytest.mark.parametrize("name", ON_TENSORS)
def test_float_functions(name):
    function, *shapes = ON_TENSORS[name]
    torch.testing.assert_close(*both(function, [torch.randn(shape) for shape in shapes]))


def test_relaxed_arithmetic_has_the_precision_of_float16():
    got, expected = both(nn.Linear(64, 16), [torch.randn(4, 64)], relax_f32_to_f16=True)
    assert 1e-5 < (got - expected).abs().max() < 1e-2


def with_weights(layer, shape):
    layer.set_weight_bias(torch.quantize_per_tensor(torch.randn(shape) / 4, 0.01, 0, torch.qint8), torch.randn(6))
    layer.scale, layer.zero_point = 0.11, 125
    return layer


QUANTISED = {
    "conv": lambda: with_weights(quantized.Conv2d(6, 6, (3, 2), stride=2, padding=1), (6, 6, 3, 2)),
    "depthwise": lambda: with_weights(quantized.Conv2d(6, 6, 3, groups=6), (6, 1, 3, 3)),
    "deconv": lambda: with_weights(quantized.ConvTranspose2d(6, 6, (3, 2), stride=2, padding=1), (6, 6, 3, 2)),
    "max_pool": lambda: nn.MaxPool2d(3, 2, 1),
    "avg_pool": lambda: nn.AvgPool2d(3, 2),
    "relu": nn.ReLU,
    "sigmoid": nn.Sigmoid,
}


@pytest.fixture
def _qnnpack(monkeypatch):
    """The default engine's sums saturate on some processors."""
    monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")


def assert_within_a_step(got, expected):
    steps = expected.int_repr().int()
    assert len(steps.unique()) > 20
    assert (got.q_scale(), got.q_zero_point()) == pytest.approx((expected.q_scale(), expected.q_zero_point()))
    assert (got.int_repr().int() - steps).abs().max() <= 1


@pytest.mark.usefixtures("_qnnpack")
@pytest.mark.parametrize("nhwc", [False, True])
@pytest.mark.parametrize("name", QUANTISED)
def test_quantised_layers(name, nhwc):
    assert_within_a_step(*both(QUANTISED[name](), [in_steps(2 * torch.randn(2, 6, 9, 11))], nhwc))


@pytest.mark.usefixtures("_qnnpack")
def test_a_quantised_dense_layer():
    assert_within_a_step(*both(with_weights(quantized.Linear(40, 6), (6, 40)), [in_steps(2 * torch.randn(16, 40))]))


def test_dequantising_and_quantising():
    assert_within_a_step(*both(lambda x: in_steps(x.dequantize(), 0.07, 99), [in_steps(image())], nhwc=True))


@pytest.mark.parametrize("name", ["add", "add_relu", "mul"])
def test_quantised_arithmetic(name):
    def function(a, b):
        return getattr(torch.ops.quantized, name)(a, b, 0.13, 101)

    assert_within_a_step(*both(function, [in_steps(image()), in_steps(image(), 0.03, 140)]))

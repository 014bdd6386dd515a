"""An imported layer computes what PyTorch computes for its source."""

import zipfile
from pathlib import Path

import pytest
import torch
from importing import assert_computes, imported
from support import example
from torch import nn
from torch.nn import functional

from nnbench import InputError, import_workload

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::FutureWarning")]


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def traced(function, *shapes):
    """The cases, the lines about them, the inputs and the output."""
    torch.manual_seed(0)
    module, inputs = Call(function).eval(), tuple(map(torch.randn, shapes))
    lines = import_workload(module, "m.yaml", example_inputs=inputs, force=True)
    return imported("m.yaml")[0], lines, [each.numpy() for each in inputs], module(*inputs).detach().numpy()


IMAGE = (2, 4, 9, 8)
LAYERS = {
    "conv": lambda: nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), (1, 2), 2),
    "same": lambda: nn.Conv2d(4, 4, 3, padding="same", groups=4),
    "deconv": lambda: nn.ConvTranspose2d(4, 3, 3, 2, 1, 1),
    "max": lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True),
    "average": lambda: nn.AvgPool2d((2, 3), padding=1),
    "adaptive": lambda: nn.AdaptiveAvgPool2d((3, 1)),
    "linear": lambda: nn.Linear(8, 5),
    "layer norm": lambda: nn.LayerNorm((9, 8), eps=0.1),
    "group norm": lambda: nn.GroupNorm(2, 4, eps=0.1),
    "nearest": lambda: nn.Upsample(scale_factor=2),
    "bilinear": lambda: nn.Upsample((5, 11), mode="bilinear", align_corners=True),
    "pad": lambda: nn.ReflectionPad2d((1, 2, 3, 0)),
    "softmax": lambda: nn.Softmax(1),
    "leaky": lambda: nn.LeakyReLU(0.2),
    "relu6": nn.ReLU6,
    "hardtanh": nn.Hardtanh,
    "hardsigmoid": nn.Hardsigmoid,
    "gelu": lambda: nn.GELU("tanh"),
    "permute": lambda: lambda x: x.permute(0, -1, 1, 2),
    "slice": lambda: lambda x: x[:, :, :7:2],
    "sum": lambda: lambda x: x.sum((1, -1)),
    "cumsum": lambda: lambda x: x.cumsum(1),
    "topk": lambda: lambda x: x.topk(3).values,
    "conv 3-D": lambda: nn.Conv3d(4, 6, (3, 2, 1), (2, 1, 3), (1, 0, 2), (1, 2, 1), 2),
    "deconv 3-D": lambda: nn.ConvTranspose3d(4, 3, 3, (1, 2, 2), 1, (0, 1, 0)),
    "max 3-D": lambda: nn.MaxPool3d(3, 2, 1),
    "adaptive 3-D": lambda: nn.AdaptiveAvgPool3d(1),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    (case,), lines, (x,), y = traced(layer := LAYERS[name](), (*IMAGE, 5) if "3-D" in name else IMAGE)
    stored = {key: each.numpy() for key, each in getattr(layer, "state_dict", dict)().items()}
    assert not [line for line in lines if "views" not in line]
    assert_computes(case.op, y, x=x, w=stored.get("weight"), scale=stored.get("weight"), bias=stored.get("bias"))


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"scale": 0.7}])
def test_attention_keeps_its_causality_and_kv_heads(options):
    def attend(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)

    (case,), _, (q, k, v), y = traced(attend, (2, 6, 5, 8), (2, 2, 5, 8), (2, 2, 5, 8))
    assert_computes(case.op, y, q=q, k=k, v=v)


def test_a_network_with_a_layer_that_has_no_case():
    block = nn.Sequential(nn.Conv2d(4, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Hardswish(), nn.Dropout(), nn.Mish())
    (case,), lines, _, _ = traced(block, IMAGE)
    assert (case.name, case.op.bias, case.op.activation) == ("function.0", True, "hard_swish")
    assert lines[0].startswith("left out: mish (function.4)")
    assert 0.5 < case.coverage.coverage < 1


@pytest.mark.slow
def test_the_example_in_the_docs():
    exec(example("models#the-whole-model", "python"), names := {})
    assert set(names["rows"]["status"]) == {"ok"}
    names["nnbench"].import_workload(names["model"], "mine.yaml", example_inputs=(torch.ones(1, 3, 32, 32),))
    assert imported("mine.yaml")[0][0].op.activation == "relu"


def test_a_file_is_read_without_its_pickles_or_weights():
    program = torch.export.export(nn.Linear(4, 3), (torch.ones(5, 4),), dynamic_shapes=({0: torch.export.Dim("n")},))
    torch.export.save(program, "whole.pt2")
    with zipfile.ZipFile("whole.pt2") as whole, zipfile.ZipFile("m.pt2", "w") as bare:
        bare.writestr("m/models/model.json", graph := whole.read("whole/models/model.json"))
    (case,), (line,) = imported("m.pt2")
    assert (case.op.batch, case.op.out_channels) == (5, 3)
    assert "those of the example inputs" in line

    data = Path("m.pt2").read_bytes()
    for damaged, message in (
        (data[:-30], "cut short"),
        (b"text", "not a .pt2"),
        (data.replace(b"models", b"others"), "no exp"),
    ):
        Path("m.pt2").write_bytes(damaged)
        with pytest.raises(InputError, match=message):
            imported("m.pt2")
    for text, message in ((graph[:99], "damaged"), (b"[]", "damaged"), (b" " * (10**8 + 1), "limit of 100 MB")):
        with zipfile.ZipFile("m.pt2", "w", zipfile.ZIP_DEFLATED) as bare:
            bare.writestr("m/models/model.json", text)
        with pytest.raises(InputError, match=message):
            imported("m.pt2")


@pytest.mark.parametrize(
    ("source", "inputs", "message"),
    [
        (3, None, "cannot import a value of type int"),
        (nn.ReLU().eval(), None, "add example_inputs"),
        (nn.ReLU(), (torch.ones(2),), "call its eval"),
        (nn.Linear(3, 3).eval(), (torch.ones(2),), "cannot trace Linear"),
    ],
)
def test_what_cannot_be_traced(source, inputs, message):
    with pytest.raises(InputError, match=message):
        import_workload(source, "m.yaml", example_inputs=inputs)
    assert not Path("m.yaml").exists()


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda x, y: torch.add(x, y, alpha=2), "its second operand is not multiplied by alpha=2"),
        (lambda x, y: torch.div(x, y, rounding_mode="floor"), "the model has rounding_mode=floor"),
        (lambda x, y: functional.scaled_dot_product_attention(x, y, y, dropout_p=0.5), "ignores its dropout_p=0.5"),
        (lambda x, y: functional.dropout(x + y, training=True), "ignores its train=true"),
        (lambda x, y: functional.instance_norm(x), "a scale or bias for each channel that the model's lacks"),
        (lambda x, y: x.half().softmax(1, dtype=torch.float32), "its output is float16, and the model's is float32"),
    ],
    ids=range(6),
)
def test_an_argument_that_is_not_followed_is_listed(function, said):
    (line,) = (line for line in traced(function, IMAGE, IMAGE)[1] if line.startswith("approximated"))
    assert line.endswith(said)


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_arguments_that_a_case_can_follow():
    (case,), lines, (x, x2), y = traced(lambda x, y: torch.add(x, y, alpha=-1), IMAGE, IMAGE)
    assert lines == []
    assert_computes(case.op, y, x=x, x2=x2)
    (case,), lines, (x,), y = traced(lambda x: torch.sub(x, 3, alpha=2), IMAGE)
    assert lines == []
    assert_computes(case.op, y, x=x, x2=6)
    assert traced(nn.RMSNorm(8), IMAGE)[0][0].op.epsilon == pytest.approx(torch.finfo().eps)
    lstm = nn.LSTM(8, 4, 2)
    assert traced(nn.Sequential(lstm, Call(lambda y: y[0])), (3, 2, 8))[1] == []

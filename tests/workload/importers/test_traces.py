"""A profiler trace gives the cases of the calls in it, and says what it leaves out."""

import gzip
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from importing import assert_computes, imported, invoke
from torch import nn, profiler
from torch.nn import functional
from torch.testing._internal.two_tensor import TwoTensor

from nnbench import InputError, import_workload
from nnbench.workload.importers.torch.trace import arguments, file
from nnbench.workload.sources import read_workload

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")

IMAGE = (2, 4, 9, 8)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def record(function, *inputs, path="t.json", shapes=True):
    with torch.no_grad(), profiler.profile(record_shapes=shapes) as recorded:
        y = function(*inputs)
    recorded.export_chrome_trace(path)
    return y


def traced(function, *inputs):
    """The cases, the lines about differences, and the output."""
    y = record(function, *inputs)
    cases, lines = imported("t.json")
    return cases, [line for line in lines[2:] if "as views" not in line], y


def failed_product(x):
    with pytest.raises(RuntimeError):
        torch.matmul(x, x)


def left_out():
    """The count and reason of each kind in the last trace."""
    return {each.kind: (each.count, each.reason) for each in read_workload("t.json").omissions}


def event(name, start, time, category="cpu_op", thread=1, **args):
    return {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": thread, "ts": start, "dur": time, "args": args}


def relu(start, time=10, size=8, **changes):
    inputs = {"Input Dims": [[size]], "Input type": ["float"], "Input Strides": [[1]], "Concrete Inputs": [""]}
    return event("aten::relu", start, time, **inputs | changes)


def write(*events):
    Path("t.json").write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))
    return "t.json"


LAYERS = {
    "conv": lambda: nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), (1, 2), 2),
    "same": lambda: nn.Conv2d(4, 4, 3, padding="same", groups=4),
    "deconv": lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2),
    "max": lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True),
    "last window dropped": lambda: nn.MaxPool2d(2, 2, 1, ceil_mode=True),
    "average": lambda: nn.AvgPool2d((2, 3), padding=1, count_include_pad=False),
    "adaptive": lambda: nn.AdaptiveAvgPool2d((3, 1)),
    "group norm": lambda: nn.GroupNorm(2, 4, eps=0.1),
    "nearest": lambda: nn.Upsample(scale_factor=2),
    "bilinear": lambda: nn.Upsample((5, 11), mode="bilinear", align_corners=True),
    "softmax": lambda: nn.Softmax(1),
    "leaky": lambda: nn.LeakyReLU(0.2),
    "hardtanh": lambda: nn.Hardtanh(-0.5, 2),
    "global mean": lambda: lambda x: x.mean((2, 3)),
}
ROW_LAYERS = {
    "linear": lambda: nn.Linear(8, 5),
    "layer norm": lambda: nn.LayerNorm((9, 8), eps=0.1),
    "rms norm": lambda: nn.RMSNorm(8, eps=0.1),
    "reflect": lambda: nn.ReflectionPad2d((1, 2, 3, 0)),
    "zeros": lambda: nn.ZeroPad2d((1, 2, 3, 0)),
    "sum": lambda: lambda x: x.sum((1, -1)),
    "cumsum": lambda: lambda x: x.cumsum(1),
    "topk": lambda: lambda x: x.topk(3).values,
    "conv 3-D": lambda: nn.Conv3d(4, 6, (3, 2, 1), (2, 1, 3), (1, 0, 2)),
    "max 3-D": lambda: nn.MaxPool3d(3, 2, 1),
    "sum of all": lambda: torch.sum,
    "permute": lambda: lambda x: x.permute(0, 3, 1, 2).contiguous(),
}


@pytest.mark.parametrize(
    ("name", "layout"), [*((name, "NCHW") for name in LAYERS | ROW_LAYERS), *((name, "NHWC") for name in LAYERS)]
)
def test_a_case_computes_what_its_call_did(name, layout):
    layer, x = (LAYERS | ROW_LAYERS)[name](), torch.randn((*IMAGE, 5) if "3-D" in name else IMAGE)
    (case,), lines, y = traced(layer, x.to(memory_format=torch.channels_last) if layout == "NHWC" else x)
    stored = {key: each.numpy() for key, each in getattr(layer, "state_dict", dict)().items()}
    assert (lines, case.count, getattr(case.op, "layout", None) or "NCHW") == ([], 1, layout)
    weight, bias = stored.get("weight"), stored.get("bias")
    assert_computes(case.op, y.numpy(), x=x.numpy(), w=weight, scale=weight, bias=bias)


class Network(nn.Module):
    """It has nothing that the import of a graph would fuse."""

    def __init__(self):
        super().__init__()
        self.conv, self.table = nn.Conv2d(4, 4, 3, padding=1), nn.Embedding(10, 8)
        self.norm, self.linear = nn.LayerNorm(8), nn.Linear(8, 8, bias=False)

    def forward(self, x, ids):
        x = functional.max_pool2d(self.conv(self.conv(x)), (3, 1)) + self.table(ids)
        x = functional.scaled_dot_product_attention(self.linear(x), self.linear(x), x, is_causal=True)
        return torch.cat([self.norm(x), functional.silu(x) * 2], 1).softmax(-1)


def test_a_module_has_the_cases_and_counts_of_its_pt2():
    module, inputs = Network().eval(), (torch.randn(IMAGE), torch.tensor([1, 2, 3]))
    import_workload(module, "m.yaml", example_inputs=inputs)
    counts = {case.op: case.count for case in traced(module, *inputs)[0]}
    assert counts == {case.op: case.count for case in imported("m.yaml")[0]}
    assert sum(counts.values()) == 13


@pytest.mark.parametrize("name", arguments.SIGNATURES)
def test_argument_names_are_those_of_pytorch(name):
    packet = getattr(torch.ops.aten, name)
    schemas = [[each.name for each in getattr(packet, key)._schema.arguments] for key in packet.overloads()]
    for form in arguments.SIGNATURES[name]:
        known = [["_" if ours == "_" else own for ours, own in zip(form, each, strict=False)] for each in schemas]
        assert form in known


@pytest.mark.parametrize("flags", [(False, False), (True, False), (False, True), (True, True)])
def test_transposed_operands_are_followed(flags):
    shapes = (2, 3, 4), (2, 4, 5)
    a, b = (
        torch.randn(s).mT.contiguous().mT if flag else torch.randn(s) for s, flag in zip(shapes, flags, strict=True)
    )
    (case,), lines, _ = traced(torch.matmul, a, b)
    op = case.op
    assert (lines, op.batch, op.m, op.k, op.n, op.transpose_a, op.transpose_b) == ([], 2, 3, 4, 5, *flags)


def test_autocast_gives_the_type_that_ran():
    layer = torch.autocast("cpu", torch.bfloat16)(nn.Linear(8, 5).forward)
    cases, _, _ = traced(layer, torch.randn(3, 8))
    assert Counter((case.op.name, case.op.dtype) for case in cases) == {
        ("cast", "float32"): 3,
        ("dense", "bfloat16"): 1,
    }


def test_the_fused_encoder_layer_is_read_from_within():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    cases, _, _ = traced(layer, torch.randn(2, 5, 16))
    flops = [2 * 10 * 16 * (48 + 16 + 32 + 32), 2 * 2 * 2 * 5 * 5 * 16]
    sizes = {"dense": ("batch", "channels", "out_channels"), "matmul": ("batch", "heads", "m", "n", "k")}
    products = (
        c.count * torch.Size(getattr(c.op, k) for k in sizes[c.op.name]).numel() for c in cases if c.op.name in sizes
    )
    assert 2 * sum(products) == sum(flops)
    assert [case.op.out_channels for case in cases if getattr(case.op, "activation", "") == "relu"] == [32]


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (lambda x: functional.gelu(x, approximate="tanh"), "assumed: elementwise (gelu): its GELU is the exact one"),
        (lambda x: x[..., ::2].relu(), "(relu): nnbench ignores the strides of its input"),
        (lambda x: x.mT.softmax(-1), "(softmax): nnbench ignores the strides of its input"),
        (lambda x: x + x[:1].expand(IMAGE), "(add): nnbench ignores the strides of its other"),
        (lambda x: torch.add(x, x, alpha=2), "is not multiplied by alpha=2"),
        (lambda x: x + x.half(), "its tensors have one type"),
        (lambda x: functional.pad(x, (1, 1), value=2), "it pads with zeros"),
        (lambda x: functional.max_pool2d(x, 2, return_indices=True), "it does not give the indices"),
        (lambda x: functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5), "ignores its dropout_p=0.5"),
        (lambda x: torch.cat([x.relu(), x]), "assumed: concat (cat): it has the type of the call before it"),
    ],
)
def test_differences_are_stated(function, line):
    assert line in "\n".join(traced(function, torch.randn(IMAGE))[1])


@pytest.mark.parametrize(
    ("function", "kind", "reason"),
    [
        (lambda x: x.cumprod(1), "cumprod", "no such op"),
        (lambda x: torch.div(x, x, rounding_mode="floor"), "div", "lacks one of its arguments"),
        (lambda x: x.topk(1, 1), "topk", "along the last axis"),
        (lambda x: functional.batch_norm(x, None, None, training=True), "batch_norm", "training mode"),
        (lambda x: x[..., ::2].contiguous(), "copy_", "casts or transposes a whole tensor"),
        (lambda x: functional.linear(x, TwoTensor(x[0, 0], x[0, 0])), "linear", "a tensor subclass runs it"),
        (lambda x: x.double().exp(), "exp", "no float64"),
        (lambda x: x[0, 0].to_sparse() @ x[0, 0].T, "matmul", "sparse"),
        (failed_product, "matmul", "not valid"),
    ],
)
def test_what_has_no_case_is_listed(function, kind, reason):
    record(lambda x: (x.relu(), function(x)), torch.randn(IMAGE))
    assert reason in left_out()[kind][1]


def test_training_steps_count_once_and_without_their_backward_pass():
    layer, x = nn.Linear(8, 8), torch.randn(3, 8)
    handler = profiler.tensorboard_trace_handler("logs", "worker", use_gzip=True)
    schedule = profiler.schedule(wait=0, warmup=1, active=3)
    with profiler.profile(record_shapes=True, schedule=schedule, on_trace_ready=handler) as recorded:
        for _ in range(4):
            layer(layer(x)).sum().backward()
            recorded.step()
    (path,) = Path("logs").iterdir()
    cases, lines = imported(path.rename("t.json"))
    assert [(case.op.name, case.count) for case in cases] == [("dense", 2), ("reduce", 1)]
    assert lines[0] == "The counts are for one step, ProfilerStep#3. All 3 steps make the same calls."
    assert left_out()["backward"][1] == "nnbench has only forward passes"
    assert not [kind for kind in left_out() if "mm" in kind]


def test_the_usual_step_is_chosen_and_the_others_are_named():
    steps = [event(f"ProfilerStep#{number}", 100 * number, 100, "user_annotation") for number in range(1, 6)]
    calls = [relu(0), relu(100, size=4), relu(120), relu(140), relu(200), relu(220, thread=2), relu(300), relu(320)]
    (case,), lines = imported(write(*steps, *calls, relu(400)))
    assert (case.op.channels, case.count) == (8, 2)
    assert lines[0] == (
        "The counts are for one step, ProfilerStep#3. Steps with other calls or arguments are left out: 2 of 4. "
        "Calls outside any step are left out: 1."
    )


def test_coverage_is_the_share_of_the_time():
    write(relu(0, 300), event("my::op", 1000, 600), relu(1100, 500), event("aten::sort", 2000, 100), relu(2010))
    result = invoke("import", "t.json", "-o", "t.yaml")
    assert "The cases cover 80% of the 1.000 ms spent in operators on the CPU." in result.output
    assert "for the whole trace" in Path("t.yaml").read_text()
    (case,), _ = imported("t.yaml")
    assert (case.count, case.coverage.coverage) == (2, pytest.approx(0.8))


def test_a_gpu_trace_is_weighed_by_its_kernels():
    calls = [relu(0, 900), event("aten::clamp_min", 1, 5, **{"External id": 2})]
    calls.append(event("aten::sort", 1000, 5, **{"External id": 3}))
    kernels = [
        event("k", 2000, time, "kernel", 7, **{"External id": link}) for link, time in ((2, 250), (3, 700), (9, 50))
    ]
    _, lines = imported(write(*calls, *kernels, event("ProfilerStep#1", 0, 1, "gpu_user_annotation", 7)))
    assert lines[1] == "The cases cover 25% of the 1.000 ms spent in the GPU's kernels."
    assert list(left_out()) == ["sort", "kernels outside any operator"]


@pytest.mark.parametrize(("name", "category"), [("dynamo", "cpu_op"), ("compile (dynamo_timed)", "user_annotation")])
def test_calls_made_while_compiling_do_not_count(name, category):
    (case,), _ = imported(write(event(name, 0, 100, category), relu(10), relu(200)))
    assert (case.count, list(left_out())) == (1, ["torch.compile"])


def test_a_trace_without_strides_says_so():
    _, lines = imported(write(relu(0, **{"Input Strides": None})))
    assert lines[2] == "assumed: elementwise (relu): its tensors are contiguous, since the trace has no strides"


def test_a_trace_without_shapes_is_refused():
    record(torch.relu, torch.randn(3), shapes=False)
    with pytest.raises(InputError, match=r"t.json: the trace has no shapes; .*record_shapes=True"):
        imported("t.json")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_that_is_cut_off_or_too_large_is_refused(pack, monkeypatch):
    path = Path(write(*map(relu, range(0, 2000, 20))))
    whole = pack(path.read_bytes())
    path.write_bytes(whole[:-20])
    with pytest.raises(InputError, match=r"t.json: the trace is cut off or damaged .*export it again"):
        imported(path)
    path.write_bytes(whole)
    monkeypatch.setattr(file, "MAX_BYTES", 5000)
    with pytest.raises(InputError, match=r"t.json: the trace is larger than the limit .*profile fewer steps"):
        imported(path)


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ([], "has no PyTorch operators"),
        ([relu("soon")], "an event is malformed"),
        ([relu(0, **{"Input type": 3})], "an event is malformed"),
        ([relu(0, size="many")], "its arguments are not valid"),
        ([relu(0, **{"Concrete Inputs": None})], "record it with a newer PyTorch"),
        ([relu(0, **{"Input type": ["Scalar"], "Concrete Inputs": ["exit()"]})], "its arguments are not valid"),
    ],
)
def test_bad_events_are_refused(events, message):
    with pytest.raises(InputError, match=f"t.json: .*{message}"):
        imported(write(*events))


def test_a_folder_of_traces_asks_for_one():
    Path("logs").mkdir()
    Path(write(relu(0))).rename("logs/a.pt.trace.json")
    with pytest.raises(InputError, match=r"name one of them, such as logs.a\.pt\.trace\.json"):
        imported("logs")


def test_reading_needs_no_pytorch():
    code = "import sys; sys.modules['torch'] = None; import nnbench; nnbench.import_workload('t.json', 't.yaml')"
    write(relu(0))
    subprocess.run([sys.executable, "-c", code], check=True)
    assert [case.op.fn for case in imported("t.yaml")[0]] == ["relu"]

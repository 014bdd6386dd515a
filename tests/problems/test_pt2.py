"""The loader of `.pt2` archives computes what the saved module did, and runs nothing that the file says."""

import json
import pickle
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

from nnbench.problems.models import pt2
from nnbench.support.errors import Unsupported
from nnbench.workload.importers.dims import Dims
from nnbench.workload.importers.torch import reader

pytestmark = pytest.mark.slow  # whichever test exports first takes seconds
GRAPH, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"
CONSTANTS = "data/constants/model_constants_config.json"
CODE = "x'\"); open('ran', 'w') #\nopen('ran', 'w')"


class Lambda(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(50, 8), nn.Linear(8, 50)
        self.head.weight = self.table.weight
        self.register_buffer("shift", torch.randn(8, 5)[:, 2], persistent=False)
        self.scale = torch.randn(50)

    def forward(self, ids):
        return self.head(self.table(ids) + self.shift) * self.scale


def cnn():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2))
    module(torch.randn(2, 3, 8, 8))
    return module.to(memory_format=torch.channels_last)


def block(self, x):
    q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4).unbind()
    mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    return x + functional.gelu(mixed.transpose(1, 2).flatten(2), approximate="tanh")


def pieces(self, x, y):
    first, _, last = x.split([1, 2, 3], 1)
    masked = last.masked_fill(last > 0, -torch.inf)
    return torch.einsum("...i,...j->...ij", first, y), *x.max(1), None, masked, x[:, torch.arange(2)]


def wrapped(self, x):
    with torch.no_grad():
        y = x.sin()
    with torch.autocast("cpu", torch.bfloat16):
        return y, x @ y.T


def branch(self, x):
    return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


CASES = {
    "cnn": lambda: (cnn(), torch.randn(2, 3, 8, 8)),
    "tied": lambda: (Tied(), torch.randint(50, (2, 3))),
    "attention": lambda: (Lambda(block, norm=nn.LayerNorm(8), qkv=nn.Linear(8, 24)), torch.randn(2, 5, 8)),
    "lstm": lambda: (nn.LSTM(4, 6, 2), torch.randn(3, 2, 4)),
    "pieces": lambda: (Lambda(pieces), torch.randn(2, 6), torch.randn(2, 3)),
    "bfloat16": lambda: (nn.Linear(4, 3).bfloat16(), torch.randn(2, 4).bfloat16()),
    "wrapped": lambda: (Lambda(wrapped), torch.randn(3, 4)),
    "cond": lambda: (Lambda(branch), torch.randn(3)),
}


@pytest.fixture(autouse=True)
def _nothing_runs(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for owner, name in ((pickle, "load"), (pickle, "loads"), (torch, "load")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("something was unpickled"))
    yield
    assert not Path("ran").exists()


def saved(module, *inputs, decompose=False, path=Path("m.pt2"), **options):
    program = torch.export.export(module.eval(), inputs, **options)
    torch.export.save(program.run_decompositions() if decompose else program, path)
    return path


def assert_same(loaded, module, *inputs):
    expected = [each for each in torch.utils._pytree.tree_leaves(module(*inputs)) if torch.is_tensor(each)]
    outputs = loaded(*filter(torch.is_tensor, inputs))
    assert isinstance(outputs, tuple)
    assert not any(each.requires_grad for each in outputs)
    torch.testing.assert_close(list(outputs), expected)


@pytest.mark.parametrize("name", CASES)
def test_it_computes_what_the_module_did(name):
    module, *inputs = CASES[name]()
    assert_same(pt2.load(saved(module, *inputs)), module, *inputs)


def test_a_decomposed_program():
    module, x = CASES["cnn"]()
    assert_same(pt2.load(saved(module, x, decompose=True)), module, x)


def test_a_decomposed_program_updates_its_buffers():
    module = Lambda(lambda self, x: x * self.count.add_(1))
    module.register_buffer("count", torch.zeros(()))
    loaded = pt2.load(saved(module, torch.ones(()), decompose=True))
    assert [loaded(torch.ones(()))[0].item() for _ in range(2)] == [1, 2]


def test_a_dynamic_batch():
    module = Lambda(lambda self, x: x.reshape(x.shape[0] * 2, -1) / x.shape[0])
    path = saved(module, torch.randn(3, 4), dynamic_shapes=(({0: torch.export.Dim.DYNAMIC},),))
    assert_same(pt2.load(path), module, torch.randn(7, 4))


def test_inputs_that_are_no_tensors_keep_their_values():
    module = Lambda(lambda self, n, x, mode, size, y: x * n + y * size if mode == "add" else x)
    inputs = 3, torch.randn(2), "add", 5, torch.randn(4, 2)
    path = saved(module, *inputs, dynamic_shapes=((None, None, None, torch.export.Dim.DYNAMIC, None),))
    assert_same(pt2.load(path), module, *inputs)
    assert [each.shape for each in reader.read(path, Dims(())).model.feeds] == [(2,), (4, 2)]


def test_every_tensor_goes_to_the_device():
    module, *inputs = CASES["pieces"]()
    loaded = pt2.load(saved(module, *inputs), "meta")
    assert {str(node.kwargs["device"]) for node in loaded.graph.nodes if "device" in node.kwargs} == {"meta"}
    assert all(each.is_meta for each in pt2.load(saved(*CASES["tied"]()), "meta").state_dict().values())


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    module, ids = CASES["tied"]()
    return saved(module, ids, path=tmp_path_factory.mktemp("pt2") / "tied.pt2"), module, ids


def edited(source, changes, method=zipfile.ZIP_STORED):
    """Each change takes a member's bytes, and returns new ones, or None to leave the member out."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile("edited.pt2", "w", method) as new:
        for name in old.namelist():
            if (data := changes.get(name.partition("/")[2], bytes)(old.read(name))) is not None:
                new.writestr(name, data)
    return Path("edited.pt2")


def replacing(old, new):
    def change(data):
        assert json.dumps(old).encode() in data
        return data.replace(json.dumps(old).encode(), json.dumps(new).encode())

    return change


def test_tied_weights_share_their_storage(tied):
    tables = [each for each in pt2.load(tied[0]).parameters() if each.shape == (50, 8)]
    assert len({each.data_ptr() for each in tables}) == 1


def test_token_ids_know_their_table(tied):
    model = reader.read(tied[0], Dims(())).model
    assert (model.format, model.feeds) == ("pt2", (("ids", "int64", (2, 3), 50),))


def test_it_can_be_compiled(tied):
    assert_same(torch.compile(pt2.load(tied[0]), backend="aot_eager", fullgraph=True), *tied[1:])


def test_an_archive_from_a_gpu_loads_on_the_cpu():
    module, *inputs = CASES["pieces"]()
    assert_same(pt2.load(edited(saved(module, *inputs), {GRAPH: replacing("cpu", "cuda")})), module, *inputs)


@pytest.mark.parametrize("name", ["ids", "linear", "p_head_bias", "head.bias"])
def test_names_do_not_reach_the_code(tied, name):
    members = (GRAPH, WEIGHTS) if "." in name else (GRAPH,)
    loaded = pt2.load(edited(tied[0], dict.fromkeys(members, replacing(name, CODE))))
    assert "open" not in loaded.code
    assert_same(loaded, *tied[1:])


@pytest.mark.parametrize(
    "target",
    [
        *("builtins.open", "torch.load", "_operator.attrgetter", "torch.ops.mine.linear.default", CODE),
        *(f"torch.ops.aten.{each}" for each in ("from_file.default", "save.default", "_print.default", "add.__call__")),
        "torch.ops.higher_order.print",
    ],
)
def test_other_targets_are_refused(tied, target):
    with pytest.raises(Unsupported, match=r"does not run|higher-order operator"):
        pt2.load(edited(tied[0], {GRAPH: replacing("torch.ops.aten.linear.default", target)}))


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        (GRAPH, replacing("bias", CODE), "has no argument"),
        (GRAPH, replacing({"as_tensor": {"name": "add"}}, {"as_tensor": {"name": CODE}, "as_int": 1}), "damaged"),
        (GRAPH, replacing("tensor_constant", "custom_obj"), "custom objects"),
        (WEIGHTS, replacing(False, True), "is pickled"),
        (CONSTANTS, replacing(False, True), "is pickled"),
        (WEIGHTS, lambda _: None, "weights are pickled"),
        (WEIGHTS, replacing({"as_int": 50}, {"as_int": 10**12}), "does not fit"),
        (WEIGHTS, replacing({"as_int": 0}, {"as_int": 1}), "does not fit"),
        (WEIGHTS, replacing({"as_int": 1}, {"as_int": -1}), "does not fit"),
        ("data/weights/weight_0", lambda data: data[:-1], "does not fit"),
        ("data/weights/weight_0", lambda _: bytes(10**7), "unpacks to over 20 times"),
    ],
)
def test_what_is_not_plain_is_refused(tied, member, change, message):
    with pytest.raises(Unsupported, match=message):
        pt2.load(edited(tied[0], {member: change}, zipfile.ZIP_DEFLATED))


@pytest.mark.parametrize("kind", ["as_string", "as_int", "as_float", "as_ints", "as_scalar_type", "as_operator"])
def test_text_in_an_argument_is_refused(tied, kind):
    ids = {"name": "indices", "arg": {"as_tensor": {"name": "ids"}}, "kind": 1}
    with pytest.raises(Unsupported, match=r"has the argument|damaged|scalar type"):
        pt2.load(edited(tied[0], {GRAPH: replacing(ids, ids | {"arg": {kind: CODE}})}))

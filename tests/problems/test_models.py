"""Coverage, a whole model beside its layers, and the caches that a network is timed with."""

import random
from pathlib import Path

import numpy as np
import pytest
from importing import Net
from litert_models import small
from support import INSTANT, cli, failures

import nnbench
from nnbench import InputError
from nnbench.backends.common import rotation
from nnbench.backends.common.eviction import eviction_bytes
from nnbench.checking.bisection import first_differing
from nnbench.checking.comparator import Tolerance
from nnbench.checking.norm import distance
from nnbench.measure.sampling import Span
from nnbench.problems.base import Part
from nnbench.problems.ops import Attention, Dense
from nnbench.runner.job import prepare

slow = pytest.mark.slow
PAIR = ["-b", "numpy", "-b", "onnxruntime", "-c", "instant.yaml"]


@pytest.fixture(autouse=True)
def _config(workload):
    workload(INSTANT, "instant.yaml")


def model(last="Relu"):
    net = Net()
    y = net.Gather(net.draw(11, 32), net.input(values=np.zeros((1, 6), "int64"), declared=["batch", 6]), name="table")
    y = net.Tanh(
        net.MatMul(net.Softmax(net.MatMul(y, net.draw(32, 32), name="first"), name="middle"), net.draw(32, 16))
    )
    getattr(net, last)(y)
    return str(net.save())


def flat(text):
    return " ".join(text.split())


@slow
def test_a_sum_that_lacks_much_of_its_model_names_no_winner(require):
    net = Net()
    net.Tanh(net.Relu(net.Einsum(net.input(8, 64), net.draw(64, 256), equation="ij,jk->ik")))
    nnbench.import_workload(net.save(), "m.yaml")
    done = cli("run", "m.yaml", *PAIR, "--no-whole-model", "-o", "r.csv")
    coverage = nnbench.read_results("r.csv")["coverage"]
    assert coverage.nunique() == 1
    assert 0 < coverage[0] < 0.3
    cli("report", "r.jsonl", "-o", "r.html")
    for text in (done.stdout, cli("compare", "r.csv").stdout, Path("r.html").read_text("utf-8")):
        assert "since none ran the model itself. The sums of layers cover under 90% of the model" in flat(text)
        assert "These have no case: Einsum" in flat(text)
        assert "sum of layers (" in text
    totals = nnbench.compare("r.csv").query("scope == 'total'")
    assert not totals["fastest"].any()
    assert list(totals["coverage"]) == [coverage[0]] * 2
    assert "% of the model)" in cli("compare", "r.csv", "r.csv").stdout
    assert nnbench.run("r.csv", backend="numpy", check_only=True)["coverage"].tolist() == [coverage[0]] * 2


@slow
def test_a_sum_of_every_layer_is_still_only_an_estimate():
    text = flat(cli("run", model(), "-b", "numpy", "-c", "instant.yaml").stdout)
    assert "No backend is named fastest, since none ran the model itself. As an estimate, its layers sum to" in text


@slow
def test_selecting_cases_lowers_the_coverage_and_a_written_workload_has_none():
    every = nnbench.run([model(), "norm"], backend="numpy", check_only=True).set_index("case")
    assert every["coverage"].isna().tolist() == [False] * (len(every) - 1) + [True]
    assert every["work_share"].sum() == pytest.approx(1)
    one = nnbench.run(model(), backend="numpy", check_only=True, only=["first"])
    assert one["coverage"].item() == pytest.approx(every["work_share"]["first"], abs=1e-4)


@slow
def test_the_real_latency_decides_and_is_in_no_total(require):
    nnbench.import_workload(model(), "folder/m.yaml")
    done = cli("run", "folder/m.yaml", *PAIR, "-b", require("openvino"), "-o", "r.csv")
    rows = nnbench.read_results("r.csv")
    whole, layers = rows.query("op == 'model'").set_index("backend"), rows.query("op != 'model'")
    assert whole["status"].to_dict() == {"onnxruntime": "ok", "openvino": "ok"}
    assert whole["rounds"]["openvino"] == 2
    assert whole["samples"].min() > layers["samples"].max()
    assert f"Fastest correct: {whole['median_us'].idxmin()}," in flat(done.stdout)
    assert rows["op"][0] == "model"
    cli("report", "r.csv", "-o", "r.html")
    assert '<th class="figure">first run</th>' in Path("r.html").read_text("utf-8")
    totals = nnbench.compare("r.csv").query("scope == 'total'").set_index("backend")["median_us"]
    sums = (layers["median_us"] * layers["count"]).groupby(layers["backend"]).sum()
    assert totals.to_dict() == pytest.approx(sums.to_dict())
    assert (nnbench.compare("r.csv", "r.csv").query("scope == 'total'")["before_us"].sum()) == pytest.approx(sums.sum())


@slow
@pytest.mark.parametrize("name", ["litert", pytest.param("iree", marks=pytest.mark.full)])
def test_the_other_runtimes_load_a_model(name, require):
    source = small() if name == "litert" else model()
    frame = nnbench.run(source, backend=require(name), whole_model=True, check_only=True).query("op == 'model'")
    assert frame["status"].item() == "ok"


@slow
def test_a_wrong_model_names_its_first_wrong_layer(require, monkeypatch):
    """No runtime is wrong on demand, so ONNX Runtime's optimised sessions are given a softmax on another axis."""
    Path("sitecustomize.py").write_text(
        "import onnx, onnxruntime as ort\n"
        "class Faulty(ort.InferenceSession):\n"
        "    def __init__(self, source, options, providers):\n"
        "        model = onnx.load(source) if isinstance(source, str) else onnx.load_from_string(source)\n"
        "        for node in model.graph.node:\n"
        "            if node.name == 'middle' and int(options.graph_optimization_level):\n"
        "                node.attribute.append(onnx.helper.make_attribute('axis', 1))\n"
        "        super().__init__(model.SerializeToString(), options, providers)\n"
        "ort.InferenceSession = Faulty\n"
    )
    flags = ["-b", require("onnxruntime"), "--whole-model", "--check-only", "-o", "r.csv"]
    assert cli("run", model(), *flags, env={"PYTHONPATH": str(Path.cwd())}).returncode == 1
    (row,) = nnbench.read_results("r.csv").query("status != 'ok'").itertuples()
    assert (row.op, row.status) == ("model", "wrong")
    assert "relative L2 error" in row.message
    assert row.message.endswith("the first layer that differs is middle (Softmax)")


@slow
def test_the_users_inputs_are_those_that_run(require):
    net = Net()
    net.Relu(net.input(2, 3))
    np.savez("mine.npz", x0=-np.ones((2, 3)))
    options = {"backend": require("onnxruntime"), "whole_model": True, "check_only": True}
    drawn, given = (nnbench.run(net.save(), **options, **more).iloc[0] for more in ({}, {"model_inputs": "mine.npz"}))
    assert (drawn["status"], given["status"]) == ("ok", "unchecked")
    assert drawn["case_id"] != given["case_id"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workload": "norm"}, "needs an ONNX, .tflite, .pt2, GGUF or Hugging Face model"),
        ({"set": {"dtype": "float16"}}, "makes other layers than the model's"),
        ({"backend": "numpy"}, "add -b onnxruntime"),
        ({"whole_model": False, "compare_to": "net.onnx"}, "remove --no-whole-model"),
        ({"compare_to": "absent.onnx"}, "no such file"),
        ({"model_inputs": "wide.npz"}, r"has shape \(1, 7\), but the model takes \(1, 6\)"),
        ({"model_inputs": "other.npz"}, "no input 'x1'; did you mean x0|no input 'x1'"),
        ({"model_inputs": "absent.npz"}, "cannot be read"),
    ],
)
def test_what_a_whole_model_cannot_do(options, message):
    np.savez("wide.npz", x0=np.zeros((1, 7), int))
    np.savez("other.npz", x1=np.zeros((1, 6), int))
    options = {"workload": model(), "whole_model": True, "check_only": True} | options
    with pytest.raises(InputError, match=message):
        nnbench.run(options.pop("workload"), **options)


def test_the_distance_between_outputs():
    y, limit = np.full(100, 2.0), Tolerance(0.0, 0.1)
    assert distance({"y": 1.05 * y}, {"y": y}, limit).err_ratio == pytest.approx(0.5)
    for wrong in (1.2 * y, y[1:], np.append(y[1:], np.nan), 0 * y):
        assert distance({"a": y, "y": wrong}, {"a": y, "y": y}, limit).message.startswith("y ")


def test_bisection_finds_the_planted_layer_in_any_graph():
    rng = random.Random(0)
    for _ in range(200):
        layers, faulty = [], rng.randrange(40)
        spoilt = {faulty}
        for number in range(40):
            sources = rng.sample(range(number)[-6:], min(number, rng.randint(1, 2)))
            layers.append(Part(number, None, tuple(sources)))
            spoilt |= {number} if spoilt & set(sources) else set()
        assert first_differing(layers, lambda part, spoilt=spoilt: part.label in spoilt).label == faulty
    assert first_differing(layers, lambda _: False) is None


class Copy:
    resident, max_copies, max_batch = True, 32, 256

    def run_in_turn(self, others, cold):
        self.evicted = cold
        return Span(3.0 * (len(others) + 1), None)


@pytest.mark.parametrize(("share", "copies", "evicted"), [(2, 1, False), (0.11, 10, False), (0.001, 32, True)])
def test_a_rotation_leaves_nothing_in_the_caches(share, copies, evicted):
    op = Dense(channels=64, out_channels=int(share * eviction_bytes(False) / 4 / 66))
    turns = rotation.all_cold(first := Copy(), op, eviction_bytes(False), lambda shared: Copy())
    assert turns.run_cold().wall == 3
    assert (len(turns.others) + 1, first.evicted) == (copies, evicted)


def test_only_weights_and_a_kv_cache_are_kept_out_of_the_caches():
    def shared(op, cpu=False):
        asked = []
        turns = rotation.weights_cold(Copy(), op, 2**20, lambda names: asked.append(names) or Copy(), cpu)
        return turns and asked

    assert shared(Dense(channels=64, out_channels=64)) == [["x", "y"]] * 7
    assert shared(Dense(channels=64, out_channels=64), cpu=True) == [["x", "y"]]
    assert shared(Attention(heads=2, head_size=8, queries=1, keys=99)) == [["q", "y"]] * 7
    assert shared(Attention(heads=2, head_size=8, queries=99)) is None
    assert shared(Dense(channels=1024, out_channels=1024)) is None


def test_networks_alone_have_their_weights_in_memory_by_default():
    def caches(**flags):
        job = prepare(["resnet50", "norm", model()], [], flags, {})
        return {case.workload: job.cache_of(case) for case in job.cases}

    assert caches() == {"resnet50": "weights", "norm": "warm", "net": "weights"}
    assert set(caches(cache="warm").values()) == {"warm"}
    assert set(caches(cache="weights").values()) == {"weights"}


@slow
@pytest.mark.parametrize("name", ["opencl", "vulkan", "gles", "webgpu"])
def test_copies_that_share_activations_as_on_a_gpu(name, require, in_workers, timed):
    in_workers(
        "from nnbench.backends.common import rotation\nplain = rotation.weights_cold\n"
        "rotation.weights_cold = lambda *given: plain(*given[:-1], False)\n"
    )
    sizes = {"batch": 1, "channels": 4096, "out_channels": 8}
    frame = nnbench.run("dense", set=sizes, backend=require(name), cache="weights", **timed)
    assert (failures(frame), frame["cache"].item()) == ([], "weights")


@slow
@pytest.mark.parametrize("cache", ["rotate", "weights"])
def test_rotated_rows(cache, require, workload):
    names = [
        "numpy",
        "opencl",
        "vulkan",
        "gles",
        "webgpu",
        "torch",
        "onnxruntime",
        "openvino",
        "ncnn",
        "litert",
        "iree",
    ]
    cases = workload([{"op": "dense", "channels": 64, "out_channels": 32}])
    frame = nnbench.run(
        cases, backend=[*map(require, [*names, "clblast"])], config="instant.yaml", cache=cache, rounds=1
    )
    assert failures(frame) == []
    assert set(frame["cache"]) == {cache}
    assert (frame["median_us"] > 0).all()

"""A model that runs whole: its check, its trace, its turns and its figures."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from importing import Net, imported
from onnx import helper
from support import INSTANT, cases_of, cli, failures

import nnbench
from nnbench import InputError
from nnbench.checking.comparator import Leeway
from nnbench.checking.norm import NormComparator
from nnbench.measure.percentiles import percentiles
from nnbench.measure.sampling import Samples
from nnbench.problems.models import onnx as onnx_file
from nnbench.results.records import Round
from nnbench.runner.adaptive_rounds import AdaptiveRounds, samples_wanted
from nnbench.runner.job import prepare
from nnbench.stats.pairs import clearly_ahead

slow = pytest.mark.slow
BOTH = {"backend": ["onnxruntime", "openvino"], "check_only": True}
BROKEN_GELU = """
import onnx, onnxruntime as ort
class Broken(ort.InferenceSession):
    def __init__(self, source, *rest):
        model = onnx.load(source) if isinstance(source, str) else onnx.load_from_string(source)
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Gelu", "Relu")
        super().__init__(model.SerializeToString(), *rest)
ort.InferenceSession = Broken
"""


def block(net, x, name=""):
    return net.Gelu(net.MatMul(x, net.draw(64, 64) / 8), name=name)


def plain():
    net = Net()
    block(net, block(net, net.input(8, 64, declared=["batch", 64]), "first"))
    return str(net.save())


def random():
    net = Net()
    mean = block(net, net.input(8, 64), "before")
    block(net, net.Add(mean, net.RandomNormalLike(mean)), "after")
    return str(net.save())


def chaotic():
    """Each sine multiplies an error by about twenty."""
    net = Net()
    y = block(net, net.input(8, 64))
    for _ in range(8):
        y = net.Sin(net.MatMul(y, net.draw(64, 64) * 4))
    return str(net.save())


def stepped():
    """The output's length is a rounded sum, as that of speech is."""
    net = Net()
    y = block(net, net.input(8, 64))
    length = net.Cast(net.Ceil(net.ReduceSum(net.Abs(net.Add(y, net.RandomNormalLike(y))), keepdims=0)), to=7)
    net.Relu(net.Cast(net.Range(np.int64(0), length, np.int64(1)), to=1))
    return str(net.save(y))


def branches():
    net, graphs = Net(), {}
    x, flag = net.input(8, 64), net.input(values=np.ones(1, bool))
    for name, count in (("then_branch", 1), ("else_branch", 3)):
        start, y = len(net.nodes), x
        for _ in range(count):
            y = block(net, y)
        graphs[name] = helper.make_graph(net.nodes[start:], name, [], [helper.make_tensor_value_info(y, 1, None)])
    net.If(flag, **graphs)
    del net.nodes[:-1]
    return str(net.save())


def sized_by_an_input():
    net = Net()
    rows = net.Slice(net.input(40, 64), np.array([0]), net.input(values=np.array([40])))
    block(net, rows)
    return str(net.save())


def whole(frame):
    return frame.query("op == 'model'").set_index("backend")


@slow
@pytest.mark.parametrize("make", [plain, random, chaotic, stepped])
def test_a_broken_runtime_is_the_one_blamed(make, require, in_workers):
    require("openvino")
    in_workers(BROKEN_GELU)
    rows = whole(nnbench.run(make(), only="whole model", **BOTH))
    assert rows["status"].to_dict() == {"onnxruntime": "wrong", "openvino": "ok"}
    assert ("pieces" in rows["tolerance"]["openvino"]) == (make is not plain)
    assert make is not plain or rows["message"]["onnxruntime"].endswith("first layer that differs is first (Gelu)")


@pytest.mark.parametrize("make", [random, chaotic, stepped])
def test_pieces_pass_a_sound_runtime_and_show_a_fault_in_any_node(make):
    import onnxruntime as ort

    model = cases_of(make())[0].problem
    comparator = NormComparator(model, model.own_inputs(0), None)

    def verdict(proto):
        session = ort.InferenceSession(proto.SerializeToString())
        return comparator.compare_pieces(dict(enumerate(session.run(None, comparator.pieces.own_inputs(0))))).message

    assert not verdict(onnx_file.read(comparator.pieces))
    kinds = [node.op_type for node in onnx_file.read(comparator.pieces).graph.node]
    assert "RandomNormalLike" not in kinds
    for at in (at for at, kind in enumerate(kinds) if kind in ("Gelu", "Sin")):
        proto = onnx_file.read(comparator.pieces)
        proto.graph.node[at].op_type = "Tanh"
        assert "from the piece that ends at" in verdict(proto)
    nans = {name: np.full(each.shape, np.nan) for name, each in comparator.values.items()}
    assert "NaN" in comparator.compare(nans, Leeway()).message


@slow
def test_a_model_that_the_reference_cannot_run_is_unchecked_and_timed(require, timed):
    net = Net()
    net.Inverse(net.Add(net.input(4, 4), 9 * np.eye(4, dtype="f")), domain="com.microsoft")
    row = whole(nnbench.run(net.save(), backend=require("onnxruntime"), **timed)).iloc[0]
    assert (row["status"], row["median_us"] > 0) == ("unchecked", True)
    assert "the reference has no com.microsoft.Inverse" in row["message"]


@slow
def test_the_layers_are_those_of_the_branch_that_is_taken(require):
    np.savez("else.npz", x1=[False])
    for inputs, count in ((None, 1), ("else.npz", 3)):
        frame = nnbench.run(branches(), backend=require("onnxruntime"), check_only=True, model_inputs=inputs)
        assert failures(frame) == []
        assert list(zip(frame["op"], frame["count"], strict=True)) == [("model", 1), ("dense", count)]
    assert "with x1 true" in imported(branches())[1][-1]


@slow
def test_values_that_decide_the_work_are_asked_for(require):
    with pytest.raises(InputError, match=r"values of x1, .* --model-inputs"):
        nnbench.run(sized_by_an_input())
    np.savez("mine.npz", x1=[25])
    nnbench.import_workload("net.onnx", "folder/w.yaml", model_inputs="mine.npz")
    frame = nnbench.run("folder/w.yaml", backend=require("onnxruntime"), check_only=True).set_index("op")
    assert failures(frame.reset_index()) == []
    assert frame["batch"]["dense"] == 25
    assert (frame["input_shapes"]["model"], frame["output_shapes"]["model"]) == ("x0 [40x64], x1 [1]", "y2 [25x64]")


def test_the_inputs_give_the_dynamic_sizes():
    np.savez("mine.npz", x0=np.ones((5, 64)))
    assert cases_of(plain(), model_inputs="mine.npz")[0].problem.dim == ("batch=5",)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"backend": "numpy"}, "add -b onnxruntime"),
        ({"remote": "local://", "backend": "opencl"}, "add -b onnxruntime"),
        ({}, "--set batch=2"),
    ],
)
def test_a_default_gives_way_with_a_note_where_the_flag_is_refused(options, reason):
    arguments = [plain()], ["batch=2"] * (not options), options | {"dry_run": True}
    job = prepare(*arguments, {})
    assert all(case.problem.name != "model" for case in job.cases)
    assert reason in job.left_out[-1]
    with pytest.raises(InputError, match=reason):
        prepare(*arguments[:2], arguments[2] | {"whole_model": True}, {})


def test_only_selects_the_model_as_any_other_case():
    assert [each.name for each in cases_of(plain(), only="y0")] == ["y0"]
    assert [each.name for each in cases_of(plain(), only="whole*")] == ["whole model"]


@slow
def test_compare_to_says_how_far_and_where(require):
    net = Net()
    net.Tanh(block(net, block(net, net.input(8, 64))))
    net.save().rename("old.onnx")
    net.constants[1].CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(net.constants[1]).round(1), "c1"))
    options = {"backend": require("onnxruntime"), "check_only": True, "only": "whole model", "compare_to": "old.onnx"}
    row = nnbench.run(net.save(), **options).iloc[0]
    net.values = cases_of("net.onnx")[0].problem.own_inputs(0)
    after = net.run()
    net.constants[1].CopyFrom(onnx.load("old.onnx").graph.initializer[1])
    before = net.run()
    assert row["status"] == "ok"
    assert row["output_error"] == pytest.approx(np.linalg.norm(after - before) / np.linalg.norm(before), rel=1e-3)
    assert "they part at y2, and the gap grows most at y2" in row["message"]
    with pytest.raises(InputError, match="its inputs are"):
        nnbench.run(plain(), **options)


@slow
def test_sweeps_over_dim_and_threads_have_each_their_figures(require, workload):
    flags = ["-b", require("onnxruntime"), "--dim", "batch=2,16", "--threads", "1,2", "--model-time", "0.5"]
    done = cli("run", plain(), *flags, "-c", workload(INSTANT, "c.yaml"), "-o", "r.csv")
    assert done.returncode == 0
    rows = nnbench.read_results("r.csv").query("op == 'model'")
    points = [(f"net batch={batch}", threads) for batch in (2, 16) for threads in (1, 2)]
    assert list(zip(rows["workload"], rows["threads"], strict=True)) == points
    assert ((rows["min_us"] < rows["p90_us"]) & (rows["p90_us"] < rows["p99_us"])).all()
    assert (rows["peak_memory_bytes"] > 0).all()
    for text in (done.stdout, cli("compare", "r.csv").stdout):
        assert " ".join(text.split()).count("The model ran on onnxruntime threads=") == 2
    assert len(nnbench.compare("r.csv", "r.csv").query("scope == 'case' and verdict == 'added'")) == 0


@slow
def test_peak_memory_is_that_of_the_model(require, timed):
    net, size = Net(), 2**25
    net.ReduceSum(net.Sin(net.Tile(net.input(1024), np.array([size // 1024]))))
    row = nnbench.run(net.save(), backend=require("onnxruntime"), only="whole model", **timed).iloc[0]
    assert 4 * size < row["peak_memory_bytes"] < 20 * size


@slow
def test_ab_compares_the_two_sides_outputs(workload):
    for name, scale in (("exact", 1), ("off", 1 + 2**-22)):
        Path(f"{name}.py").write_text(f"def kernel(x):\n    return x.clip(0) * {scale}\n")
        workload(f"name: mine\nop: elementwise\nbackend: numpy\nsource: {name}.py\nentry: kernel\n", f"{name}.yaml")
    sides = ["--before", "NNBENCH_KERNEL_FILE=exact.yaml", "--after", "NNBENCH_KERNEL_FILE=off.yaml"]
    cases = workload([{"op": "elementwise", "fn": "relu", "channels": 999}])
    done = cli("ab", cases, "-b", "numpy", *sides, "--check-only", "--no-strict", "--rtol", "1e-5", "-o", "ab")
    errors = nnbench.read_results("ab/after.csv").set_index("implementation")["output_error"]
    assert errors.to_dict() == {"builtin": 0, "mine": pytest.approx(2**-22, rel=0.2)}
    assert "outputs differ in 1 of 2 rows" in done.stdout


def test_pairing_sees_through_drift_and_names_no_false_leader():
    rng = np.random.default_rng(0)

    def leads(ratio):
        drift = np.exp(rng.normal(0, 0.2, 14))
        return clearly_ahead(*(each * drift * np.exp(rng.normal(0, 0.01, 14)) for each in (1, ratio)))

    assert np.mean([leads(1.04) for _ in range(100)]) > 0.95
    assert np.mean([leads(1.0) for _ in range(300)]) < 0.02


def rounds(*medians_us, runs=5):
    samples = (Samples(batch=1, wall_us=[x] * runs, device_us=[], timer_agrees=False, launch_us=x) for x in medians_us)
    return [Round(case=0, target=0, round=at, samples=each) for at, each in enumerate(samples)]


def test_only_the_leader_and_its_close_rivals_get_more_turns():
    rows = {0: rounds(100, 104, 98), 1: rounds(103, 101, 99), 2: rounds(300, 310, 295)}

    def undecided(rows, **flags):
        adaptive = AdaptiveRounds(prepare(["norm"], [], flags, {}), lambda: rows)
        assert adaptive.undecided(1) == []
        return adaptive.undecided(3)

    assert undecided(rows) == [0, 1]
    assert undecided({0: rows[0], 2: rows[2]}) == []
    assert undecided(rows, model_time=0) == undecided(rows, rounds=3) == []


def test_a_percentile_is_sought_only_within_the_budget_and_given_only_with_enough_runs():
    job = prepare(["norm"], [], {}, {})
    assert [samples_wanted(job, rounds(each, runs=10)) for each in (5e4, 5e5, 5e6)] == [145, 10, 5]
    assert [percentiles(range(1, runs + 1)) for runs in (29, 101, 301)] == [(None, None), (91, None), (271, 298)]


@slow
def test_a_runtime_says_when_it_ships_with_looser_arithmetic(require, in_workers):
    """Only some processors make OpenVINO choose bfloat16, so its default is set as theirs is."""
    in_workers(
        "import sys\nsys.modules['openvino_telemetry'] = None\nimport openvino as ov\nplain = ov.Core.get_property\n"
        "ov.Core.get_property = lambda *a: ov.Type.bf16 if a[-1] == 'INFERENCE_PRECISION_HINT' else plain(*a)\n"
    )
    row = nnbench.run(plain(), backend=require("openvino"), only="whole model", check_only=True).iloc[0]
    assert (row["status"], row["variant"]) == ("ok", "f32")
    assert "as shipped, OpenVINO computes in bfloat16" in row["message"]


@slow
@pytest.mark.parametrize("command", [["ab"], ["peak"], ["conform"], ["debug", "-o", "d"], ["run", "--tune"]])
def test_a_sweep_over_threads_is_refused_where_it_would_be_ignored(command):
    done = cli(*command, "--threads", "1,2")
    assert (done.returncode, "takes one number of threads" in done.stderr) == (2, True)


def test_two_models_of_one_name_stay_apart():
    for folder in ("v1", "v2"):
        Path(folder).mkdir()
        Path(plain()).rename(f"{folder}/model.onnx")
    assert {each.workload for each in cases_of("v1/model.onnx", "v2/model.onnx")} == {"v1-model.onnx", "v2-model.onnx"}

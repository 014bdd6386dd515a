"""`nnbench import`, and the other commands on its sources."""

import random
from pathlib import Path

import pytest
import yaml
from importing import Net, imported, invoke
from shapes import every_kind
from support import cli

from nnbench.problems.ops import OPS
from nnbench.workload.importers import import_workload, writer
from nnbench.workload.importers.mapping.findings import Findings


@pytest.fixture
def model():
    net = Net()
    y = net.input(1, 3, 8, 8, declared=["batch", 3, 8, 8])
    for _ in range(2):
        y = net.Relu(net.Conv(y, net.draw(3, 3, 3, 3), pads=[1] * 4, name="/body/Conv"))
    net.Softsign(y, name="last")
    return str(net.save())


def test_the_file_is_short_and_says_what_it_lacks(model):
    done = invoke("import", model, "-o", "new/net.yaml", "--dim", "batch=4")
    line = "left out: Softsign (last): nnbench has no such op (22.5% of the work)"
    wrote = "Wrote new/net.yaml: 1 case for 2 layers, which are an estimated 77.5% of the model's work"
    assert (done.exit_code, done.output) == (0, f"{line}\n{wrote}\n")
    assert Path("new/net.yaml").read_text().splitlines() == [
        "description: The distinct layers of the ONNX model net.onnx at batch=4",
        f"# {line}",
        "# folded into the cases: Relu x2",
        'model: {file: "../net.onnx", dim: [batch=4]}',
        "left_out:",
        "  - {kind: Softsign, share: 0.225, reason: nnbench has no such op}",
        "defaults: {dtype: float32, layout: NCHW, batch: 4}",
        "cases:",
        "  - {name: body, op: conv, channels: 3, height: 8, width: 8, out_channels: 3, kernel: 3, pad: 1, "
        "bias: false, activation: relu, count: 2}",
    ]
    assert imported("new/net.yaml")[0] == imported(model, "batch=4")[0]
    assert invoke("list", model, "--dim", "batch=4").output == f"{line}\n" + invoke("list", "new/net.yaml").output
    assert import_workload(model, "api.yaml", dims={"batch": 4}) == [line]


def test_any_case_and_any_name_survive_the_file():
    rng, findings = random.Random(0), Findings(Path("source"), "a\ncases: [] # \udc80")
    for case in every_kind(1) + every_kind(2):
        values = {key: value for key, value in case.items() if key not in ("name", "op")}
        if "y_scale" in OPS[case["op"]].model_fields:
            values["y_scale"] = rng.random()
        name = "".join(rng.choices("ab1 :,#{}[]&*!|>'\"%@`\\-?\n\x1b\u2028é😀", k=rng.randint(0, 4)))
        findings.add(name, OPS[case["op"]].model_validate(values), "", rng.randint(1, 2))
        findings.note("left out", name, name, "why")
    writer.write(findings, Path("w.yaml"))
    assert [(c.name, c.op.identity(), c.count) for c in imported("w.yaml")[0]] == [
        (c.name, c.op.identity(), c.count) for c in findings.cases
    ]
    assert list(yaml.safe_load(Path("w.yaml").read_bytes())) == ["description", "cases"]


def test_an_output_is_replaced_only_by_force_and_success(model):
    Path("w.yaml").write_text("mine")
    refused = invoke("import", model, "-o", "w.yaml", "--dim", "batch=1")
    assert (refused.exit_code) == (2)
    assert "--force" in refused.output
    assert invoke("import", model, "-o", "w.yaml", "--force", "--dim", "bach=1").exit_code == 2
    assert invoke("import", model, "-o", model, "--force", "--dim", "batch=1").exit_code == 2
    assert invoke("import", model, "-o", "w.yaml/inner.yaml", "--dim", "batch=1").exit_code == 2
    assert Path("w.yaml").read_text() == "mine"
    assert invoke("import", model, "-o", "w.yaml", "--force", "--dim", "batch=1").exit_code == 0
    assert len(imported("w.yaml")[0]) == 1


@pytest.mark.parametrize("name", ["m.onnx", "m.tflite", "shapes", "m.txt"])
@pytest.mark.parametrize("content", [b"", b"Dear reader,\n", b"\x89PNG\r\n\x1a\n\0\0\xff", b"# 3x3\n", None])
def test_an_empty_or_unrelated_file_leaves_no_output(name, content):
    if content is not None:
        Path(name).write_bytes(content)
    done = invoke("import", name, "-o", "out/w.yaml")
    assert (done.exit_code) == (2)
    assert done.output.startswith(f"error: {name}")
    assert not (Path("out").exists())


def test_workloads_are_still_read_as_workloads(workload):
    Path("resnet50").mkdir()
    assert imported("resnet50")[0][0].name == "conv1"
    assert len(imported(workload("description: |\n  3x3 layers\ncases:\n- {op: norm, channels: 4}", "mine"))[0]) == 1


def test_run_takes_a_source():
    Path("shapes").write_text('ic3ih8oc4kh3n"first*2"\n')
    done = cli("run", "shapes", "-b", "numpy", "--check-only", "-s", "batch=3", "-o", "r.csv")
    assert (done.returncode) == (0)
    assert "first" in done.stdout

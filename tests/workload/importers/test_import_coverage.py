"""Coverage is a number only while the model's work is known and the cases are still its layers."""

from pathlib import Path

import pandas as pd
import pytest
from importing import Net, invoke
from support import cases_of

import nnbench
from nnbench.problems.coverage import Coverage


def coverages(*sources, **options):
    return {case.coverage and case.coverage.coverage for case in cases_of(*sources, **options)}


def known():
    net = Net()
    net.Softmax(net.MatMul(net.input(4, 16), net.draw(16, 8), name="first"))
    return str(net.save())


def stretched():
    """As in a speech model, the data decides how long the last layers' input is."""
    net = Net()
    y = net.Softsign(net.MatMul(net.input(4, 16), net.draw(16, 8), name="first"))
    net.Tanh(net.Tile(y, net.Cast(net.input(2), to=7)))
    return str(net.save())


def test_it_is_unknown_where_a_shape_is():
    done = invoke("import", stretched(), "-o", "m.yaml")
    assert "their coverage of the model's work is unknown" in done.output
    assert "Softsign (y1): nnbench has no such op (at most " in done.output
    for source, only in (("net.onnx", []), ("m.yaml", []), ("m.yaml", ["first"])):
        (case,) = cases_of(source, only=only, whole_model=False)
        assert case.coverage == Coverage(None, None, case.coverage.left_out, True)
        assert case.coverage.left_out.startswith("Tile (its work is unknown), Tanh (its work is unknown), Softsign")


@pytest.mark.parametrize("sets", [["batch=8"], ["batch=4,8"], ["dtype=float16"], ["dense.bias=true", "math=tf32"]])
def test_an_override_that_changes_a_layer_leaves_it_unknown(sets):
    why = f"the model's own layers, which --set {sets[0]} changed"
    assert {case.coverage for case in cases_of(known(), sets=sets)} == {Coverage(None, None, why, True)}


def test_other_overrides_leave_it_as_it_is():
    for sets in (["math=tf32"], ["batch=4"], ["dtype=float32"]):
        assert coverages(known(), sets=sets) == {1}
    assert coverages(known(), "norm", sets=["norm.batch=3"]) == {1, None}
    assert coverages(known(), env={"NNBENCH_BATCH": "2"}) == {None}


@pytest.mark.slow
def test_results_hold_an_empty_cell_and_so_does_their_rerun():
    options = {"backend": "numpy", "check_only": True}
    nnbench.run(known(), output="whole.csv", **options)
    nnbench.run("whole.csv", set={"batch": 8}, output="r.csv", **options)
    for file in ("r.csv", "r.jsonl"):
        rows = nnbench.read_results(file)
        assert rows["coverage"].isna().all()
        assert rows["work_unknown"].all()
    assert {case.coverage.left_out for case in cases_of("r.csv")} == set(rows["left_out"])

    pd.read_csv("r.csv").assign(coverage=0.41, work_share=0.2).to_csv("older.csv", index=False)
    assert coverages("older.csv") == {None}


def test_an_older_workloads_guess_is_not_taken_for_a_coverage():
    lacking = "left_out: [{kind: Conv, count: 60, share: 0.5, work_unknown: true, reason: its shape is unknown}]"
    Path("m.yaml").write_text(f"{lacking}\ncases: [{{op: norm, channels: 4}}]")
    assert cases_of("m.yaml")[0].coverage == Coverage(None, None, "Conv x60 (its work is unknown)", True)

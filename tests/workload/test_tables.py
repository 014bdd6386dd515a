"""CSV files as workloads."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made import H100
from support import cases_of, example

import nnbench
from nnbench.results.csv_file import write_results
from nnbench.results.journal import Journal
from nnbench.results.records import Round
from nnbench.results.rows import table
from nnbench.runner.job import Target, prepare
from nnbench.support.device import Device

QUANTISED = {"name": "q", "op": "dense", "dtype": "int8", "channels": 8, "out_channels": 2}


def results_of(*workloads, sets=(), name="old.csv"):
    """The CSV of a run on two devices, without the running."""
    job = prepare(workloads, sets, {}, {})
    targets = [Target(Device("numpy", index, "CPU", "cpu", "1")) for index in (0, 1)]
    journal = Journal(job.start_record(targets))
    for case in range(len(job.cases)):
        for target in (0, 1):
            journal.add(Round(case=case, target=target, round=0))
    write_results(table(journal), Path(name))
    return name


def described(*workloads, **options):
    return [(case.workload, case.name, case.id, case.count) for case in cases_of(*workloads, **options)]


@pytest.mark.parametrize("sets", [(), ("dtype=float16,int8",)])
def test_results_give_back_their_cases(sets, workload):
    odd = [QUANTISED | {"name": "=1+1", "w_scale": [0.5, 0.25], "x_range": [-3, 1]}, QUANTISED | {"name": " 007"}]
    sources = ("edge-cases", "resnet50", "bert-base", workload(odd))
    assert described(results_of(*sources, sets=sets)) == described(*sources, sets=sets)


def test_a_stored_result_reruns_one_row():
    old = nnbench.read_results(H100).query("case == 'res5_relu' and backend == 'opencl'")
    new = nnbench.run(H100, only="res5_relu", backend="numpy", check_only=True)
    keys = ["workload", "case", "case_id", "count", "status"]
    assert new[keys].to_numpy().tolist() == old[keys].to_numpy().tolist()


@pytest.mark.parametrize("override", ["batch=4", "dtype=uint8", "channels=512,8", "x_range=-2x2"])
def test_overrides_act_as_on_the_first_workload(override, workload):
    source = workload([QUANTISED | {"sweep": {"batch": [1, 2]}}])
    assert described(results_of(source), sets=[override]) == described(source, sets=[override])
    assert [case.label for case in cases_of("old.csv")] == ["q batch=1", "q batch=2"]


def test_tensors_are_found_beside_moved_results(workload):
    np.savez("x.npz", x=np.ones((1, 3, 1, 1)))
    wanted = described(source := workload([{"op": "softmax", "channels": 3, "tensors": "x.npz"}]))
    Path("moved").mkdir()
    for name in (results_of(source), "x.npz"):
        shutil.move(name, "moved")
    assert described("moved/old.csv") == wanted
    np.savez("moved/x.npz", x=np.zeros((1, 3, 1, 1)))
    with pytest.raises(nnbench.InputError, match="parameters and tensors of 'softmax-1' give case_id"):
        cases_of("moved/old.csv")


def test_results_that_a_spreadsheet_saved(workload):
    source = workload([QUANTISED | {"dtype": "uint8", "x_scale": 0.1}, {"op": "norm", "channels": 4, "epsilon": 0.5}])
    rows = pd.read_csv(results_of(source)).copy().assign(case_id=1.2e11, mine="x")
    rows.iloc[:, ::-1].to_csv("saved.csv", sep=";", decimal=",", float_format="%.12g", encoding="utf-8-sig")
    assert described("saved.csv") == described(source)


def test_an_edited_row_must_give_up_its_id():
    rows = pd.read_csv(results_of("matmul")).assign(m=7)
    rows.to_csv("edited.csv", index=False)
    with pytest.raises(nnbench.InputError, match=r"edited.csv:2: .* clear case_id"):
        cases_of("edited.csv")
    rows.assign(case_id="").to_csv("edited.csv", index=False)
    assert [case.op.m for case in cases_of("edited.csv")] == [7]


def test_shapes_kept_by_hand(workload):
    conv = {"op": "conv", "channels": 3, "height": 224, "width": 224, "out_channels": 64, "kernel": 7, "stride": 2}
    cases = [conv | {"name": "stem", "pad": "same"}, {"name": "scores", "op": "matmul", "count": 12}]
    cases[1] |= {"m": 128, "n": 128, "k": 64}
    text = example("workloads", "csv")
    for saved in (text, "\ufeffShapes, op by op\n\n" + text.replace(",", "; ").replace("out_channels", "Out Channels")):
        assert described(workload(saved, "w.csv")) == described(workload(cases))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m,n,k\n1,1,1\n", "no header row with a column named op"),
        ("op,m\n\n", "no cases"),
        ("op,m,n,k\nmatmul,1,1,1\n\nmatmul,1,x,1\n", "w.csv:4: n: expected a whole number"),
        ("op,m\nmatmull,1\n", "w.csv:2: unknown op 'matmull'; did you mean matmul"),
        ("op,m\n,1\n", "w.csv:2: the row has no op"),
        ("op,channels,m\nsoftmax,4,1\nmatmul,,1\n", "w.csv:2: softmax has no parameter m"),
        ("op,channels,count\nsoftmax,4,0\n", "w.csv:2: count: must be at least 1"),
        ("op,channels,padding\nconv,4,1\n", "w.csv:1: unknown column 'padding'; did you mean pad"),
        ("name,op,channels\na,softmax,4\na,softmax,4\n", "w.csv:3: case 'a' repeats"),
        ('op,channels,epsilon\nnorm,4,"1,234"\n', "w.csv:2: epsilon: expected a number"),
        ('op,channels,name\nsoftmax,4,"a\nsoftmax,5,b\n', "w.csv:2: a quotation mark is never closed"),
        ("format,case_id,op\n3,c1,conv\n", "has format 3"),
    ],
)
def test_a_bad_table_names_the_cause(text, message, workload):
    with pytest.raises(nnbench.InputError, match=message):
        cases_of(workload(text, "w.csv"))

"""What earlier releases wrote opens whole. Each folder in tests/stored is named after the commit that wrote it."""

import csv
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support import INSTANT, ROOT, cases_of, cli, failures

import nnbench
from nnbench.results import store
from nnbench.results.journal import Journal
from nnbench.results.peaks import Peak
from nnbench.results.rows import table
from nnbench.results.tuning_cache import TuningCache

STORED = ROOT / "tests/stored"
RESULTS = ["format1", "6cdf8fb/results", "d760411/results"]


@pytest.fixture(params=["6cdf8fb", "d760411"])
def release(request):
    shutil.copytree(STORED / request.param, ".", dirs_exist_ok=True)
    return request.param


@pytest.mark.parametrize("name", RESULTS)
def test_results_keep_every_cell_and_their_journal_gives_the_same(name):
    rows = nnbench.read_results(STORED / f"{name}.csv")
    with open(STORED / f"{name}.csv", newline="", encoding="utf-8") as file:
        written = pd.DataFrame(csv.DictReader(file))
    assert (rows[written.columns].notna() == (written != "")).all(axis=None)
    assert rows["median_us"].tolist() == written["median_us"].astype(float).tolist()

    derived = table(Journal._parse((STORED / f"{name}.jsonl").read_bytes(), STORED, None))
    pd.testing.assert_frame_equal(derived[written.columns], rows[written.columns])
    assert set(nnbench.compare(STORED / f"{name}.csv", derived)["verdict"]) <= {"same", "unsure"}


@pytest.mark.slow
def test_results_are_reported_and_run_again_under_the_same_ids(release, pocl, workload):
    cli("report", "results.jsonl", "-o", "r.html")
    assert "small_conv" in Path("r.html").read_text("utf-8")
    before = nnbench.read_results("results.csv")
    for source in ("mixed.yaml", "results.csv"):
        again = nnbench.run(source, backend=["numpy", pocl], kernel_file="relu.yaml", check_only=True)
        assert failures(again) == []
        assert again[["case_id", "implementation"]].equals(before[["case_id", "implementation"]])


def test_an_imported_workload_has_the_same_cases(release):
    before = nnbench.read_results("imported.csv")
    assert [case.id for case in cases_of("imported.yaml")] == before["case_id"].tolist()
    if release == "d760411":
        again = nnbench.run("imported.yaml", backend="numpy", check_only=True)
        assert again["coverage"].tolist() == pytest.approx(before["coverage"].tolist())


@pytest.mark.slow
def test_tunings_open_and_are_used_while_their_kernels_are_the_same(release, pocl, findings, workload):
    """nnbench's own kernels have changed, so only the user's winner holds."""
    device = findings.set_index(findings["backend"] + ":" + findings["device_index"].astype(str)).loc[pocl]
    lines = [json.loads(line) for line in Path("tunings.jsonl").read_text().split("\n") if line]
    assert len(TuningCache("tunings.jsonl").winners) == len(lines) == 4
    for line in lines:
        line["question"] |= {"device": device["device"], "driver": device["driver"]}
        if line["settings"] == "width=8":  # which is not on offer on every processor
            line |= {"wanted": {"width": "1"}, "settings": "width=1"}
    Path("tunings.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))

    options = {"tune": True, "tune_time": 4, "tune_cache": "tunings.jsonl", "threads": 2, "only": "rectify"}
    options["strict"] = False  # as they were found, since a strict search also looks for wrong candidates
    rows = nnbench.run("mixed.yaml", backend=pocl, kernel_file="relu.yaml", config=workload(INSTANT), **options)
    assert rows["settings"][1] == lines[-1]["settings"]
    searched = [each.key.implementation for each in list(TuningCache("tunings.jsonl").winners.values())[4:]]
    assert searched == ["builtin"]


def test_the_earliest_tunings_and_peaks_open():
    assert len(TuningCache(STORED / "tuning1.jsonl").winners) == 3
    assert [each.gflops["float32"] for each in store.read_all(STORED / "peaks1.jsonl", Peak, "")][-1] == 51536

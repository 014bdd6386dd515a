"""Which rows a report shows of several files."""

import random
from itertools import permutations
from pathlib import Path

import pytest
from made import H100, day, file, invoke, row

import nnbench
from nnbench.analysis.ranking import rankings
from nnbench.analysis.report import gather
from nnbench.results.csv_file import write_results


def totals(*paths):
    return {each.workload: each.totals["median_us"].to_dict() for each in rankings(gather(paths).rows, None)}


def test_a_rerun_of_one_backend_keeps_the_others():
    write_results(nnbench.read_results(H100).query("backend == 'torch'").assign(started=day(999)), Path("torch.csv"))
    for paths in permutations([H100, "torch.csv"]):
        assert totals(*paths) == totals(H100)
        invoke("report", *paths, "-o", "r.html")
        page = Path("r.html").read_text("utf-8")
        assert "Fastest correct: vulkan, 812 us" in page
        assert "torch.csv against example-h100-resnet50.csv" in page


@pytest.mark.parametrize("seed", range(8))
def test_each_row_is_shown_as_it_last_ran_in_any_order_of_the_files(seed):
    chance, latest, paths = random.Random(seed), {}, []
    every = [(case, backend) for case in "abcd" for backend in ("opencl", "gles")]
    for night in range(2 + seed // 2):
        times = {key: chance.randrange(1, 100) for key in (chance.sample(every, 3) if night else every)}
        rows = [row(case, time, backend=backend, started=day(night)) for (case, backend), time in times.items()]
        paths.append(file(f"{night}.csv", *rows))
        latest |= times
    chance.shuffle(paths)
    assert gather(paths).rows.set_index(["case", "backend"])["median_us"].to_dict() == latest
    sums = {backend: sum(latest[case, backend] for case in "abcd") for backend in ("opencl", "gles")}
    assert totals(*paths) == {"net": sums}


def test_a_historys_page_keeps_its_totals_after_a_rerun_of_one_case():
    for night in range(3):
        file(f"{night}.csv", *(row(case, 10, started=day(night)) for case in "abc"))
    file("again.csv", row("a", 11, started=day(3)))
    invoke("history", ".", "-o", "h.html")
    assert "Fastest correct: opencl, 31.0 us." in Path("h.html").read_text("utf-8")


def test_a_second_device_of_one_host_does_not_replace_the_first():
    files = file("a.csv", row("a", 1)), file("b.csv", row("a", 2, device="Other", device_index=1))
    assert totals(*files) == {"net": {"opencl:0": 1, "opencl:1": 2}}


def test_a_layer_that_a_model_lost_is_not_in_its_new_total():
    before = file("v1.csv", *(row(case, 10, coverage=1, work_share=0.5) for case in "ab"))
    after = file("v2.csv", row("a", 12, coverage=1, work_share=1))
    assert totals(before, after) == {"net (v1)": {"opencl": 20}, "net (v2)": {"opencl": 12}}


def test_the_sides_of_an_ab_test_keep_their_order_though_they_start_together():
    before = file("before.csv", row("a", 10, started=day(0), run_id="x", paired_with="y"))
    after = file("after.csv", row("a", 20, started=day(0), run_id="y", paired_with="x"))
    assert list(gather([after, before]).changes.rows["verdict"]) == ["slower"]


def test_compare_keeps_the_order_that_it_is_given():
    early, late = file("a.csv", row("a", 10, started=day(0))), file("b.csv", row("a", 20, started=day(1)))
    assert list(nnbench.compare(late, early)["verdict"]) == ["faster"]
    assert list(gather([late, early]).changes.rows["verdict"]) == ["slower"]


def test_runs_that_do_not_say_when_they_started_keep_the_order_given():
    done = invoke("report", file("b.csv", row("a", 10)), file("a.csv", row("a", 20, started=day(1))))
    assert "b.csv does not say when it started, so the runs are in the order given" in done.stderr
    assert "a.csv against b.csv" in Path("b.html").read_text("utf-8")

"""The table of a run, `compare` and `report` agree on every total."""

import random
from pathlib import Path

import pandas as pd
import pytest
from made import file, frame, invoke, row, run_table

import nnbench
from nnbench.analysis.totals import target_names

TIMES = {"a": 343, "b": 300, "c": 173}


def split(hosts="xyy", **more):
    """opencl wins on the case that host x took, and loses in total."""
    rows = [row(case, time, host=host, **more) for (case, time), host in zip(TIMES.items(), hosts, strict=True)]
    others = zip(TIMES, (400, 200, 100), hosts, strict=True)
    return rows + [row(case, time, host=host, backend="vulkan", **more) for case, time, host in others]


def totals(rows):
    return nnbench.compare(frame(*rows)).query("scope == 'total'").set_index("target")["median_us"].to_dict()


def test_hosts_that_split_a_run_have_one_total(capsys):
    assert totals(split()) == {"opencl": 816, "vulkan": 700}
    assert "Fastest correct: vulkan, 700 us" in invoke("compare", file("r.csv", *split())).stdout
    (footer,) = [line for line in run_table(split(), capsys).splitlines() if line.startswith("total")]
    assert footer.split() == ["total", "816", "us", "700", "us*"]
    invoke("report", "r.csv", "-o", "r.html")
    assert "Fastest correct: vulkan, 700 us" in Path("r.html").read_text()


def test_each_row_keeps_its_host_and_a_total_names_them_all():
    table = nnbench.compare(frame(*split()))
    assert list(table.query("scope == 'case'")["host"]) == list("xyyxyy")
    assert set(table.query("scope != 'case'")["host"]) == {"x+y"}
    assert table.query("scope == 'best'")["median_us"].item() == 343 + 200 + 100


def test_two_split_runs_are_compared_whole():
    changes = nnbench.compare(frame(*split("xyy")), frame(*split("yxy"))).query("scope == 'total'")
    assert changes[["target", "point", "before_us"]].values.tolist() == [
        ["opencl", "3 cases", 816],
        ["vulkan", "3 cases", 700],
    ]


@pytest.mark.parametrize("other", [{"device": "Other"}, {"driver": "2.0"}, {"device_kind": "cpu", "threads": 4}])
def test_unequal_hosts_are_never_added_up(other):
    assert totals([row("a", 1, host="x"), row("b", 2, host="y", **other)]) == {"opencl @x": 1}


def test_a_total_does_not_depend_on_how_the_cases_were_dealt():
    rng = random.Random(0)
    for _ in range(10):
        rows = split(rng.choices("xyz", k=3)) + split(rng.choices("pq", k=3), device="Other")
        assert sorted(totals(rows).values()) == [700, 700, 816, 816]


def test_a_target_with_a_wrong_row_wins_in_no_table(capsys):
    rows = [*split("xxx"), row("d", 5, host="x"), row("d", "wrong", host="x", backend="vulkan")]
    (footer,) = [line for line in run_table(rows, capsys).splitlines() if line.startswith("total")]
    assert footer.split() == ["total", "816", "us*", "700", "us"]


def test_a_programs_name_heads_its_column_unless_a_backend_has_it():
    names = ["mine", "NumPy", "other"]
    rows = pd.DataFrame({"backend": "program", "device": names, "device_index": range(3)})
    rows = rows.assign(host="h", implementation="builtin", math="strict", input_limit=None)
    assert target_names(rows) == ["mine", "program:1", "other"]

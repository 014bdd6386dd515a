"""A gate passes only on evidence, and by one rule in `compare`, `ab` and `history`, in JSON, JUnit and the report."""

import json
import os
import re
import runpy
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from importing import Net
from made import H100, MISSING, day, file, invoke, nights, row
from support import ROOT, cli

import nnbench
from nnbench.results.csv_file import write_results

SIMULATION = runpy.run_path(str(ROOT / "benchmarks/gates.py"))
GATE = "--fail-on-regression"
NOISY = (0.7, 1, 1.4)
MINE = {"implementation": "mine"}
CPU = {"device_kind": "cpu"}
UNCHECKED = {"status": "unchecked"}


def model(time, identity):
    return row("whole model", time, op="model", case_id=identity, coverage=1, work_share=0, work_unknown=False)


def layer(case, time, share, **more):
    return row(case, time, **{"coverage": 1, "work_share": share, "work_unknown": False} | more)


FAILING = {
    "a driver no longer loads": ([row("a", 9, backend="gles")], [], "verdict is removed in 1 row (a on gles)"),
    "a case vanished": ([row("a", 9)], [], "give only --fail-on slower,broken."),
    "no longer supported": ([row("a", 9)], [row("a", "unsupported")], "verdict is broken"),
    "unsupported, then wrong": ([row("a", "unsupported")], [row("a", "wrong")], "verdict is broken"),
    "unsupported, then crashed": ([row("a", "unsupported")], [row("a", "crashed")], "verdict is broken"),
    "crashed, then wrong": ([row("a", "crashed")], [row("a", "wrong")], "verdict is broken"),
    "new and wrong": ([], [row("a", "wrong", **MINE)], "verdict is broken in 1 row (a on opencl mine)"),
    "new and does not compile": ([], [row("a", "compile_error", **MINE)], "verdict is broken"),
    "renamed and wrong": ([row("a", "wrong", **MINE)], [row("a", "wrong", implementation="new")], "is broken"),
    "newly fragile": ([row("a", 9)], [row("a", 9, warnings="fragile")], "verdict is broken"),
    "newly biased": ([row("a", 9)], [row("a", 9, warnings="biased")], "verdict is broken"),
    "newly impossible": ([row("a", 9)], [row("a", 1, warnings="impossible")], "verdict is broken"),
    "newly unchecked": ([row("a", 9)], [row("a", 9, **UNCHECKED)], "verdict is broken"),
    "new and unchecked": ([], [row("a", 9, **UNCHECKED)], "verdict is broken"),
    "wrong, then unchecked": ([row("a", "wrong")], [row("a", 9, **UNCHECKED)], "no check could tell"),
    "still unchecked": ([row("a", 9, **UNCHECKED)], [row("a", 9, **UNCHECKED)], "no check could tell"),
    "unchecked before": ([row("a", 9, **UNCHECKED)], [row("a", 90)], "no check could tell"),
    "no longer timed": ([row("a", 9)], [row("a")], "without --check-only"),
    "not timed before": ([row("a")], [row("a", 9)], "without --check-only"),
    "tenfold": ([row("a", 9)], [row("a", 90)], "(a on opencl"),
    "tenfold in one round": ([row("a", 9, [1])], [row("a", 90, [1])], "(a on opencl"),
    "another cache": ([row("a", 9, cache="cold")], [row("a", 9, cache="warm")], "the runs differ in cache"),
    "another math": ([row("a", 9)], [row("a", 9, math="tf32")], "the runs differ in math"),
    "another timer": ([row("a", 9, timer="wall")], [row("a", 9, timer="device")], "the runs differ in timer"),
    "more threads": ([row("a", 9, threads=1, **CPU)], [row("a", 9, threads=8, **CPU)], "the runs differ in threads"),
    "a tolerance": ([row("a", tolerance="derived")], [row("a", tolerance="atol=1 rtol=0")], "differ in tolerance"),
    "a slower model": ([model(100, "c1")], [model(1000, "c2")], "(whole model on opencl)"),
    "a higher count": ([row("a", 100)], [row("a", 100, count=11)], "(total"),
    "more layers": (
        [layer("a", 100, 1, workload="m")],
        [layer("a", 100, 0.1, workload="m"), layer("b", 900, 0.9, workload="m")],
        "(total",
    ),
    "more layers of unknown work": (
        [layer("a", 100, None, workload="m", coverage=None, work_unknown=True)],
        [layer(case, 100, None, workload="m", coverage=None, work_unknown=True) for case in "abc"],
        "(total",
    ),
}
PASSING = {
    "unchanged": ([row("a", 9)], [row("a", 9)]),
    "faster": ([row("a", 9)], [row("a", 3)]),
    "only checked": ([row("a", cache="cold")], [row("a", cache="warm")]),
    "still unsupported": ([row("a", "unsupported")], [row("a", "unsupported")]),
    "still wrong": ([row("a", "wrong")], [row("a", "wrong")]),
    "still fragile": ([row("a", 9, warnings="fragile")], [row("a", 9, warnings="fragile")]),
    "fixed": ([row("a", "wrong")], [row("a", 9)]),
    "new and ok": ([], [row("a", 900)]),
    "new and unsupported": ([], [row("a", "unsupported")]),
    "another driver": ([row("a", 9, driver="1", threads=1)], [row("a", 9, driver="2", threads=8)]),
    "another limit": ([row("a", 9)], [row("a", 9, input_limit=80.0)]),
    "a model with other weights": ([model(100, "c1")], [model(100, "c2")]),
    "more of one model": (
        [layer("a", 100, 0.1, workload="m", coverage=0.1)],
        [layer("a", 100, 0.1, workload="m"), layer("b", 900, 0.9, workload="m")],
    ),
}
WAYS = ["compare", "in turns", "2 nights", "4 nights", "12 nights"]


def command(way, before, after):
    """Writes the runs, with steady rows beside the given ones."""
    steady = [row(case, 10) for case in "xyz"]
    if way.endswith("nights"):
        Path("n").mkdir()
        for night in range(count := int(way.split()[0])):
            rows = after if night == count - 1 else before
            file(f"n/{night}.csv", *(each | {"started": day(night)} for each in (*steady, *rows)))
        return ["history", "n"]
    for rows, name, other in ((before, "before", "after"), (after, "after", "before")):
        run = {"run_id": name, "paired_with": other} if way == "in turns" else {}
        file(f"{name}.csv", *(each | run for each in (*steady, *rows)))
    return ["compare", "before.csv", "after.csv"]


def gate(*arguments):
    """What it says on stderr, or None if it passes. The exit status, JSON and JUnit must agree."""
    done = invoke(*arguments, "--format", "json", "--junit", "t.xml")
    found, tests = json.loads(done.stdout), ElementTree.parse("t.xml").getroot()
    assert done.exit_code == (not found["passed"]) == ((tests.get("failures"), tests.get("errors")) != ("0", "0"))
    assert found["failures"] == [line for line in done.stderr.splitlines() if line.startswith("The gate fails: ")]
    return " ".join(found["failures"]) or None


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", FAILING)
def test_it_fails_and_says_why(name, way):
    before, after, said = FAILING[name]
    assert said in gate(*command(way, before, after), GATE)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", PASSING)
def test_an_honest_change_passes(name, way):
    assert gate(*command(way, *PASSING[name]), GATE) is None


@pytest.mark.parametrize("way", ["compare", "12 nights"])
def test_a_list_of_verdicts_accepts_what_it_leaves_out(way):
    arguments = command(way, [row("a", 9), row("b", 9)], [row("b"), row("c", 9)])
    assert gate(*arguments, "--fail-on", "broken") is None
    assert "removed" in gate(*arguments, "--fail-on", "removed")
    assert "added" in gate(*arguments, "--fail-on", "added")
    said = gate(*arguments, "--fail-on", "slower,broken")
    assert ("removed" in said, "give only --fail-on broken." in said) == (False, True)


@pytest.mark.parametrize("way", ["compare", "4 nights"])
@pytest.mark.parametrize("name", ["a case vanished", "unchanged"])
def test_junit_and_the_report_go_by_the_same_rule_unasked(way, name):
    arguments = command(way, *(FAILING | PASSING)[name][:2])
    said = gate(*arguments, GATE)
    assert invoke(*arguments, "--junit", "t.xml").exit_code == 0
    assert ElementTree.parse("t.xml").getroot().get("failures") == ("1" if said else "0")
    invoke("report", *(map(str, Path("n").iterdir()) if way != "compare" else arguments[1:]), "-o", "r.html")
    assert re.findall('<p class="gate .*?">(.*?)</p>', Path("r.html").read_text("utf-8")) == [
        said or "The gate passes."
    ]
    assert invoke(*arguments, GATE, "--format", "markdown").stdout.startswith(
        "The gate " + ("fails" if said else "passes")
    )


@pytest.mark.parametrize("way", ["compare", "history"])
@pytest.mark.parametrize(("time", "passes"), [(None, True), ("crashed", False), ("unsupported", False)])
def test_two_runs_with_no_times(way, time, passes):
    assert (gate(way, file("a.csv", row("a", time)), file("b.csv", row("a", time)), GATE) is None) == passes


@pytest.mark.parametrize("way", ["compare", "history"])
@pytest.mark.parametrize("rounds", [(0.85, 1, 1.15), NOISY, (1,)], ids=str)
def test_too_much_noise_fails_and_the_way_out_works(way, rounds):
    files = [
        file(name, *(row(case, 10, np.roll(rounds, at)) for at, case in enumerate("abc")))
        for name in ("a.csv", "b.csv")
    ]
    said = gate(way, *files, GATE)
    assert "a slowdown of 25% could hide in 3 rows" in said
    assert "For a sharper comparison, stop other work" in said
    flag, value = re.search(r"give (?:only )?(\S+) (\S+)\.$", said).groups()
    assert gate(way, *files, *[GATE] * (flag != "--fail-on"), flag, value) is None


def test_a_comparison_that_decides_no_row_fails_even_if_its_intervals_end_below_25_per_cent():
    """Five rows in turns, whose intervals reach 11% to 19% to either side."""
    for name, other in (("before", "after"), ("after", "before")):
        wobble = np.resize([1, -1, 0.5, -0.5, 0], 30) * (name == "after")
        rows = [row(f"layer{at}", 100, np.exp(size * wobble)) for at, size in enumerate([0.2] * 4 + [0.45])]
        file(f"{name}.csv", *(each | {"run_id": name, "paired_with": other} for each in rows))
    assert nnbench.compare("before.csv", "after.csv")["ratio_high"].between(1.1, 1.25).all()
    assert "raise --budget" in gate("compare", "before.csv", "after.csv", GATE)


def test_nights_that_vary_too_much_fail_however_steady_their_rounds():
    times = 100 * np.random.default_rng(0).lognormal(0, 0.2, 20)
    assert "could hide" in gate("history", nights({"a": [*times, 100]}), GATE)


def test_an_unchanged_h100_passes_and_a_quarter_more_in_any_row_does_not():
    random, trial = np.random.default_rng(0), SIMULATION["h100_trial"]
    assert [trial(random, 1) for _ in range(10)] == [True] * 10
    assert [trial(random, 1.25) for _ in range(10)] == [False] * 10


@pytest.mark.parametrize("count", [2, 3, 5, 10])
def test_good_nights_on_an_h100_pass(count):
    random = np.random.default_rng(count)
    for night in range(count):
        write_results(SIMULATION["h100_run"](random).assign(started=day(night)), Path(f"{night}.csv"))
    assert gate("history", ".", GATE) is None


@pytest.mark.parametrize("lost", [1, 3, 4, 80])
def test_a_csv_that_was_cut_short_fails_on_either_side(lost):
    write_results(nnbench.read_results(H100).assign(run_cases=43, run_finished=True), Path("whole.csv"))
    Path("cut.csv").write_bytes(b"".join(Path("whole.csv").read_bytes().splitlines(keepends=True)[:-lost]))
    for files in (("whole.csv", "cut.csv"), ("cut.csv", "whole.csv"), ("cut.csv", "cut.csv")):
        assert "cut.csv was cut short" in gate("compare", *files, "--fail-on", "broken")
    assert "cut.csv was cut short" in gate("history", "whole.csv", "cut.csv", "--fail-on", "broken")
    assert "No backend is named fastest, since cut.csv was cut short" in invoke("compare", "cut.csv").stdout
    assert gate("compare", "whole.csv", "whole.csv", GATE) is None


def test_a_csv_that_lost_only_a_whole_models_row_was_cut_short_too():
    run = {"format": 2, "run_finished": True, "run_cases": 2, "run_rows": 4}
    cases = layer("a", 9, 1), model(9, "c1")
    rows = [each | run | {"backend": name} for each in cases for name in ("iree", "litert")]
    whole, cut = file("whole.csv", *rows), file("cut.csv", *rows[:-1])
    for command in (("compare", cut, whole), ("history", whole, cut)):
        assert "cut.csv was cut short" in gate(*command, "--fail-on", "broken")
    assert gate("compare", whole, whole, "--fail-on", "broken") is None


def test_a_csv_that_was_cut_within_a_line_is_bad_input():
    Path("cut.csv").write_bytes(Path(H100).read_bytes()[:-200])
    done = invoke("compare", H100, "cut.csv", GATE)
    assert (done.exit_code, "may have been cut short" in done.stderr) == (2, True)


def test_no_stored_result_is_taken_to_be_cut_short():
    for path in [*ROOT.glob("results/example*/*.csv"), *ROOT.glob("tests/stored/format1.*")]:
        assert json.loads(invoke("compare", str(path), "--format", "json").stdout)["warnings"] == []


def journal(night):
    first, *rest = (ROOT / "tests/stored/format1.jsonl").read_text().splitlines(keepends=True)
    return json.dumps(json.loads(first) | {"started": day(night)}, separators=(",", ":")) + "\n" + "".join(rest)


LEFT = {
    "a journal": (".jsonl", journal),
    "a plan": (".jsonl", lambda night: journal(night).partition("\n")[0]),
    "a torn journal": (".jsonl", lambda night: journal(night)[:100]),
    "an empty journal": (".jsonl", lambda _: ""),
    "an empty CSV": (".csv", lambda _: ""),
    "zeros": (".csv", lambda _: "\0" * 100),
    "a header": (".csv", lambda _: Path(H100).read_text().partition("\n")[0]),
    "a torn header": (".csv", lambda _: Path(H100).read_text()[:40]),
}


@pytest.mark.parametrize("left", LEFT)
@pytest.mark.parametrize("night", [3, 8])
def test_a_night_that_left_no_results_fails_while_it_is_the_latest(left, night):
    folder, (suffix, content) = nights({"a": [100] * 8}), LEFT[left]
    Path(f"{folder}/{night}.csv").unlink()
    Path(f"{folder}/{night}{suffix}").write_text(content(night))
    for paths in [[folder], *[list(map(str, Path(folder).glob("*.csv")))] * (suffix == ".jsonl")]:
        said = gate("history", *paths, GATE)
        assert f"8{suffix} is all that the latest run left" in said if night == 8 else said is None


@pytest.mark.parametrize("age", [-100, 100])
def test_where_names_have_no_order_an_empty_file_is_dated_by_its_age(age):
    files = [file(f"{name}.csv", row("a", 9, started=day(at))) for at, name in enumerate(["9f", "c2", "1b"])]
    Path("5e.csv").touch()
    os.utime("5e.csv", (0, os.path.getmtime(files[-1]) - age))
    assert (gate("history", ".", GATE) is None) == (age > 0)


def test_other_journals_in_the_folder_are_no_runs():
    folder = nights({"a": [100] * 8})
    Path(f"{folder}/tuning.jsonl").write_bytes((ROOT / "tests/stored/tuning1.jsonl").read_bytes())
    Path(f"{folder}/z.jsonl").write_text(json.dumps({"type": "start", "command": "conform", "started": day(9)}))
    Path(f"{folder}/8.jsonl").write_text(journal(8))
    assert gate("history", folder, GATE) is None


@pytest.mark.parametrize("key", ["workload", "backend", "host"])
@pytest.mark.parametrize("lost", [None, "p", "q", "r"])
def test_a_night_may_have_several_files_in_any_order_and_none_may_be_missing(key, lost):
    random = np.random.default_rng(0)
    for night in range(6):
        for at, name in enumerate(random.permutation(list("pqr"))):
            if (night, name) != (5, lost):
                file(f"{name}{night}.csv", row("a", 9, started=day(night + at / 100), **{key: name}))
    said = gate("history", ".", GATE)
    assert "verdict is removed in 1 row" in said if lost else said is None


def test_a_workload_that_joins_the_nights_passes_and_one_that_replaces_them_fails():
    folder = nights({"a": [100] * 6})
    for hours, passes in ((1, True), (24, False)):
        file(f"{folder}/new.csv", row("b", 9, workload="new", started=day(6 + hours / 24)))
        assert (gate("history", folder, GATE) is None) == passes


@pytest.mark.parametrize(
    "bad",
    [{"device": "llvmpipe", "device_kind": "cpu"}, {"cache": "cold"}, {"run_finished": False}, UNCHECKED],
    ids=str,
)
def test_bad_nights_that_have_healed_pass(bad):
    folder = nights(
        {"a": [100] * 5 + [900] * 2 + [100] * 8}, lambda night: bad if night in (6, 7) else {"cache": "warm"}
    )
    assert gate("history", folder, GATE) is None


def test_a_model_that_grew_long_ago_is_still_slower():
    folder = nights({"a": [100] * 16}, lambda night: {"count": 1 if night < 7 else 11})
    assert "verdict is slower in 1 row (total on opencl)" in gate("history", folder, GATE)
    (change,) = json.loads(invoke("history", folder, "--format", "json", "-o", "h.html").stdout)["rows"]
    assert (change["first_run"], change["ratio"]) == ("7.csv", pytest.approx(11, rel=0.02))


def test_a_first_night_that_was_cut_short_is_not_a_smaller_model():
    def conditions(night):
        return {"coverage": 1, "work_share": 0.5, "run_finished": night > 1, "run_cases": 2}

    assert gate("history", nights({"a": [100] * 8, "b": [MISSING] + [100] * 7}, conditions), GATE) is None


def test_a_broken_row_that_was_then_removed_is_only_removed():
    folder = nights({"a": [100] * 4 + ["wrong"] * 4 + [MISSING] * 4, "b": [50] * 12})
    assert "verdict is removed" in gate("history", folder, GATE)
    assert gate("history", folder, "--fail-on", "slower,broken") is None


def test_two_models_whose_files_change_each_night_are_not_confused():
    for night in range(6):
        for at, name in enumerate("pq"):
            run = {"workload": name, "started": day(night + at / 100)}
            file(f"{name}{night}.csv", model(100 + 900 * at, f"c{at}{night}") | run)
    assert invoke("history", ".").stdout.startswith("12 runs of 2 rows have no lasting change.")
    assert gate("history", ".", GATE) is None


def test_each_side_of_a_models_total_is_that_runs_own():
    before = file("a.csv", layer("a", 10, 0.2, count=2), layer("b", 80, 0.8))
    after = file("b.csv", layer("a", 10, 0.1, count=3), layer("c", 135, 0.9, count=2))
    for files, times, verdict in (((before, after), [100, 300], "slower"), ((after, before), [300, 100], "faster")):
        (total,) = nnbench.compare(*files).query("scope == 'total'").to_dict("records")
        assert [total["before_us"], total["after_us"], total["verdict"]] == [*times, verdict]
        assert total["ratio"] == pytest.approx(times[1] / times[0])


@pytest.mark.slow
def test_a_model_that_has_eleven_times_the_layers(require):
    for name, blocks in (("v1", 1), ("v2", 11)):
        net = Net()
        tensor = net.input(32, 256)
        for _ in range(blocks):
            tensor = net.Tanh(net.MatMul(tensor, net.draw(256, 256) / 16))
        Path(name).mkdir()
        source = Path(net.save()).rename(f"{name}/model.onnx")
        flags = "--whole-model", "--threads=1", "--rounds=5", "-o", f"{name}.csv"
        assert cli("run", source, "-b", require("onnxruntime"), *flags).returncode == 0
    assert "verdict is slower" in gate("compare", "v1.csv", "v2.csv", GATE)
    found = nnbench.compare("v1.csv", "v2.csv").set_index("case")
    assert found["verdict"][["whole model", ""]].tolist() == ["slower", "slower"]
    for side, name in (("before_us", "v1.csv"), ("after_us", "v2.csv")):
        assert found[side][""] == pytest.approx(nnbench.compare(name).query("scope == 'total'")["median_us"].item())

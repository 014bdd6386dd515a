"""`nnbench history`, on made-up nights."""

import json
import runpy
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from made import MISSING, file, invoke, nights, row
from support import ROOT

from nnbench.analysis.history.runs import read_runs

SIMULATION = runpy.run_path(str(ROOT / "benchmarks/gates.py"))


def changes(*arguments):
    done = invoke("history", *arguments, "--format", "json")
    return [(each["case"], each["first_run"], each["verdict"]) for each in json.loads(done.stdout)["rows"]]


def test_a_step_is_dated_beside_what_changed_then():
    def conditions(night):
        return {"label": f"commit{night}", "driver": "2.0" if night > 12 else "1.0"}

    folder = nights({"a": [100] * 12 + [110] * 8, "b": [50] * 20}, conditions)
    done = invoke("history", folder, "-o", "h.csv")
    assert done.exit_code == 0
    assert done.stdout.startswith("20 runs of 2 rows have 1 change: 1 slower. 1 row is still slower or broken.")
    assert "What changed then: label: commit12 -> commit13; driver: 1.0 -> 2.0." in done.stdout
    (change,) = pd.read_csv("h.csv").to_dict("records")
    assert [change[key] for key in ("case", "backend", "first_run", "verdict")] == ["a", "opencl", "13.csv", "slower"]
    assert change["ratio"] == pytest.approx(1.1, abs=0.01)
    assert changes(folder, "--threshold", "15") == []


@pytest.mark.parametrize(
    ("times", "found", "status"),
    [
        ([100] * 20, [], 0),
        ([100] * 9 + [300] + [100] * 10, [], 0),
        ([100] * 19 + [120], [("20.csv", "unsure")], 0),
        ([100] * 19 + [130], [("20.csv", "unsure")], 1),
        ([100] * 19 + [30], [("20.csv", "unsure")], 0),
        ([100] * 19 + [None], [], 1),
        (["unsupported"] * 15 + ["wrong"] * 5, [("16.csv", "broken")], 1),
        (["unsupported"] * 9 + ["wrong"] * 3 + ["unsupported"] * 8, [("10.csv", "broken")], 0),
        (["wrong"] * 9 + [100] + ["wrong"] * 10, [("10.csv", "fixed"), ("11.csv", "broken")], 1),
        ([100] * 9 + ["unsupported"] * 5 + ["crashed"] * 6, [("10.csv", "broken"), ("15.csv", "broken")], 1),
        ([100] * 15 + [MISSING] * 5, [("16.csv", "removed")], 1),
        ([100] * 9 + [MISSING] * 3 + [100] * 8, [], 0),
        ([MISSING] * 9 + ["wrong"] * 11, [("10.csv", "broken")], 1),
        ([MISSING] * 9 + [100] * 11, [], 0),
        ([100] + [300] * 19, [], 1),
        ([300] + [100] * 19, [], 0),
        ([100] * 15 + [130] * 5, [("16.csv", "slower")], 1),
        ([100] * 15 + [70] * 5, [("16.csv", "faster")], 0),
        ([100] * 7 + [130] * 6 + [100] * 7, [("8.csv", "slower"), ("14.csv", "faster")], 0),
        ([100] * 7 + [150] * 6 + [120] * 7, [("8.csv", "slower"), ("14.csv", "faster")], 1),
        ([100] * 9 + ["crashed"] + [100] * 10, [], 0),
        ([100] * 19 + ["wrong"], [("20.csv", "broken")], 1),
        ([100] * 9 + ["wrong"] * 3 + [100] * 8, [("10.csv", "broken"), ("13.csv", "fixed")], 0),
    ],
    ids=str,
)
def test_what_lasts_and_what_fails_the_gate(times, found, status):
    folder = nights({"a": times, "b": [50] * 20})
    assert changes(folder) == [("a", *each) for each in found]
    assert invoke("history", folder, "--fail-on-regression", "--junit", "h.xml").exit_code == status
    assert ElementTree.parse("h.xml").getroot().get("failures") == str(status)


def test_each_row_is_judged_by_its_own_noise():
    step = np.repeat([100, 106], 15)
    wild = step * np.random.default_rng(0).lognormal(0, 0.15, 30)
    assert changes(nights({"steady": step, "wild": wild, "level": [9] * 30})) == [("steady", "16.csv", "slower")]


def test_a_slow_creep_is_found():
    found = changes(nights({"a": 100 * 1.004 ** np.arange(60)}))
    assert {verdict for _, _, verdict in found} - {"unsure"} == {"slower"}


def test_runs_are_in_order_of_their_start_and_rows_outlive_a_renamed_device():
    folder = nights({"a": [100] * 8 + [120] * 8}, lambda night: {"device": f"Card {night // 9}", "host": f"ci-{night}"})
    assert changes(*sorted(map(str, Path(folder).iterdir()), reverse=True)) == [("a", "9.csv", "slower")]


def test_other_files_in_the_folder_are_named_and_left_out():
    folder = nights({"a": [100] * 8 + [120] * 8})
    invoke("history", folder, "-o", f"{folder}/changes.csv")
    done = invoke("history", folder)
    assert "16 runs of 1 row have 1 change" in done.stdout
    assert "changes.csv is left out" in done.stdout


def test_a_latest_run_that_was_cut_short_fails_the_gate():
    folder = nights({"a": [100] * 5}, lambda night: {"run_finished": night < 5, "run_cases": 2})
    done = invoke("history", folder, "--fail-on-regression")
    assert done.exit_code == 1
    assert "5.csv" in done.stderr


def test_a_spreadsheet_changes_no_answer():
    folder = nights({"a": [100] * 8 + [120] * 8})
    rows = pd.read_csv(f"{folder}/9.csv").rename(columns=str.upper)
    rows["ROUND_MEDIANS_US"] = rows["ROUND_MEDIANS_US"].str.replace(".", ",")
    rows.to_csv(f"{folder}/9.csv", sep=";", decimal=",", encoding="utf-8-sig", index=False, lineterminator="\r\n")
    assert changes(folder) == [("a", "9.csv", "slower")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.csv"], "a history needs several runs"),
        (["a.csv", "./a.csv"], "a history needs several runs"),
        (["a.csv", "absent.csv"], "absent.csv"),
        (["a.csv", "bad.csv"], "bad.csv:2: status is 'fine'"),
        (["a.csv", "b.csv", "-o", "b.csv"], "holds a run's results"),
        (["a.csv", "b.csv", "--threshold", "lots"], "--threshold"),
    ],
)
def test_bad_input_names_the_cause(arguments, message):
    for name, status in (("a", "ok"), ("b", "ok"), ("bad", "fine")):
        file(f"{name}.csv", row("a", 1, status=status))
    done = invoke("history", *arguments)
    assert done.exit_code == 2
    assert message in done.stderr


@pytest.mark.parametrize("noise", SIMULATION["NOISES"])
def test_false_alarms_are_rare(noise):
    random, trial = np.random.default_rng(0), SIMULATION["history_trial"]
    assert np.mean([any(trial(random, SIMULATION["NOISES"][noise], (20, 30))) for _ in range(100)]) < 0.05


@pytest.mark.parametrize("shape", [(1, 30), (5, 14), (20, 60)], ids=str)
def test_five_per_cent_in_one_per_cent_noise_is_dated_to_the_night(shape):
    random, trial = np.random.default_rng(0), SIMULATION["history_trial"]
    found = [
        (at, trial(random, SIMULATION["NOISES"]["normal"], shape, at)[0])
        for at in random.integers(5, shape[1] - 5, 100)
    ]
    assert np.mean([[step.at for step in steps] == [at] for at, steps in found]) >= 0.9


@pytest.mark.slow
def test_the_gate_seldom_fails_on_rows_of_unlike_noise_and_sees_a_slow_latest_night():
    SIMULATION["write_nights"](Path(), 30, 20)
    random, runs, noise = np.random.default_rng(0), read_runs(["."]), SIMULATION["NOISES"]["unlike rows"]
    assert np.mean([SIMULATION["nights_trial"](random, runs, noise, 1) for _ in range(60)]) >= 0.95
    assert not any(SIMULATION["nights_trial"](random, runs, noise, 1.5) for _ in range(10))


def test_slow_spells_are_not_taken_for_changes():
    random, trial = np.random.default_rng(0), SIMULATION["history_trial"]
    assert np.mean([any(trial(random, SIMULATION["lingering"], (20, 90))) for _ in range(60)]) < 0.05


@pytest.mark.parametrize("count", [2, 3, 12])
def test_times_with_no_noise_at_all(count):
    files = [file(f"{night}.csv", row("a", 20 if night > 5 else 10), row("b")) for night in range(count)]
    assert changes(*files) == [("a", "6.csv", "slower")] * (count > 6)

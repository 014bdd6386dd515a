"""`nnbench ab`: its turns on a real backend, and its statistics on simulated times."""

import json
import runpy
from itertools import groupby
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from made import file, invoke, row
from support import INSTANT, ROOT, cli, newer_mesa

import nnbench
from nnbench.stats.pairs import LOOKS
from nnbench.tools.ab.paths import require_paths
from nnbench.tools.ab.sides import prepare_sides

SIMULATION = runpy.run_path(str(ROOT / "benchmarks/gates.py"))
SOURCE = """
import os, time
import numpy as np

def relu(x):
    if "SIDE" in os.environ:
        with open("turns.log", "a") as log:
            print(os.environ["SIDE"], x.shape[1], file=log)
    if x.shape[1] == 2 and "DELAY" in os.environ:
        time.sleep(float(os.environ["DELAY"]))
    return np.maximum(x, 0)

def wrong(x):
    return x.copy()
"""


@pytest.fixture
def ab(workload):
    """Runs two cases on NumPy. `mine.yaml` and `wrong.yaml` are kernel files."""
    Path("mine.py").write_text(SOURCE)
    Path("instant.yaml").write_text(INSTANT)
    for name, entry in (("mine", "relu"), ("wrong", "wrong")):
        kernel = {"name": name, "backend": "numpy", "op": "elementwise", "source": "mine.py", "entry": entry}
        Path(f"{name}.yaml").write_text(yaml.safe_dump(kernel))
    layer = {"op": "elementwise", "fn": "relu", "height": 8, "width": 8}
    cases = workload(layer | {"name": name, "channels": channels} for name, channels in (("a", 2), ("b", 3)))
    return lambda *flags: cli("ab", cases, "-b", "numpy", "-c", "instant.yaml", "-o", "out", *flags)


def sides():
    return [nnbench.read_results(f"out/{name}.csv") for name in ("before", "after")]


@pytest.mark.slow
def test_a_kernel_that_ran_on_no_case_fails_the_test(ab):
    done = ab("--kernel-file", "mine.yaml", "-s", "dtype=float16", "--after", "SIDE=new", "--budget", "0")
    assert done.returncode == 1
    assert "mine on numpy ran on no case" in done.stderr


@pytest.mark.slow
def test_the_sides_take_turns_on_each_case_and_swap_places(ab):
    done = ab("--kernel-file", "mine.yaml", "--before", "SIDE=old", "--after", "SIDE=new", "--budget", "0")
    assert done.returncode == 0
    turns = [line for line, _ in groupby(Path("turns.log").read_text().splitlines())]
    assert turns == ["old 2", "new 2", "new 3", "old 3", "new 2", "old 2", "old 3", "new 3"]
    before, after = sides()
    assert set(before["paired_with"]) == set(after["run_id"])
    assert after["label"].str.fullmatch("SIDE=#[0-9a-f]{8}").all()
    assert set(after["rounds"]) == {2}
    assert f"label differs: {before['label'][0]} -> {after['label'][0]}" in done.stdout


@pytest.mark.slow
def test_a_slowdown_fails_the_gate_and_compare_says_the_same(ab):
    flags = ["--kernel-file", "mine.yaml", "--after", "DELAY=0.02", "--rounds", "6", "--budget", "0"]
    flags += ["--require-sensitivity", "10000"]  # so that a busy machine fails no other row
    done = ab(*flags, "--threshold", "200", "--fail-on-regression", "--format", "json", "--junit", "t.xml")
    assert done.returncode == 1
    found = json.loads(done.stdout)
    slower = [(each["case"], each["target"]) for each in found["rows"] if each["verdict"] == "slower"]
    assert slower == [("a", "numpy mine"), (None, "numpy mine")]
    assert found["paired"]
    again = invoke("compare", "out/before.csv", "out/after.csv", "--threshold", "200", "--format", "json")
    assert json.loads(again.stdout)["rows"] == found["rows"]
    assert ElementTree.parse("t.xml").getroot().get("failures") == "2"


@pytest.mark.slow
def test_two_kernel_files_are_paired_whatever_their_names(ab):
    files = ["--before", "NNBENCH_KERNEL_FILE=mine.yaml", "--after", "NNBENCH_KERNEL_FILE=wrong.yaml"]
    done = ab(*files, "--check-only", "--fail-on-regression")
    assert done.returncode == 1
    assert "4 rows: 2 broken, 2 same." in done.stdout
    assert "implementation differs: mine -> wrong" in done.stdout


@pytest.mark.slow
def test_only_undecided_rows_get_more_rounds_and_they_stop_at_a_look(ab):
    from nnbench.runner.observer import Observer
    from nnbench.tools.ab import execute

    def undecided(_, after):
        return ((after["case"] == "b") & (after["rounds"] < 5)).tolist()

    jobs = prepare_sides(["w.yaml"], [], {"backend": ("numpy",), "config": "instant.yaml"}, {}, ([], []))
    execute(jobs, Path("out"), undecided, 600, Observer())
    assert [list(side["rounds"]) for side in sides()] == [list(LOOKS[:2])] * 2


@pytest.mark.slow
def test_an_interrupted_test_goes_on_in_step(ab):
    assert ab("--budget", "0").returncode == 0
    for name, lost in (("before", 2), ("after", 3)):
        journal = Path(f"out/{name}.jsonl")
        journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:-lost]))
    assert ab("--budget", "0").returncode == 2
    assert ab("--budget", "0", "--resume").returncode == 0
    before, after = sides()
    assert [*before["rounds"], *after["rounds"]] == [2] * 4
    assert set(after["paired_with"]) == set(before["run_id"])
    assert after["run_finished"].all()


@pytest.mark.slow
def test_two_real_drivers(require):
    require("vulkan")
    newer = newer_mesa()["VK_ICD_FILENAMES"]
    flags = ["-s", "channels=4", "-s", "height=4", "-s", "width=4", "--check-only", "-o", "out"]
    done = cli("ab", "elementwise", "-b", "vulkan:cpu", "--after", f"VK_ICD_FILENAMES={newer}", *flags)
    before, after = sides()
    assert before["driver"].item() != after["driver"].item()
    assert "1 row: 1 same." in done.stdout
    assert "driver differs" in done.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--after", "DELAY"], "--after: "),
        (["--after", "threads=1"], "write threads as NNBENCH_THREADS"),
        (["--before", "NNBENCH_KERNELFILE=a"], "did you mean NNBENCH_KERNEL_FILE?"),
        (["--after", "NNBENCH_ROUNDS=9"], "cannot differ between the two sides"),
        (["--after", "OMP_NUM_THREADS=1"], "use NNBENCH_THREADS"),
        (["--after", "NNBENCH_SEED=1", "--seed", "2"], "--seed would overrule --after NNBENCH_SEED"),
        (["--after", "CK_IN_SHAPE_C=5"], "both sides must run the same cases"),
        (["--after", "VK_ICD_FILENAMES=new.json"], "--after VK_ICD_FILENAMES: 'new.json' does not exist"),
        (["--before", "PYTHONPATH=nightly"], "--before PYTHONPATH: 'nightly' does not exist"),
        (["--after", "LD_LIBRARY_PATH=.:build/lib"], "'build/lib' does not exist"),
        (["--after", "LD_PRELOAD=libnew.so"], "'libnew.so' does not exist"),
        (["--after", "MY_DRIVER=./new"], "'./new' does not exist"),
        (["--after", "NNBENCH_DEVICE_ENV=OCL_ICD_VENDORS=new"], "'new' does not exist"),
        (["--after", "NNBENCH_KERNEL_FILE=new.yaml"], "new.yaml"),
        (["--resume"], "name its folder with -o"),
        (["--junit", "t.txt"], "must end in .xml"),
    ],
)
def test_sides_that_would_mislead_are_refused(flags, message):
    done = invoke("ab", "conv", "-b", "numpy", *flags)
    assert done.exit_code == 2
    assert message in done.stderr
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    "variable",
    [
        "POCL_CACHE_DIR=new",
        "MESA_LOG_FILE=a.log",
        "TOKEN=/x9",
        "TZ=Europe/Paris",
        "PYTHONPATH=.:/old",
        "A_PATH=0",
        "A=",
    ],
)
def test_a_value_that_names_no_missing_input_is_accepted(variable):
    jobs = prepare_sides(["conv"], [], {}, {}, ([], [variable]))
    require_paths(jobs, {"PYTHONPATH": "/old"})
    assert jobs[1].options.device_env == (variable,)


def test_pairs_cancel_the_drift_that_blinds_separate_runs():
    drift = np.random.default_rng(0).lognormal(0, 0.2, 10)
    wobble = drift * np.resize([0.999, 1.001], 10)
    for partners, verdict in (({}, "unsure"), ({"x": "y", "y": "x"}, "slower")):
        before = file("a.csv", row("a", 100, drift, run_id="x", paired_with=partners.get("x")))
        after = file("b.csv", row("a", 103, wobble, run_id="y", paired_with=partners.get("y")))
        assert list(nnbench.compare(before, after, threshold=1)["verdict"]) == [verdict]
    assert nnbench.compare(before, after)["ratio"].item() == pytest.approx(1.03, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("noise", SIMULATION["NOISES"])
def test_the_stopping_rule_keeps_the_false_alarm_rate(noise):
    random, trial = np.random.default_rng(0), SIMULATION["ab_trial"]
    assert np.mean(["slower" in trial(random, SIMULATION["NOISES"][noise], 0.02, 1, 0) for _ in range(100)]) < 0.05


def test_three_per_cent_is_caught_at_a_threshold_of_one():
    random, trial = np.random.default_rng(0), SIMULATION["ab_trial"]
    assert (
        np.mean([trial(random, SIMULATION["NOISES"]["normal"], 0.01, 1.03, 1)[0] == "slower" for _ in range(30)]) >= 0.9
    )

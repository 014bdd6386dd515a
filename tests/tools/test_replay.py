"""`nnbench replay`."""

import json
import shlex
from pathlib import Path

import pytest
import yaml
from faults import SOUND, kernel
from importing import Net
from on_a_device import PROBLEM
from support import INSTANT, cli

import nnbench
from nnbench.analysis.page_data import chart_data
from nnbench.analysis.ranking import rankings
from nnbench.analysis.report import gather

pytestmark = pytest.mark.slow

CASES = [
    {"name": "it's a conv", "op": "conv", "channels": 16, "out_channels": 16, "height": 12, "width": 12, "kernel": 3},
    {"name": "product", "op": "matmul", "m": 24, "n": 40, "k": 56},
]
SAME = ["case", "case_id", "backend", "implementation", "status", "variant", "settings", "tuned", "kernel_hash"]
SAME += ["max_abs_err", "err_ratio", "tolerance", "seed", "threads", "cache", "rounds"]


def replayed(*flags, **variables):
    done = cli("replay", "r.csv", "-o", "again.csv", "--force", *flags, env=variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return nnbench.read_results("again.csv"), " ".join((done.stderr + done.stdout).split())


def assert_repeated(again):
    first = nnbench.read_results("r.csv")
    assert again.sort_values(SAME[:4])[SAME].to_dict("records") == first.sort_values(SAME[:4])[SAME].to_dict("records")


def test_a_tuned_run_has_the_same_settings_and_errors_and_passes_the_gate(pocl, workload):
    """Its times are judged loosely, since this machine may be busy."""
    options = {"tune": True, "tune_time": 2, "tune_cache": "t.jsonl", "seed": 2**60 + 1, "threads": 1}
    config = workload(INSTANT.replace("rounds: 2", "rounds: 3"), "c.yaml")
    first = nnbench.run(workload(CASES), backend=[pocl, "numpy"], config=config, output="r.csv", **options)
    assert first["tuned"].sum() == 2
    for each in ("t.jsonl", "w.yaml", "c.yaml"):
        Path(each).unlink()
    gate = "--fail-on-regression", "--threshold", "2000", "--require-sensitivity", "10000"
    again, said = replayed(*gate, NNBENCH_SEED="5", CK_DATASET_BATCH_SIZE="3")
    assert_repeated(again)
    assert "differed" not in said
    assert "could not" not in said


def test_forced_choices_and_a_sweep_over_threads_need_no_journal(pocl, workload):
    options = {"variant": ["builtin", "winograd"], "threads": [1, 2], "check_only": True, "seed": 9}
    nnbench.run(workload(CASES), backend=pocl, output="r.csv", **options)
    Path("r.jsonl").unlink()
    again, said = replayed()
    assert_repeated(again)
    assert "r.csv has no journal" in said


def test_the_reports_command_repeats_its_row(workload):
    nnbench.run(workload(CASES), backend=["numpy", "onnxruntime"], check_only=True, output="my run.csv")
    (ranking,) = rankings(gather(["my run.csv"]).rows, None)
    command = chart_data(ranking)["rows"]["command"][0]
    assert cli(*shlex.split(command)[1:], "-o", "again.csv", "--fail-on", "removed,added,broken").returncode == 0
    assert nnbench.read_results("again.csv")[["case", "backend"]].values.tolist() == [["it's a conv", "numpy"]]


def test_it_runs_no_code_and_reaches_no_device_that_only_the_result_names(pocl, workload):
    own = kernel("matmul", SOUND)
    program = {"mine": ["sh", "-c", f"touch {Path.cwd()}/ran; exit 3"]}
    config = workload(yaml.safe_dump({"programs": program, "kernel_file": [own]}), "c.yaml")
    options = {"config": config, "check_only": True, "remote": "local://", "device_env": {"MARK": 1}}
    nnbench.run(workload(CASES[1:]), backend=["opencl", "program"], output="r.csv", **options)
    Path("ran").unlink()
    start, *rest = Path("r.jsonl").read_text().splitlines(keepends=True)
    planted = json.loads(start)
    planted["settings"] |= {"programs": program, "kernel_file": [own], "remote": "local://"}
    Path("r.jsonl").write_text("".join([json.dumps(planted), "\n", *rest]))

    again, said = replayed()
    assert (list(again["implementation"]), Path("ran").exists()) == (["builtin"], False)
    assert "remote" not in json.loads(Path("again.jsonl").read_text().partition("\n")[0])["provenance"]
    for words in ("Give --remote", "'MARK' set", "give its --kernel-file", "program is not available"):
        assert words in said
    assert cli("replay", "r.csv", "--fail-on", "removed").returncode == 1

    Path(own).write_text(Path(own).read_text().replace("-DSOUND", "-DSOUND -DEDITED"))
    again, said = replayed("-c", config, "--remote", "local://", "--device-env", "MARK=1")
    assert (len(again), Path("ran").exists()) == (3, True)
    assert ("could not" in said, "SOUND has changed" in said) == (False, True)


def test_a_whole_model_is_replayed_until_its_file_changes(require):
    def save(last):
        net = Net()
        getattr(net, last)(net.MatMul(net.input(2, 8, declared=["batch", 8]), net.draw(8, 4)))
        return net.save()

    nnbench.run(save("Relu"), dim={"batch": [2, 3]}, backend=require("onnxruntime"), check_only=True, output="r.csv")
    assert_repeated(replayed()[0])
    save("Tanh")
    again, said = replayed()
    assert "model" not in set(again["op"])
    assert "2 rows could not be replayed (whole model on onnxruntime" in said


def test_a_problem_must_be_named_again(require, workload):
    require("torch")
    nnbench.run(problem=workload(PROBLEM, "p.py"), check_only=True, output="r.csv")
    refused = cli("replay", "r.csv")
    assert (refused.returncode, "name it with --problem" in refused.stderr) == (2, True)
    assert_repeated(replayed("--problem", "p.py")[0])


def test_bad_input_is_refused_and_the_result_is_kept(workload):
    nnbench.run(workload(CASES), backend="numpy", check_only=True, output="r.csv")
    before = Path("r.csv").read_bytes()
    faults = {"-k prodcut": "did you mean product", "-b torch": "matches no row", "-o r.csv --force": "is an input"}
    for flags, fault in faults.items():
        done = cli("replay", "r.csv", *flags.split())
        assert (done.returncode, fault in done.stderr) == (2, True), done.stderr
    assert Path("r.csv").read_bytes() == before

"""`--problem` and `--candidate`, on files in KernelBench's form."""

import json
from pathlib import Path

import pytest
from made import invoke
from problem_files import CANDIDATE, PROBLEM, run, statuses, write

import nnbench

CARELESS = CANDIDATE.replace(", self.gamma, self.beta)", ")")


def test_a_problem_and_its_candidates(timed):
    write({"block.py": PROBLEM, "good.py": CANDIDATE, "bad.py": CARELESS, "typo.py": "class ModelNew(:"})
    candidates = [part for name in ("good", "bad", "typo") for part in ("--candidate", f"{name}.py")]
    done = run("--problem", "block.py", *candidates, "-c", timed["config"], "--rounds", "1", "--format", "json")
    verdict = json.loads(done.stdout)
    assert (done.exit_code, verdict["passed"], verdict["scores"]["correct"]) == (1, False, 1)
    assert [(row["implementation"], row["status"], "median_us" in row) for row in verdict["rows"]] == [
        ("reference", "ok", True),
        ("good", "ok", True),
        ("bad", "wrong", False),
        ("typo", "compile_error", False),
    ]
    bad, typo = (each["message"] for each in verdict["failures"])
    assert "nnbench drew new values for norm.weight, norm.bias" in bad
    assert typo.startswith("typo.py:1: SyntaxError")
    assert verdict["answers"][0]["winner"] in ("torch reference", "torch good")
    assert invoke("compare", "r.csv").exit_code == invoke("report", "r.csv", "-o", "r.html").exit_code == 0


def test_a_candidates_process_holds_neither_the_reference_nor_its_results():
    prying = """
import gc, sys
found = [x for x in gc.get_objects() if type(x).__name__ in ("Model", "Reference", "ExpectedBlock", "_KernelBenchFile")]
assert not found and not [x for x in sys.modules.values() if "get_inputs" in getattr(x, "__dict__", ())], found
"""
    write({"block.py": PROBLEM, "prying.py": prying + CANDIDATE})
    assert run("--problem", "block.py", "--candidate", "prying.py", "--check-only").exit_code == 0


def test_a_size_is_replaced_and_what_is_derived_from_it_follows():
    demanding = CANDIDATE.replace("super().__init__()", "super().__init__(); assert hidden == 4 * features == 4 * SEEN")
    write({"block.py": PROBLEM, "new.py": f"{demanding}\nfeatures = 16\nSEEN = features\n"})
    done = run(
        "--problem", "block.py", "--candidate", "new.py", "-s", "features=3,5", "--check-only", "-s", "dtype=bf16"
    )
    assert statuses() == {f"block features={n}: {side}": "ok" for n in (3, 5) for side in ("reference", "new")}, (
        done.output
    )
    rows = nnbench.read_results("r.csv")
    assert set(rows["sizes"] + " " + rows["dtype"]) == {"features=3 bfloat16", "features=5 bfloat16"}
    assert rows["case_id"].nunique() == 2


@pytest.mark.slow
def test_folders_are_matched_by_name_scored_and_resumed(timed):
    slow = CANDIDATE.replace("        y = ", "        __import__('time').sleep(0.03)\n        y = ")
    write({f"level1/{name}.py": PROBLEM for name in ("1_a", "2_b", "10_c", "11_d")} | {"level1/util.py": ""})
    write({"level1/3_broken.py": PROBLEM.replace("torch.rand(", "torch.nonsense("), "out/3_broken.py": CANDIDATE})
    write({"out/1_a_v1.py": CARELESS, "out/1_a/second.py": slow, "out/level_1_problem_2_sample_0_kernel.py": CARELESS})
    write({"out/10_c.py": slow, "out/notes.py": ""})
    arguments = "--problem", "level1", "--candidate", "out", "-c", timed["config"], "--rounds", "1", "--threads", "1"
    done = run(*arguments)
    assert done.exit_code == 1, done.output
    assert statuses() == {
        **{f"{name}: reference": "ok" for name in ("1_a", "2_b", "10_c")},
        "1_a: 1_a_v1": "wrong",
        "1_a: second": "ok",
        "2_b: level_1_problem_2_sample_0_kernel": "wrong",
        "3_broken: reference": "unsupported",
        "3_broken: 3_broken": "unsupported",
        "10_c: 10_c": "ok",
    }
    assert done.stdout.startswith("Correct: 2 of 4 problems (50%). fast_1 is 0%")
    for said in (
        "A file is left out. level1/util.py: defines no Model",
        "no problem are left out: 1",
        "no candidate are left out: 1, such as 11_d",
    ):
        assert said in done.stderr
    assert "the reference cannot run: level1/3_broken.py:19: AttributeError" in done.output
    before = nnbench.read_results("r.csv")["median_us"]
    assert invoke("run", *arguments, "-o", "r.csv", "--resume").exit_code == 1
    assert nnbench.read_results("r.csv")["median_us"].equals(before)
    write({"out/10_c.py": CARELESS})
    assert invoke("run", *arguments, "-o", "r.csv", "--resume").exit_code == 2


@pytest.mark.full
def test_the_compiled_reference_on_request():
    write({"block.py": PROBLEM})
    assert run("--problem", "block.py", "--variant", "compiled", "--check-only").exit_code == 0
    assert statuses() == {"block: reference": "ok", "block: compiled": "ok"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("block.py", "a workload is never run as code; if it is a problem, give it as --problem block.py"),
        ("--candidate new.py", "--candidate needs the problem that it solves"),
        ("--problem new.py", "new.py: defines no Model; a problem needs Model, get_inputs, get_init_inputs"),
        ("--problem none.py", "not a folder or a file that ends in .py or .json or .yml"),
        ("conv --problem block.py", "'conv' cannot run beside a problem"),
        ("--problem block.py -b opencl", "a problem runs on torch, and not on opencl"),
        ("--problem block.py -s feature=3", "no problem has such a size; did you mean features"),
        ("--problem block.py -s features=exit()", "expected a number, or sizes such as 3x3"),
        ("--problem block.py --problem other.py --candidate new.py", "new.py: its name fits no problems"),
        ("--problem block.py --candidate reference.py", "has another row named reference"),
    ],
)
def test_bad_input_is_refused_before_any_file_runs(arguments, expected):
    ran = "open('ran', 'w')\n"
    write({"block.py": ran + PROBLEM, "other.py": ran + PROBLEM, "new.py": ran, "reference.py": ran})
    done = run(*arguments.split())
    assert (done.exit_code, Path("ran").exists()) == (2, False)
    assert expected in done.output

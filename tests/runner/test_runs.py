"""Whole runs: what is kept when they are cut short, and the order in which they measure."""

import json
import resource
import signal
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from running import CASES, SLOW, gone, rounds, start, wait_for
from support import INSTANT, cases_of, cli

import nnbench
from nnbench.checking import expected
from nnbench.checking.hard import hard_passes

pytestmark = pytest.mark.slow


@pytest.fixture
def arguments(workload):
    return ["run", workload(CASES), "-b", "numpy", "-c", workload(SLOW, "c.yaml"), "-o", "r.csv"]


def assert_resumes(arguments):
    kept = rounds()
    assert 0 < len(kept) < 16
    assert cli(*arguments, "--resume").returncode == 0
    after = rounds()
    assert after[: len(kept)] == kept
    assert sorted((each["case"], each["round"]) for each in after) == [(c, r) for c in range(8) for r in range(2)]
    assert list(nnbench.read_results("r.csv")["rounds"]) == [2] * 8


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_keeps_its_work_and_leaves_no_worker(sent, arguments):
    run = start(arguments)
    wait_for(lambda: len(rounds()) >= 3)
    workers = psutil.Process(run.pid).children(recursive=True)
    run.send_signal(sent)
    errors = run.communicate()[1]
    assert workers
    wait_for(lambda: all(map(gone, workers)))
    if sent != signal.SIGKILL:
        assert (run.returncode) == (130)
        assert "-o r.csv --resume" in errors
        assert "Traceback" not in errors
        assert len(nnbench.read_results("r.csv")) >= 3
    assert_resumes(arguments)


def test_a_hung_worker_dies_with_its_parent(pocl, workload):
    Path("k.cl").write_text("__kernel void k(__global float* x, volatile __global float* y) { for (;;) y[0] = 1; }")
    kernel = workload("{backend: opencl, op: pool, source: k.cl, entry: k, global: [1]}", "k.yaml")
    run = start(["run", "pool", "-b", pocl, "--kernel-file", kernel, "--check-only", "-o", "r.csv"])
    wait_for(rounds)
    family = partial(psutil.Process(run.pid).children, recursive=True)
    wait_for(
        lambda: any(each.info["cpu_times"].user > 6 and each in family() for each in psutil.process_iter(["cpu_times"]))
    )
    workers = family()
    run.kill()
    run.communicate()
    wait_for(lambda: all(map(gone, workers)))


def test_a_full_disk(arguments):
    env = {"PYTHONDONTWRITEBYTECODE": "1"}  # the limit would cut Python's own cache files short
    done = cli(*arguments, env=env, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)))
    assert (done.returncode) == (1)
    assert "r.jsonl: cannot be written" in done.stderr
    assert_resumes(arguments)


def test_two_runs_cannot_write_one_file(arguments):
    first = start(arguments)
    wait_for(rounds)
    first.send_signal(signal.SIGSTOP)
    second = cli(*arguments, "--force")
    first.send_signal(signal.SIGCONT)
    first.communicate()
    assert (first.returncode) == (0)
    assert (second.returncode) == (2)
    assert "another run is writing it" in second.stderr
    assert len(rounds()) == 16


def test_existing_results_are_safe(workload):
    def run(**changes):
        return nnbench.run(workload(CASES[:2]), **{"backend": "numpy", "check_only": True, "output": "r.csv"} | changes)

    first, journal = run(), Path("r.jsonl").read_text()
    refusals = [
        ({}, "exists; add --resume"),
        ({"resume": True, "seed": 1}, "begun with seed 0, not 1"),
        ({"resume": True, "set": {"k": 9}}, "other cases"),
        ({"resume": True, "only": "case1"}, "2 cases, not 1"),
        ({"output": "r.jsonl", "force": True}, "must end in .csv"),
        ({"force": True, "backend": "numpy:7"}, "no device '7'"),
    ]
    for changes, message in refusals:
        with pytest.raises(nnbench.InputError, match=message):
            run(**changes)
    assert Path("r.jsonl").read_text() == journal
    assert run(resume=True).equals(first)
    assert run(force=True)["run_id"][0] != first["run_id"][0]


def test_backends_take_turns_and_references_are_computed_once(require, workload, monkeypatch):
    computed, init = [], expected.Expected.__init__
    monkeypatch.setattr(
        expected.Expected, "__init__", lambda self, *given: (computed.append(given[:2]), init(self, *given))[1]
    )
    nnbench.run(
        workload(CASES[:2]), backend=["numpy", require("vulkan")], config=workload(INSTANT, "c.yaml"), output="r.csv"
    )
    order = [(each["round"], each["case"], each["target"]) for each in rounds()]
    assert order == [(0, 0, 0), (0, 0, 1), (0, 1, 1), (0, 1, 0), (1, 0, 1), (1, 0, 0), (1, 1, 0), (1, 1, 1)]
    assert (
        len(computed)
        == len(set(computed))
        == sum(2 + len(hard_passes(each, 0)) for each in cases_of(workload(CASES[:2])))
    )


def test_the_journal_has_provenance_and_every_sample(workload):
    env = {"NNBENCH_M": "2", "CK_SEED": "5"}
    done = cli("run", "matmul", "-b", "numpy", "-c", workload(INSTANT, "c.yaml"), "-s", "n=3", "-o", "r.csv", env=env)
    header = json.loads(Path("r.jsonl").read_text().splitlines()[0])
    assert header["overrides"] == ["NNBENCH_M=2", "--set n=3", "CK_SEED=5"]
    assert all(f"override: {text}" in done.stderr for text in header["overrides"])
    assert (header["settings"]["seed"], header["provenance"]["packages"]["numpy"]) == (5, np.__version__)
    assert [len(each["samples"]["wall_us"]) for each in rounds()] == [3, 3]


def test_a_wrong_expected_y_is_reported(workload):
    np.savez("t.npz", x=[1, 2, 3], y=[2, 4])
    case = {"op": "pool", "channels": 1, "height": 1, "width": 3, "kernel": [1, 2], "tensors": "t.npz"}
    (message,) = nnbench.run(workload([case]), backend="numpy", check_only=True)["message"]
    assert message.startswith("1 of 2 elements differ on the given tensors")
    assert "first y[0, 0, 0, 1] is 3, expected 4 by the file" in message


def test_long_positive_sums_of_the_users_pass(backend, workload):
    np.savez("t.npz", a=np.full((1, 200_000), 0.1), b=np.ones((200_000, 1)))
    case = {"op": "matmul", "m": 1, "n": 1, "k": 200_000, "tensors": "t.npz"}
    assert list(nnbench.run(workload([case]), backend=backend, check_only=True)["status"]) == ["ok"]

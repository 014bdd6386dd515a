"""Rows on GPUs build and meet their hard inputs side by side. Software drivers stand in for the GPUs."""

from dataclasses import replace

import pytest
from support import failures

import nnbench
from nnbench.runner import overlap, rounds
from nnbench.runner.workers import process

CASES = [{"name": f"case{n}", "op": "dense", "channels": n, "out_channels": 9} for n in (16, 40)]


@pytest.fixture
def backends(monkeypatch, require, pocl):
    def on_a_gpu(case, target, config):
        return overlap.may_overlap(case, replace(target, device=replace(target.device, kind="gpu")), config)

    monkeypatch.setattr(rounds, "may_overlap", on_a_gpu)
    return [pocl, require("vulkan"), "numpy"]


@pytest.fixture
def calls(monkeypatch):
    """Lists the name of each call to a worker, with the names of those that were still unanswered as it began."""
    submit, result, waiting, log = process.Worker.submit, process.Reply.result, {}, []

    def logged_submit(worker, method, /, *arguments):
        log.append((method.__name__, list(waiting.values())))
        waiting[reply := submit(worker, method, *arguments)] = method.__name__
        return reply

    def logged_result(reply, *arguments, **keywords):
        try:
            return result(reply, *arguments, **keywords)
        finally:
            waiting.pop(reply, None)

    monkeypatch.setattr(process.Worker, "submit", logged_submit)
    monkeypatch.setattr(process.Reply, "result", logged_result)
    return log


def test_nothing_else_runs_while_a_row_is_timed(backends, calls, workload, timed):
    frame = nnbench.run(workload(CASES), backend=backends, **timed | {"rounds": 2})
    assert (failures(frame), len(frame)) == ([], 6)
    assert ("build", ["build", "build"]) in calls
    assert [others for name, others in calls if name in ("sample", "shortcut")] == [[]] * (12 + 6)
    quiet = [at for at, (name, _) in enumerate(calls) if name in ("sample", "shortcut")]
    assert not any({"sample", "shortcut"} & set(others) for _, others in calls[quiet[0] :])


def test_a_row_that_fails_leaves_the_others_their_verdicts(backends, require, workload, timed):
    cases = [CASES[0] | {"dtype": "float16"}, CASES[1]]
    frame = nnbench.run(workload(cases), backend=[*backends, require("clblast")], **timed)
    assert frame.query("status != 'ok'")[["case", "backend", "status"]].to_numpy().tolist() == [
        ["case16", "clblast", "unsupported"]
    ]
    assert frame["median_us"].count() == 7

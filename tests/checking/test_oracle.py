"""References are computed, and outputs judged, no more often than they must be."""

import threading
from collections import Counter

import numpy as np
import pytest
from running import CASES
from support import INSTANT, cases_of

import nnbench
from nnbench.checking import elements, oracle
from nnbench.checking.comparator import Leeway
from nnbench.checking.expected import Expected, ExpectedBlock
from nnbench.checking.hard import hard_passes
from nnbench.checking.oracle import Oracle
from nnbench.problems import blocks
from nnbench.support import host


def test_an_output_that_has_passed_is_not_judged_again(workload, monkeypatch):
    judged, check = [], elements.check
    monkeypatch.setattr(elements, "check", lambda *given: (judged.append(given[1].which), check(*given))[1])
    frame = nnbench.run(workload(CASES[:1]), backend="numpy", config=workload(INSTANT, "c.yaml"), rounds=3)
    assert frame["rounds"].tolist() == [3]
    assert Counter(judged) == dict.fromkeys(("integer", "real", *hard_passes(*cases_of(workload(CASES[:1])), 0)), 1)


@pytest.mark.parametrize(("spare", "times"), [(2**20, 1), (0, 2)])
def test_backends_share_a_large_reference_if_there_is_memory_to_spare(pocl, workload, monkeypatch, spare, times):
    computed, compute = [], ExpectedBlock.__init__
    monkeypatch.setattr(oracle, "_MOST_KEPT", 0)
    # As if the backends' outputs differed in some bit, so that each must be judged.
    monkeypatch.setattr(oracle.Oracle, "for_kernel", lambda own, *_: (own.passed.clear(), own)[1])
    monkeypatch.setattr(host, "spare_memory", lambda: spare)
    monkeypatch.setattr(
        ExpectedBlock,
        "__init__",
        lambda own, whole, *rest: (computed.append(whole.which), compute(own, whole, *rest))[1],
    )
    frame = nnbench.run(workload([CASES[0] | {"m": 10}]), backend=["numpy", pocl], check_only=True, environ={})
    assert list(frame["status"]) == ["ok", "ok"]
    hard = hard_passes(*cases_of(workload([CASES[0] | {"m": 10}])), 0)
    assert {computed.count(which) for which in ("integer", *hard)} == {times}


@pytest.mark.parametrize(("room", "threads"), [(0, 1), (2**17, 1), (2**30, 4)])
def test_blocks_are_computed_side_by_side_only_in_the_room_that_is_given(room, threads, monkeypatch):
    (case,) = cases_of("matmul", sets=["m=96", "n=96", "k=96"])
    whole, together, compute = Expected(case, "real", 0).values["y"], threading.Barrier(threads), ExpectedBlock.__init__
    used = set()

    def computing(*given):
        if threading.get_ident() not in used:
            used.add(threading.get_ident())
            together.wait(60)
        compute(*given)

    monkeypatch.setattr(blocks, "LEAST_ROOM", 0)
    monkeypatch.setattr(host, "usable_cpus", lambda: 4)
    monkeypatch.setattr(ExpectedBlock, "__init__", computing)
    assert np.allclose(Expected(case, "real", 0, room=room).values["y"], whole, rtol=0, atol=1e-12)
    assert len(used) == threads


def test_a_case_in_many_blocks_is_judged_as_a_whole():
    (case,) = cases_of(
        "elementwise", sets=["fn=tanh", "dtype=float16", "batch=64", "channels=8", "height=64", "width=64"]
    )
    comparator = Oracle(case).comparator("real")
    exact = comparator.values["y"]
    assert len(list(comparator)) > 16
    nearest = exact.astype(np.float16)
    assert not comparator.compare({"y": nearest}, Leeway()).message
    assert not comparator.bias({"y": nearest}, Leeway())
    wrong = nearest.copy()
    wrong[63, 7, 63, 63] = wrong[40, 0, 0, 1] = 9
    verdict = comparator.compare({"y": wrong}, Leeway())
    assert verdict.message.startswith("2 of 2,097,152 elements differ")
    assert "first y[40, 0, 0, 1] is 9," in verdict.message
    assert verdict.max_abs_err == np.abs(wrong - exact).max()
    down = np.where(nearest > exact, np.nextafter(nearest, np.float16(-2)), nearest)
    down[:4] = nearest[:4]
    assert "rounded down" in comparator.bias({"y": down}, Leeway())

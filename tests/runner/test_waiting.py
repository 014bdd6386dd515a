"""What keeps a run short: judging an output once, sampling no longer than helps, the first table, the survey."""

import json
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import pytest
from support import INSTANT, cases_of, cli

import nnbench
from nnbench.checking import elements, oracle
from nnbench.checking.expected import Expected, ExpectedBlock
from nnbench.checking.hard import HARD
from nnbench.measure.sampling import Samples
from nnbench.measure.scatter import Scatter
from nnbench.problems import blocks
from nnbench.runner import rounds
from nnbench.runner.job import prepare
from nnbench.runner.trial import Trial
from nnbench.runner.workers.diagnosis import digest
from nnbench.support import host

CASES = [{"name": f"case{m}", "op": "matmul", "m": m, "n": 8, "k": 8} for m in range(1, 11)]


def test_a_worker_collects_garbage_once_it_has_loaded(workload):
    Path("mine.py").write_text("import gc\n\ndef product(a, b):\n    return a @ b * gc.isenabled()\n")
    file = workload("{backend: numpy, op: matmul, source: mine.py, entry: product}", "k.yaml")
    frame = nnbench.run(workload(CASES[:1]), backend="numpy", kernel_file=file, check_only=True)
    assert frame["status"].tolist() == ["ok", "ok"]


@pytest.mark.slow
def test_the_workers_do_not_wait_for_pandas():
    script = """
        import sys
        from nnbench.cli import main
        from nnbench.runner.workers.process import Worker

        Worker.__init__ = lambda *_: sys.exit(f"pandas is imported: {'pandas' in sys.modules}")
        main(["run", "matmul", "-b", "numpy"])
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)
    assert done.stderr == "pandas is imported: False\n"


def test_an_output_that_has_passed_is_not_judged_again(workload, monkeypatch):
    judged, check = [], elements.check
    monkeypatch.setattr(elements, "check", lambda *given: (judged.append(given[1].which), check(*given))[1])
    frame = nnbench.run(workload(CASES[:1]), backend="numpy", config=workload(INSTANT, "c.yaml"), rounds=3)
    assert frame["rounds"].tolist() == [3]
    assert judged == ["integer", "real", *HARD]


@pytest.mark.parametrize("size", [1, 2**18, 2**18 + 1, 3 * 2**18])
def test_a_digest_tells_every_bit_and_the_type(size):
    values = np.zeros(size, np.float32)
    digests = {digest({"y": values}), digest({"y": values.view(np.int32)})}
    for at in (places := {0, size // 2, size - 1}):
        changed = values.copy()
        changed[at] = -0.0
        digests.add(digest({"y": changed}))
    assert len(digests) == 2 + len(places)
    assert digest({"y": values.copy()}) in digests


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
    frame = nnbench.run(workload(CASES[-1:]), backend=["numpy", pocl], check_only=True, environ={})
    assert list(frame["status"]) == ["ok", "ok"]
    assert [computed.count(which) for which in ("integer", *HARD)] == [times] * 5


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


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells which threads are running")
def test_settling_sleeps_only_while_another_thread_runs():
    code = """
        import hashlib, threading, time
        from nnbench.support import host

        sleeps, sleep = [], time.sleep
        time.sleep = lambda seconds: (sleeps.append(seconds), sleep(seconds))
        host.settle()
        assert not sleeps
        threading.Thread(target=hashlib.pbkdf2_hmac, args=("sha256", b"", b"", 10**9), daemon=True).start()
        sleep(0.2)
        host.settle()
        assert sleeps
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], check=True)


@pytest.mark.parametrize("deviation", [0.002, 0.03, 0.3])
def test_the_scatter_is_the_deviation_between_rounds(deviation):
    random, scatter = np.random.default_rng(0), Scatter()
    times = random.uniform(1, 1000, 500)
    for round_ in range(3):
        assert (scatter.share > 0) == (round_ == 2)
        for case, time in enumerate(times):
            scatter.add(case, time * random.lognormal(0, deviation))
    assert scatter.share == pytest.approx(deviation, rel=0.1)


@pytest.mark.parametrize(("growth", "last"), [(1.0, 0.01), (1.2, 0.191)])
def test_rounds_that_disagree_are_sampled_less_closely(workload, monkeypatch, growth, last):
    asked = []

    class Scripted(Trial):
        def run(self, pools, wanted):
            asked.append(self._job.options.precision)
            times = [growth**self.record.round]
            self.record.samples = Samples(batch=1, wall_us=times, device_us=[], timer_agrees=False, launch_us=1)

    monkeypatch.setattr(rounds, "Trial", Scripted)
    nnbench.run(workload(CASES), backend="numpy", rounds=2)
    assert asked == pytest.approx([0.01] * 15 + [last] * 5, rel=0.01)


@pytest.mark.parametrize(
    ("flags", "config", "most"),
    [
        ({"min_time": 0.3}, "", 0.3),
        ({}, "min_time: 0.3", 0.3),
        ({"min_time": 0.3}, "max_time: 0.1", 0.3),
        ({"max_time": 0}, "min_time: 0.3", 0),
        ({}, "max_time: 0", 0),
    ],
)
def test_a_least_time_that_is_asked_for_is_not_cut_short(workload, flags, config, most):
    chosen = {"config": workload(config, "c.yaml")} if config else {}
    assert prepare([], [], flags | chosen, {}).options.max_time == most


@pytest.mark.slow
@pytest.mark.parametrize(("count", "shown"), [(3, True), (2, False)])
def test_a_provisional_table_follows_the_first_round(workload, count, shown):
    done = cli("run", workload(CASES), "-b", "numpy", "-c", workload(INSTANT, "c.yaml"), "--rounds", str(count))
    assert done.stderr.count("provisional") == shown
    assert done.stderr.count("case10") == shown
    assert done.stdout.rpartition("─")[2].count("case10") == 1  # it may also be among the costliest, above


PLUGIN = """
import os
import subprocess
import sys
import textwrap
from nnbench.backends.libraries.numpy import NumpyBackend
from nnbench.support.device import Device

class Half(NumpyBackend):
    name = "half"

    @classmethod
    def devices(cls):
        return [Device("half", index, name, "cpu", "1") for index, name in enumerate(["broken", "sound"])]

    def __init__(self, device):
        if device.name == "broken":
            os.abort()
        super().__init__(device)
"""


@pytest.mark.slow
def test_a_device_that_crashes_the_survey_is_named_and_spoils_no_other(without_extras):
    Path("bare/half.py").write_text(PLUGIN)
    Path("bare/half-1.dist-info").mkdir()
    Path("bare/half-1.dist-info/METADATA").write_text("Name: half\nVersion: 1\n")
    Path("bare/half-1.dist-info/entry_points.txt").write_text("[nnbench.backends]\nhalf = half:Half\n")
    found = {(each["backend"], each["device_index"]): each for each in json.loads(cli("devices", "--json").stdout)}
    assert "SIGABRT" in found["half", 0]["message"]
    assert found["half", 1]["available"]
    assert found["numpy", 0]["available"]
    assert "pip install torch" in found["torch", None]["message"]

"""What keeps a run short: compiling ahead, sampling no longer than helps, the first table, and the survey's forks."""

import json
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import threadpoolctl
from support import INSTANT, cases_of, cli, failures

import nnbench
from nnbench.checking import oracle
from nnbench.checking.expected import Expected, ExpectedBlock
from nnbench.checking.hard import HARD
from nnbench.measure.sampling import Samples
from nnbench.measure.scatter import Scatter
from nnbench.problems.ops import blocks
from nnbench.results.records import Round
from nnbench.runner import ahead as ahead_of_trials
from nnbench.runner import examination, preload, rounds
from nnbench.runner.job import prepare
from nnbench.runner.observer import Observer
from nnbench.runner.precompile import Precompiled
from nnbench.runner.trial import Trial
from nnbench.runner.workers import discovery
from nnbench.runner.workers.diagnosis import digest
from nnbench.runner.workers.process import Reply, Worker
from nnbench.session import execute
from nnbench.support import host
from nnbench.support.errors import NnbenchError

CASES = [{"name": f"case{m}", "op": "matmul", "m": m, "n": 8, "k": 8} for m in range(1, 11)]
LONG_AXIS = {"name": "long", "op": "elementwise", "fn": "relu", "channels": 2_000_000, "height": 1, "width": 1}


class Watcher(Observer):
    def __init__(self, look=lambda: None):
        self.look, self.workers, self.seen = look, [], []

    def compiling(self, device, workers):
        self.workers.append(workers)

    def working(self, case, target, round_):
        self.seen.append(self.look())


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(host, "usable_cpus", lambda: 2)


@pytest.mark.slow
def test_the_rounds_find_every_kernel_compiled(pocl, workload, monkeypatch, two_cores):
    monkeypatch.setenv("POCL_CACHE_DIR", os.path.abspath("cache"))
    charged, charge = [], Precompiled.charge
    monkeypatch.setattr(Precompiled, "charge", lambda own, record: (charged.append(own), charge(own, record)))
    watcher = Watcher(lambda: set(Path("cache").rglob("*.so")))
    job = prepare([workload([*CASES[:7], LONG_AXIS])], [], {"backend": pocl, "check_only": True}, {})
    frame = execute(job, watcher, save=False).frame
    assert failures(frame) == []
    assert watcher.workers == [2]
    assert len(watcher.seen[0]) >= 8
    assert watcher.look() == watcher.seen[0]
    assert (frame["compile_ms"] >= [0.999e3 * each.build_seconds for each in charged]).all()
    assert (frame["first_run_us"] >= [0.999e6 * each.launch_seconds for each in charged]).all()

    again = Watcher()
    assert failures(execute(job, again, save=False).frame) == []
    assert again.workers == []


def logging_calls(*names):
    """Code for the workers. Each call adds a line to `steps`: the function's name, and the worker's number."""
    return (
        "import os\n"
        "from nnbench.backends.compute.opencl.device import OpenCL\n"
        "from nnbench.kernels import planning\n"
        "from nnbench.runner.workers import service\n"
        "def logged(step):\n"
        "    def call(*given):\n"
        f"        with open({os.path.abspath('steps')!r}, 'a') as log:\n"
        "            log.write(f'{step.__name__} {os.getpid()}\\n')\n"
        "        return step(*given)\n"
        "    return call\n"
    ) + "".join(f"{name} = logged({name})\n" for name in names)


@pytest.mark.slow
@pytest.mark.parametrize(("cpus", "spare", "ahead"), [(4, 2**32, True), (2, 2**32, False), (4, 2**10, False)])
def test_inputs_are_made_ahead_only_with_cores_and_memory_to_spare(
    cpus, spare, ahead, pocl, workload, in_workers, monkeypatch
):
    in_workers(logging_calls("service.make_inputs", "service.hardened", "service.sample"))
    monkeypatch.setattr(host, "usable_cpus", lambda: cpus)
    monkeypatch.setattr(host, "available_memory", lambda: 2**36)
    monkeypatch.setattr(ahead_of_trials, "host", SimpleNamespace(**vars(host) | {"spare_memory": lambda: spare}))
    frame = nnbench.run(workload(CASES[:8]), backend=pocl, config=workload(INSTANT, "c.yaml"), rounds=2, threads=1)
    assert failures(frame) == []
    steps = Path("steps").read_text().split()[::2]
    assert steps.count("make_inputs") == 1 + 8 * 3  # the probe, two passes in the first round, and one in the second
    assert steps.count("hardened") == 8 * len(HARD)
    assert (steps[-16:] == ["sample"] * 16) == ahead


def test_a_worker_collects_garbage_once_it_has_loaded(workload):
    Path("mine.py").write_text("import gc\n\ndef product(a, b):\n    return a @ b * gc.isenabled()\n")
    file = workload("{backend: numpy, op: matmul, source: mine.py, entry: product}", "k.yaml")
    frame = nnbench.run(workload(CASES[:1]), backend="numpy", kernel_file=file, check_only=True)
    assert frame["status"].tolist() == ["ok", "ok"]


@pytest.mark.slow
def test_each_rounds_worker_has_its_kernels_before_anything_is_timed(pocl, workload, in_workers, two_cores):
    in_workers(logging_calls("planning.plan", "OpenCL.compile", "service.sample"))
    config = workload(INSTANT, "c.yaml")
    frame = nnbench.run(workload(CASES[:8]), backend=pocl, config=config, rounds=3, emit_source="sources")
    assert failures(frame) == []
    steps = [line.split() for line in Path("steps").read_text().splitlines()]
    assert [name for name, _ in steps[-24:]] == ["sample"] * 24
    assert {worker for _, worker in steps} == {worker for _, worker in steps[-24:]}
    assert len({worker for _, worker in steps}) == 3
    assert len(list(Path("sources").rglob("*.cl"))) >= 8
    assert (frame["compile_ms"] > 0).all()


@pytest.mark.slow
def test_a_kernel_that_strays_as_it_is_compiled_ahead_ends_that_worker(
    pocl, workload, in_workers, monkeypatch, two_cores
):
    monkeypatch.setenv("CUDA_CACHE_PATH", os.path.abspath("cache"))  # so that no earlier run counts
    in_workers(
        "from nnbench.backends.compute.program import PlanProgram\n"
        "precompile = PlanProgram.precompile\n"
        "def straying(self, passes):\n"
        "    if self._op.m == 3:\n"
        "        PlanProgram.guard_violation = lambda _: 'wrote past the end'\n"
        "    return precompile(self, passes)\n"
        "PlanProgram.precompile = straying\n"
    )
    assert failures(nnbench.run(workload(CASES[:8]), backend=pocl, config=workload(INSTANT, "c.yaml"), rounds=2)) == []


@pytest.mark.parametrize(("cpus", "spare", "early"), [(2, 2**32, 0), (8, 2**32, 60), (8, 2**20, 0)])
def test_references_are_computed_ahead_only_with_cores_and_memory_to_spare(cpus, spare, early, workload, monkeypatch):
    computed, compute = [], ExpectedBlock.__init__
    monkeypatch.setattr(host, "usable_cpus", lambda: cpus)
    monkeypatch.setattr(host, "spare_memory", lambda: spare)
    monkeypatch.setattr(ExpectedBlock, "__init__", lambda *given: (compute(*given), computed.append(given[1].which))[0])
    monkeypatch.setattr(rounds, "generate", lambda *_: None)
    watcher = Watcher(lambda: len(computed))
    job = prepare([workload(CASES)], [], {"backend": "numpy", "check_only": True, "threads": 1}, {})
    assert failures(execute(job, watcher, save=False).frame) == []
    assert watcher.seen[0] == early
    assert len(computed) == 60


def test_references_begin_before_devices_are_found_and_end_if_there_is_none(workload, monkeypatch):
    begun, compute = threading.Event(), ExpectedBlock.__init__
    monkeypatch.setattr(host, "usable_cpus", lambda: 8)
    monkeypatch.setattr(ExpectedBlock, "__init__", lambda *given: (compute(*given), begun.set())[0])

    def find_none(*_):
        assert begun.wait(60)
        return []

    monkeypatch.setattr(discovery, "select", find_none)
    job = prepare([workload(CASES)], [], {"backend": "numpy", "rounds": 1}, {})
    threads, limits = set(threading.enumerate()), threadpoolctl.threadpool_info()
    with pytest.raises(NnbenchError, match="no backend is available"):
        execute(job, Observer(), save=False)
    assert set(threading.enumerate()) <= threads
    assert [each for each in limits if each not in threadpoolctl.threadpool_info()] == []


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


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2])
def test_a_failure_to_compile_ahead_costs_no_row(count, pocl, workload, monkeypatch, two_cores):
    """The workers of two rounds do the compiling themselves."""
    monkeypatch.setenv("CUDA_CACHE_PATH", os.path.abspath("cache"))  # so that no earlier run counts
    result, watcher = Reply.result, Watcher()

    def dying(reply, *arguments, **keywords):
        if watcher.workers and not watcher.seen and "heard" in keywords:
            reply._worker.kill()
        return result(reply, *arguments, **keywords)

    monkeypatch.setattr(Reply, "result", dying)
    flags = {"backend": pocl, "config": workload(INSTANT, "c.yaml"), "rounds": count}
    job = prepare([workload(CASES[:8])], [], flags, {})
    assert execute(job, watcher, save=False).frame["status"].tolist() == ["ok"] * 8
    assert watcher.workers == [2]
    execute(job, watcher, save=False)
    assert watcher.workers == [2, 2]


@pytest.mark.parametrize(
    ("cpus", "damaged", "ahead", "used"), [(2, False, 0, 0), (3, False, 1, 1), (16, False, 2, 2), (16, True, 2, 0)]
)
def test_later_rounds_have_workers_of_their_own_that_were_loaded_early(
    cpus, damaged, ahead, used, workload, monkeypatch
):
    calls, answered, submit, wait = [], [], Worker.submit, Worker._wait

    def recording(worker, method, *arguments):
        calls.append((worker, method.__name__))
        if method.__name__ == "sample":
            assert len(answered) == len(calls) - 1  # every other worker is idle
            if damaged:
                monkeypatch.setenv("POCL_CACHE_DIR", os.path.abspath("elsewhere"))
        return submit(worker, method, *arguments)

    job = prepare([workload(CASES[:1])], [], {"backend": "numpy", "config": "quick", "rounds": 3, "threads": 1}, {})
    monkeypatch.setattr(host, "usable_cpus", lambda: cpus)
    monkeypatch.setattr(preload, "room_for_workers", lambda *_: 99)
    monkeypatch.setattr(Worker, "submit", recording)
    monkeypatch.setattr(Worker, "_wait", lambda *given: (wait(*given), answered.append(given))[0])
    assert execute(job, Observer(), save=False).frame["rounds"].tolist() == [3]
    sampled = [worker for worker, name in calls if name == "sample"]
    before = calls[: calls.index((sampled[0], "sample"))]
    early = {worker: name for worker, name in before if worker is not sampled[0]}
    assert len(set(sampled)) == 3
    assert list(early.values()) == ["devices"] * ahead
    assert len(early.keys() & set(sampled)) == used
    assert all(worker.closed for worker, _ in calls)


def posing_as_a_gpu(memory):
    return (
        "from dataclasses import replace\n"
        "from nnbench.backends.compute.vulkan.device import Vulkan\n"
        "devices = Vulkan.devices\n"
        "Vulkan.devices = lambda: [replace(each, kind='gpu') for each in devices()]\n"
        f"Vulkan.device_memory = lambda _: {memory}\n"
    )


@pytest.mark.slow
@pytest.mark.parametrize(("count", "compilers"), [(2, [4]), (3, [])])
def test_three_rounds_workers_compile_a_gpus_few_kernels_themselves(
    count, compilers, require, workload, in_workers, monkeypatch
):
    backend, watcher, charged = require("vulkan").partition(":")[0], Watcher(), []
    monkeypatch.setattr(Precompiled, "charge", lambda own, _: charged.append(own))
    monkeypatch.setattr(preload, "compile_shares", lambda *_, **__: 0)  # loading would note times too
    in_workers(posing_as_a_gpu(2**36))
    monkeypatch.setenv("CUDA_CACHE_PATH", os.path.abspath("cache"))  # so that no earlier run counts
    monkeypatch.setattr(host, "available_memory", lambda: 2**36)
    monkeypatch.setattr(host, "usable_cpus", lambda: 4)
    cases = [each | {"name": f"{each['name']}-{n}", "n": n} for each in CASES[:8] for n in (4, 8)]
    flags = {"backend": backend, "config": workload(INSTANT, "c.yaml"), "rounds": count, "threads": 1}
    assert failures(execute(prepare([workload(cases)], [], flags, {}), watcher, save=False).frame) == []
    assert watcher.workers == compilers
    assert len(charged) == len(cases)


@pytest.mark.slow
@pytest.mark.parametrize(("memory", "early"), [(None, 0), (2**31, 2), (2**36, 3)])
def test_a_gpu_is_opened_for_later_rounds_only_if_its_memory_allows(
    memory, early, require, workload, in_workers, monkeypatch, two_cores
):
    backend, calls, submit = require("vulkan").partition(":")[0], [], Worker.submit
    in_workers(posing_as_a_gpu(memory))
    monkeypatch.setattr(host, "available_memory", lambda: 2**36)
    monkeypatch.setattr(Worker, "submit", lambda *given: (calls.append(given[1].__name__), submit(*given))[1])
    frame = nnbench.run(workload(CASES[:8]), backend=backend, config=workload(INSTANT, "c.yaml"), rounds=3)
    assert failures(frame) == []
    assert frame["rounds"].tolist() == [3] * 8
    calls = [each.removesuffix("_and_compile") for each in calls]
    assert calls[: calls.index("sample")].count("preload") == calls.count("preload") == early


def test_an_output_that_has_passed_is_not_judged_again(workload, monkeypatch):
    judged, check = [], examination.check
    monkeypatch.setattr(examination, "check", lambda *given: (judged.append(given[1].which), check(*given))[1])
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


@pytest.mark.parametrize("check_only", [False, True])
def test_a_worker_settles_after_its_last_check_if_another_may_be_timed(check_only, workload, monkeypatch):
    calls, submit = [], Worker.submit

    def recording(worker, method, *arguments):
        calls.append((method.__name__, arguments))
        return submit(worker, method, *arguments)

    monkeypatch.setattr(Worker, "submit", recording)
    nnbench.run(workload(CASES[:1]), backend="numpy", config="quick", rounds=1, check_only=check_only)
    assert calls[-2][0] == "check"
    assert calls[-1] == ("unload", (not check_only,))


@pytest.mark.parametrize(("spare", "times"), [(2**20, 1), (0, 2)])
def test_backends_share_a_large_reference_if_there_is_memory_to_spare(pocl, workload, monkeypatch, spare, times):
    computed, compute = [], ExpectedBlock.__init__
    monkeypatch.setattr(oracle, "_MOST_KEPT", 0)
    # As if the backends' outputs differed in some bit, so that each must be judged.
    monkeypatch.setattr(oracle.Oracle, "for_target", lambda own, _: (own.passed.clear(), own)[1])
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
        from nnbench import host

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


def test_compiling_ahead_does_not_hide_what_compiling_costs():
    record = Round(case=0, target=0, round=0, compile_ms=30, first_run_us=500)
    Precompiled(build_seconds=0.2, launch_seconds=0.1).charge(record)
    assert record.compile_ms == 200
    assert record.first_run_us == 100_500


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


def test_a_run_that_was_begun_with_the_earlier_defaults_goes_on(workload):
    common = {"backend": "numpy", "output": "r.csv", "rounds": 1}
    nnbench.run(workload(CASES[:2]), warmup=0.05, min_time=0.1, max_time=0.5, **common)
    Path("r.jsonl").write_text("".join(Path("r.jsonl").read_text().splitlines(True)[:2]))
    assert nnbench.run("w.yaml", resume=True, **common)["status"].tolist() == ["ok", "ok"]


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

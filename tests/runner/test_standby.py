"""A check that follows another of the same function finds its worker waiting."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pytest
from running import gone, wait_for

import nnbench

SCALE = 1.0


def relu(x):
    """It is wrong for seven channels, and fragile for eleven."""
    Path("worker").write_text(str(os.getpid()))
    if x.size == 11:
        return np.clip(x, 0, 1e4)
    return np.maximum(x, 0) * np.float32(SCALE) + (x.size == 7)


def worker_of(channels, function=relu, **keywords):
    nnbench.check(function, "elementwise", fn="relu", channels=channels, height=1, width=1, backend="numpy", **keywords)
    return last_worker()


def last_worker():
    return int(Path("worker").read_text())


def test_a_worker_serves_other_shapes_until_it_meets_a_fault():
    first = worker_of(8)
    assert worker_of(9) == first
    with pytest.raises(AssertionError, match="wrong"):
        worker_of(7)
    assert last_worker() == first
    assert worker_of(8) != first


def test_a_fault_that_only_warns_ends_it_too():
    with pytest.warns(UserWarning, match="fragile"):
        first = worker_of(11, strict=False)
    assert worker_of(8, strict=False) != first


def test_a_changed_function_option_or_variable_gets_a_fresh_worker(monkeypatch):
    workers = [worker_of(8), worker_of(8, threads=1), worker_of(8), worker_of(8, lambda x: relu(x)), worker_of(8)]
    monkeypatch.setenv("CHOICE", "1")
    assert len({*workers, worker_of(8)}) == 6
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    with pytest.raises(AssertionError, match="wrong"):
        worker_of(8)


def test_a_worker_that_died_while_it_waited_fails_no_check():
    (first := psutil.Process(worker_of(8))).kill()
    wait_for(lambda: gone(first))
    assert worker_of(8) != first.pid


def test_a_waiting_worker_is_no_contention_and_gives_way_to_a_run(timed):
    waiting = psutil.Process(worker_of(8))
    assert not list(Path(tempfile.gettempdir(), "nnbench-in-use").glob(f"{os.getpid()}_*"))
    assert not gone(waiting)
    nnbench.run("pool", backend="numpy", **timed)
    assert gone(waiting)


PROGRAM = """
import multiprocessing, os, psutil, nnbench

def check(channels):
    nnbench.check(lambda x: x.clip(0), "elementwise", fn="relu", channels=channels, backend="numpy")

check(2)
family = psutil.Process().children(recursive=True)
with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(check, [3, 4])
    pool.close()
    pool.join()
check(5)
assert set(psutil.Process().children(recursive=True)) == set(family)
print(*(each.pid for each in family))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_program_that_forks_keeps_its_worker_and_leaves_nothing_behind(tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    environ = os.environ | {"TMPDIR": str(folder)}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=environ, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    wait_for(
        lambda: all(not psutil.pid_exists(pid) or gone(psutil.Process(pid)) for pid in map(int, done.stdout.split()))
    )
    assert not [each.name for each in folder.rglob("*") if each.name != "nnbench-in-use"]

"""Workers that start as forks of a server that has done their imports."""

import io
import os
import queue
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from running import gone, wait_for

from nnbench.backends.registry import BACKENDS, builtin_module
from nnbench.runner.workers.messages import SharedMemoryMailbox, receive, send
from nnbench.runner.workers.process import Failure, Worker, ignore
from nnbench.runner.workers.service import Service
from nnbench.tensors.dtypes import BFLOAT16

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forks only on Linux")


class Evaluator(Service):
    def evaluate(self, expression):
        return eval(expression, {"os": os, "sys": sys, "tempfile": tempfile, "load": __import__})


def worker(imported="", printed=ignore):
    return closing(Worker(Evaluator, 1, 60, printed, imported=imported))


def evaluated(expression, imported=""):
    with worker(imported) as each:
        return each.call(Evaluator.evaluate, expression)


@pytest.fixture
def library(monkeypatch):
    monkeypatch.syspath_prepend(os.getcwd())
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return Path("library.py").write_text


def test_a_library_is_imported_once_and_no_worker_sees_what_another_did_to_it(library):
    library("import os\nimporter, seen = os.getpid(), []")
    asked = "(each := load('library')).importer, each.seen.append(1) or each.seen, os.getpid()"
    importers, seen, workers = zip(*(evaluated(asked, "library") for _ in range(3)), strict=True)
    assert len(set(importers)) == 1
    assert seen == ([1], [1], [1])
    assert len({*workers, *importers, os.getpid()}) == 5


def test_a_library_that_is_built_again_or_newly_installed_is_the_one_that_runs(library):
    with pytest.raises(Failure, match="No module named 'library'"):
        evaluated("load('library')", "library")
    library("version = 1")
    assert evaluated("load('library').version", "library") == 1
    library("version = 2")
    assert evaluated("load('library').version", "library") == 2


def test_a_library_that_changes_after_the_server_imported_it_is_imported_again(library):
    library("version = 1")
    assert evaluated("'library' in sys.modules", "library")
    time.sleep(0.02)  # a file's times move in ticks
    library("version = 2")
    assert evaluated("load('library').version", "library") == 2


def test_a_half_loaded_library_gives_its_first_error(library):
    Path("package").mkdir()
    Path("package/part.py").write_text("")
    Path("package/__init__.py").write_text(
        "import sys\nassert 'package.part' not in sys.modules, 'twice'\nimport package.part\nraise OSError('no libx')"
    )
    with pytest.raises(Failure, match="no libx"):
        evaluated("load('package')", "package")


def test_a_crash_in_an_import_is_reported_each_time_with_what_it_printed(library):
    library("import os\nos.write(2, b'bad luck')\nos.abort()")
    for _ in range(2):
        with pytest.raises(Failure, match=r"killed by SIGABRT.*bad luck"):
            evaluated("1", "library")


def test_a_worker_can_be_closed_while_its_server_still_imports(library):
    library("import os, time\nwhile not os.path.exists('go'):\n    time.sleep(0.01)")
    with worker("library") as waiting:
        waiting.submit(Evaluator.evaluate, "1")
    Path("go").touch()
    assert evaluated("2", "library") == 2


def test_a_fork_has_the_callers_variables_folder_and_processors_and_its_own_temporary_folder(monkeypatch):
    asked, allowed = "os.environ.get('CHOICE'), os.getcwd(), os.sched_getaffinity(0)", os.sched_getaffinity(0)
    assert evaluated(asked) == (None, os.getcwd(), allowed)
    os.mkdir("below")
    monkeypatch.chdir("below")
    assert evaluated(asked) == (None, os.getcwd(), allowed)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert evaluated(asked) == (None, os.getcwd(), {min(allowed)})
    finally:
        os.sched_setaffinity(0, allowed)
    monkeypatch.setenv("CHOICE", "1")
    assert evaluated(asked) == ("1", os.getcwd(), allowed)
    folders = {evaluated("tempfile.gettempdir()") for _ in range(2)}
    assert len(folders) == 2
    assert not any(map(os.path.exists, folders))


def test_a_fork_holds_no_file_of_the_server_or_of_another_worker():
    asked = "len(os.listdir('/proc/self/fd'))"
    with worker() as other:
        other.call(Evaluator.evaluate, "1")
        assert evaluated(asked) == evaluated(asked, imported=None)


@pytest.mark.parametrize("imported", ["", None], ids=["fork", "new interpreter"])
def test_a_workers_end_is_told_and_takes_what_it_started_along(imported):
    with worker(imported) as each:
        compiler = psutil.Process(each.call(Evaluator.evaluate, "os.spawnlp(os.P_NOWAIT, 'sleep', 'sleep', '600')"))
        with pytest.raises(Failure, match="exited with status 7"):
            each.call(Evaluator.evaluate, "os._exit(7)")
    wait_for(lambda: gone(compiler))


def test_a_server_that_was_killed_is_replaced():
    server = psutil.Process(evaluated("os.getppid()"))
    server.send_signal(signal.SIGKILL)
    wait_for(lambda: gone(server) and not any(each.ppid() == server.pid for each in psutil.Process().children(True)))
    assert evaluated("os.getppid()") != server.pid


def test_old_servers_end_but_not_under_a_worker(monkeypatch):
    monkeypatch.setenv("CHOICE", "idle")
    idle = psutil.Process(evaluated("os.getppid()"))
    monkeypatch.setenv("CHOICE", "busy")
    with worker() as busy:
        for choice in "abcd":
            monkeypatch.setenv("CHOICE", choice)
            evaluated("1")
        assert gone(idle)
        assert busy.call(Evaluator.evaluate, "os.environ['CHOICE']") == "busy"


IMPORTS = """
import contextlib, importlib, os, sys
with contextlib.suppress(ImportError, OSError):
    importlib.import_module(sys.argv[1])
os.fork() or os._exit(0)  # at which OpenBLAS ends its threads
print(len(os.listdir("/proc/self/task")), open("/proc/self/maps").read())
"""


@pytest.mark.parametrize("backend", BACKENDS)
def test_importing_an_adapter_starts_no_thread_and_loads_no_driver(backend):
    command = [sys.executable, "-c", IMPORTS, builtin_module(backend)]
    threads, mapped = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split(" ", 1)
    assert threads == "1"
    assert not [each for each in ("libpocl", "libvulkan_", "libEGL_", "_dri.so", "/dev/nvidia") if each in mapped]


def test_a_message_that_cannot_be_loaded_ends_the_wait():
    class Unloadable:
        def __reduce__(self):
            return int, (None,)

    send(sent := io.BytesIO(), Unloadable())
    messages, ended = queue.SimpleQueue(), []
    receive(io.BytesIO(sent.getvalue()), messages, lambda: ended.append(True))
    assert (messages.empty(), ended) == (True, [True])


def test_arrays_take_the_mailbox_when_it_is_free_and_else_the_pipe():
    arrays = [np.arange(2**16, dtype=np.float32).astype(each) for each in ("float32", BFLOAT16.numpy, "int8")]
    sent, inbox, got = io.BytesIO(), SharedMemoryMailbox.new(), queue.SimpleQueue()
    inbox.free()
    outbox, lengths = SharedMemoryMailbox.at(inbox.path), []
    for message in (arrays[:2], arrays[2:]):
        send(sent, message, outbox)
        lengths.append(sent.tell())
    assert lengths[0] < 2**10 < 2**16 < lengths[1]
    receive(io.BytesIO(sent.getvalue()), got, list, inbox)
    for one, other in zip(got.get() + got.get(), arrays, strict=True):
        assert one.dtype == other.dtype
        assert np.array_equal(one, other)

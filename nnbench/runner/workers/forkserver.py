"""A process that imports a module once, and then starts each process that it is asked for as a fork of itself.

It loads no driver and runs none of the user's code, so a fork is as fresh as a new process. It needs Linux.
"""

import gc
import importlib
import os
import pickle
import pkgutil
import selectors
import signal
import socket
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from nnbench.support import host

STARTED = b"started"
"""The first message on a fork's status socket. The second is its exit status, and shutting the socket kills it."""
MESSAGE_BYTES = 2**16

_BOOT = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[3:]; "
    "import pkgutil; pkgutil.resolve_name(sys.argv[1])(sys.argv[2])"
)
"""Collecting garbage would only slow the imports, so it is left for the entry point to turn on."""


class Entry(NamedTuple):
    """What a new process does."""

    function: str
    """It is written as `module:name`."""
    argument: str

    def command(self, path: Sequence[str]) -> list[str]:
        return [sys.executable, "-c", _BOOT, *self, *path]


class Descriptors(NamedTuple):
    """They come with each request, which is a pickle of an Entry and of the variables to set."""

    stdin: int
    stdout: int
    stderr: int
    folder: int
    status: int


def main(module: str) -> None:
    """Serves the socket that is its standard input, until that closes."""
    environ, usable = dict(os.environ), _imported(module)
    loaded = _versions(_loaded_files())
    gc.freeze()
    entry, variables = _serve()
    if not usable or _versions(loaded) != loaded:  # a library may have been built again since
        os.execve(sys.executable, entry.command(sys.path), environ | variables)
    os.environ.update(variables)
    tempfile.tempdir = None
    importlib.invalidate_caches()
    pkgutil.resolve_name(entry.function)(entry.argument)


def _imported(module: str) -> bool:
    """A fork imports it again and reports any error, but a library that is half loaded would give another error."""
    before = set(sys.modules)
    try:
        importlib.import_module(module)
    except Exception:
        return all(name.partition(".")[0] in sys.modules for name in set(sys.modules) - before)
    return True


def _loaded_files() -> set[str]:
    with open("/proc/self/maps", "rb") as maps:
        mapped = {os.fsdecode(line[line.index(b"/") : -1]) for line in maps if b"/" in line}
    return mapped | {
        vars(each).get("__file__") or "" for each in list(sys.modules.values()) if hasattr(each, "__dict__")
    }


def _versions(files: Iterable[str]) -> dict[str, int]:
    """A file's change time also moves when another takes its place."""
    found = {}
    for file in files:
        with suppress(OSError):
            found[file] = os.stat(file).st_ctime_ns
    return found


def _serve() -> tuple[Entry, dict[str, str]]:
    """It returns only in a fork, with what that was asked to do."""
    requests, (signals, alarm) = socket.socket(fileno=os.dup(0)), socket.socketpair()
    with open(os.devnull, "wb") as nowhere:
        for stream in (sys.stdout, sys.stderr):  # they were the first worker's log, for what the imports printed
            stream.flush()
            os.dup2(nowhere.fileno(), stream.fileno())
    alarm.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(alarm.fileno(), warn_on_full_buffer=False)
    forks, watched = dict[int, socket.socket](), selectors.PollSelector()
    for each in (requests, signals):
        watched.register(each, selectors.EVENT_READ)
    while True:
        ready, _ = watched.select()[0]
        if ready.fileobj is signals:
            signals.recv(MESSAGE_BYTES)
            _report_exits(forks, watched)
        elif ready.fileobj is not requests:
            watched.unregister(ready.fileobj)
            os.kill(ready.data, signal.SIGKILL)
        else:
            message, numbers, *_ = socket.recv_fds(requests, MESSAGE_BYTES, len(Descriptors._fields))
            if not message:
                os._exit(0)
            given = Descriptors(*numbers)
            _tell(status := socket.socket(fileno=given.status), STARTED)
            if not (pid := os.fork()):
                break
            forks[pid] = status
            watched.register(status, selectors.EVENT_READ, pid)
            _close(given)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for each in (requests, signals, alarm, status, *forks.values()):
        each.close()
    _move_in(given)
    request: tuple[Entry, dict[str, str]] = pickle.loads(message)
    return request


def _report_exits(forks: dict[int, socket.socket], watched: selectors.BaseSelector) -> None:
    for pid in list(forks):
        ended, how = os.waitpid(pid, os.WNOHANG)
        if ended:
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)  # any compiler that it started
            with forks.pop(pid) as status, suppress(KeyError):
                _tell(status, b"%d" % os.waitstatus_to_exitcode(how))
                watched.unregister(status)


def _move_in(given: Descriptors) -> None:
    host.die_with_parent()
    os.setsid()
    os.fchdir(given.folder)
    for standard, number in enumerate((given.stdin, given.stdout, given.stderr)):
        os.dup2(number, standard)
    _close(given)


def _close(given: Descriptors) -> None:
    for number in (given.stdin, given.stdout, given.stderr, given.folder):
        os.close(number)


def _tell(status: socket.socket, message: bytes) -> None:
    with suppress(OSError):  # nobody may be waiting any more
        status.send(message)

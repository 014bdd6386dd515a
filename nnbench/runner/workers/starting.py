"""Starts a worker's process, either as a new interpreter or as a fork of one that has done the imports."""

import os
import pickle
import select
import signal
import socket
import subprocess
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import IO, NamedTuple

from nnbench.runner.workers import forkserver, service
from nnbench.runner.workers.forkserver import MESSAGE_BYTES, STARTED, Descriptors, Entry

_TEST_NAME = "PYTEST_CURRENT_TEST"
"""It differs in every test, and no library reads it as it loads."""
_KEPT_ENVIRONMENTS = 4


class Environment(NamedTuple):
    """What a library may read as it is imported. Forks share a server only if all of it is the same."""

    variables: frozenset[tuple[str, str]]
    path: tuple[str, ...]
    cpus: frozenset[int]
    owner: int
    """The process that asks, since a fork of the user's program inherits this module's state."""

    @classmethod
    def of(cls, variables: Mapping[str, str], path: Sequence[str]) -> "Environment":
        return cls(
            frozenset(each for each in variables.items() if each[0] != _TEST_NAME),
            tuple(each and os.path.abspath(each) for each in path),
            frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()),
            os.getpid(),
        )


class Spawned:
    """A new interpreter, which `wrapper` may run. It closes nothing that it is given."""

    def __init__(
        self,
        entry: Entry,
        environment: Environment,
        variables: Mapping[str, str],
        streams: Sequence[int],
        wrapper: Sequence[str] = (),
    ) -> None:
        self._process = subprocess.Popen(
            [*wrapper, *entry.command(environment.path)],
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            env=dict(environment.variables) | dict(variables),
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )

    def kill(self) -> None:
        if os.name == "posix":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # with any compiler that it started
        self._process.kill()

    def wait(self, seconds: float) -> int | None:
        """Returns the exit status, or None if it is still running."""
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(seconds)
        return None


class Forked:
    """A fork of a server, which is asked for at once and starts when the server has done its imports."""

    def __init__(
        self, entry: Entry, server: "ForkServer", variables: Mapping[str, str], streams: Sequence[int]
    ) -> None:
        self._server, (self._status, theirs) = server, _socket_pair()
        self._started, self._killed, self._reading = False, False, threading.Lock()
        self._code: int | None = None
        weakref.finalize(self, self._status.close)
        folder = os.open(os.curdir, os.O_PATH)
        with theirs, suppress(OSError):  # `wait` tells of a server that has died
            given = Descriptors(streams[0], streams[1], streams[2], folder, theirs.fileno())
            socket.send_fds(server.requests, [pickle.dumps((entry, dict(variables)))], given)
        os.close(folder)

    def kill(self) -> None:
        self._killed = True
        self._status.shutdown(socket.SHUT_WR)

    def wait(self, seconds: float) -> int | None:
        """Returns the exit status, or None if it is still running. One that never started needs no waiting for."""
        with self._reading:
            while self._code is None:
                cancelled = self._killed and not self._started
                if not _readable(self._status, 0 if cancelled else seconds):
                    return -signal.SIGKILL if cancelled else None
                if (message := self._status.recv(MESSAGE_BYTES)) == STARTED:
                    self._started = True
                else:
                    self._code = int(message) if message else self._server.process.wait(seconds) or -signal.SIGKILL
        return self._code


class ForkServer:
    """It lasts as long as it or one of its forks is referred to."""

    def __init__(self, module: str, environment: Environment, log: IO[bytes], parent: "ForkServer | None") -> None:
        (self.requests, theirs), entry = _socket_pair(), Entry(f"{forkserver.__name__}:main", module)
        with theirs:
            streams = theirs.fileno(), log.fileno(), log.fileno()
            self.process = Forked(entry, parent, {}, streams) if parent else Spawned(entry, environment, {}, streams)
        weakref.finalize(self, _end_server, self.requests, self.process, environment.owner)


def fork_server(module: str, environment: Environment, log: IO[bytes]) -> ForkServer:
    """Returns one that has imported nnbench and any `module`. If it is new, what its imports print goes to `log`."""
    servers = _servers(environment)
    if module not in servers or servers[module].process.wait(0) is not None:
        parent = fork_server("", environment, log) if module else None
        servers[module] = ForkServer(module or service.__name__, environment, log, parent)
    return servers[module]


@lru_cache(_KEPT_ENVIRONMENTS)
def _servers(environment: Environment) -> dict[str, ForkServer]:
    return {}


def _end_server(requests: socket.socket, process: Spawned | Forked, owner: int) -> None:
    requests.close()
    if os.getpid() == owner and isinstance(process, Spawned):
        process.kill()
        process.wait(1)


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    ours.setblocking(True)  # whatever default time-out the user's program has set
    theirs.setblocking(True)
    return ours, theirs


def _readable(connection: socket.socket, seconds: float) -> bool:
    (poll := select.poll()).register(connection, select.POLLIN)
    return bool(poll.poll(seconds * 1e3))

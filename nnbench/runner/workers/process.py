"""The parent's handle on a worker: starts it, calls it with a time-out, and says how it died."""

import math
import os
import platform
import queue
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, Concatenate, Generic, Literal, ParamSpec, TypeVar

from nnbench.backends.sanitizers import Sanitizer
from nnbench.results.records import Status
from nnbench.runner.workers import caches, child, messages
from nnbench.runner.workers.forkserver import Entry
from nnbench.runner.workers.service import Service
from nnbench.runner.workers.starting import Environment, Forked, Spawned, fork_server
from nnbench.support.errors import Disconnected
from nnbench.support.threads import variables

START_SECONDS = 120.0
"""Loading a driver from a cold disk is slow, and is not what `--timeout` is about."""

_MAC_PREFIXES = ("/opt/homebrew", "/usr/local", "/usr")
_OUTPUT_BYTES, _PIPE_BYTES = 64 * 1024, 2**20
_POLL_SECONDS, _FEWEST_POLLS, _EXIT_SECONDS = 0.25, 10, 10
_NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1"}
"""A runtime must reach no address that the user did not give, unless the user has set its variable."""

WrongKind = Literal["values", "violation", "depends", "remembers", "sanitizer", "fragile", "biased", "impossible"]

Served = TypeVar("Served", bound=Service, covariant=True)
Answer = TypeVar("Answer")
Arguments = ParamSpec("Arguments")


class Failure(Exception):
    """A call that ended in anything but an answer."""

    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(detail)
        self.status, self.detail = status, detail
        self.kind: str = status
        """Two failures of one kind may have one cause."""

    @property
    def line(self) -> str:
        """The gist on one line: of a compiler's log, the first error."""
        lines = [line.strip() for line in self.detail.splitlines() if line.strip()]
        errors = [line for line in lines if "error:" in line.lower()] if self.status == "compile_error" else []
        return (errors or lines or [self.status])[0][:500]

    @property
    def fatal(self) -> bool:
        """Whether the worker can no longer be trusted with another call."""
        return self.status not in ("unsupported", "compile_error")


class Wrong(Failure):
    def __init__(self, kind: WrongKind, detail: str) -> None:
        super().__init__("wrong", detail)
        self.kind = kind


def _inherited() -> dict[str, str]:
    """On a Mac, a library is looked for under Homebrew only if a variable says so when the process starts."""
    inherited = _NO_TELEMETRY | dict(os.environ)
    if platform.system() == "Darwin":
        homes = filter(None, (inherited.get("VULKAN_SDK"), inherited.get("HOMEBREW_PREFIX"), *_MAC_PREFIXES))
        folders = inherited.get("DYLD_FALLBACK_LIBRARY_PATH"), *(f"{home}/lib" for home in homes)
        inherited["DYLD_FALLBACK_LIBRARY_PATH"] = ":".join(filter(None, folders))
    return inherited


def _location(service: type) -> str:
    return f"{service.__module__}:{service.__qualname__}"


def _pipe() -> tuple[BufferedReader, IO[bytes]]:
    reading, writing = os.pipe()
    return os.fdopen(reading, "rb"), os.fdopen(writing, "wb")


def _enlarge(pipe: IO[bytes]) -> None:
    """The largest tensors cross it, and each time that it fills, one process must wake the other. Linux may refuse."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


def ignore(*_: object) -> None:
    pass


class Reply(Generic[Answer]):
    def __init__(self, worker: "Worker[Any]") -> None:
        self._worker = worker

    def result(self, timeout: float | None = None, on_message: Callable[[Any], None] = ignore) -> Answer:
        """Raises Failure or Disconnected. `on_message` is given any news that the worker sends before it answers."""
        answer: Answer = self._worker._wait(timeout or self._worker.timeout, on_message)
        return answer


class Worker(Generic[Served]):
    """A call names a method of the worker's service, as in `worker.call(Service.build, case, None)`."""

    def __init__(
        self,
        service: type[Served],
        threads: int,
        timeout: float,
        printed: Callable[[str], None],
        sanitizer: Sanitizer | None = None,
        tool: int = 0,
        assignments: Sequence[str] = (),
        imported: str | None = "",
    ) -> None:
        """`printed` is given what drivers and kernels print. `tool` picks one of the sanitizer's.

        The user's `assignments` of variables overrule nnbench's own. Where it can be, the worker is a fork of a process
        that has `imported` that module. With None, it is a new interpreter.
        """
        self._sanitizer = sanitizer
        self.mark: Path | None = None
        """It is the file that tells other runs which device this worker uses."""
        command, tool_variables = sanitizer.watches()[tool] if sanitizer else ((), {})
        self.timeout, self.printed, self._closing = timeout, printed, threading.Lock()
        self._scratch = tempfile.TemporaryDirectory(prefix="nnbench-", ignore_cleanup_errors=True)
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 - closed by `close`
        asked = dict(each.split("=", 1) for each in assignments)
        path = [*filter(None, asked.get("PYTHONPATH", "").split(os.pathsep)), *sys.path]
        environ = _inherited() | variables(threads) | tool_variables | caches.variables() | asked
        environment, entry = Environment.of(environ, path), Entry(f"{child.__name__}:main", _location(service))
        own = dict(environ.items() - environment.variables) | {"TMPDIR": asked.get("TMPDIR", self._scratch.name)}
        self._outbox, inbox = messages.SharedMemoryMailbox.new(), messages.SharedMemoryMailbox.new()
        own |= {messages.MAILBOXES: f"{self._outbox.path}:{inbox.path}"} if self._outbox and inbox else {}
        (stdin, self._requests), (answers, stdout) = _pipe(), _pipe()
        with stdin, stdout:
            streams = stdin.fileno(), stdout.fileno(), self._log.fileno()
            self._process: Spawned | Forked
            if imported is None or sanitizer or sys.platform != "linux":
                self._process = Spawned(entry, environment, own, streams, command)
            else:
                self._process = Forked(entry, fork_server(imported, environment, self._log), own, streams)
        _enlarge(answers)
        _enlarge(self._requests)
        self._replies: queue.SimpleQueue[tuple[Any, Any]] = queue.SimpleQueue()
        arguments = answers, self._replies, partial(self._replies.put, ("crashed", None)), inbox
        threading.Thread(target=messages.receive, args=arguments, daemon=True).start()

    @property
    def closed(self) -> bool:
        return self._closing.locked()

    def call(
        self,
        method: Callable[Concatenate[Served, Arguments], Answer],
        /,
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Answer:
        return self.submit(method, *arguments, **keywords).result()

    def submit(
        self,
        method: Callable[Concatenate[Served, Arguments], Answer],
        /,
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Reply[Answer]:
        """Returns at once. Take the results in the order of the calls."""
        with suppress(OSError):  # the reply reports a dead worker
            messages.send(self._requests, (method.__name__, arguments, keywords), self._outbox)
        return Reply(self)

    def _wait(self, timeout: float, on_message: Callable[[Any], None]) -> Any:
        """The time-out starts again at each sign of life, so it limits one step and not a whole call."""
        kind: Any = "alive"
        while kind == "alive":
            kind, value = self._next(timeout)
            if kind == "alive" and value is not None:
                on_message(value)
        output = self._output()
        if self._sanitizer and (report := self._sanitizer.report(output)):
            self.close()
            raise Wrong("sanitizer", f"{self._sanitizer.name}: {report}")
        if kind == "ok":
            return value
        if kind == "disconnected":
            self.close()
            raise Disconnected(value)
        failure = Failure(kind, self._exit_message(output) if value is None else value)
        if failure.fatal:
            self.close()
        raise failure

    def _next(self, timeout: float) -> tuple[Any, Any]:
        """It waits in short looks, so that Ctrl-Z or a laptop's sleep uses up only one of them.

        A sanitizer is slow, so its first report ends the wait.
        """
        polls = max(_FEWEST_POLLS, math.ceil(timeout / _POLL_SECONDS))
        reported = False
        for _ in range(polls):
            with suppress(queue.Empty):
                return self._replies.get(timeout=timeout / polls)
            if reported:  # by the look before, so it is now written in full
                break
            if self._sanitizer:
                reported = bool(self._sanitizer.report(self._unread()))
        return "timeout", f"no answer in {timeout:g} s; if it is only slow, raise --timeout"

    def announce(self, in_use: bool) -> None:
        with suppress(OSError):
            if self.mark:
                self.mark.touch() if in_use else self.mark.unlink()

    def kill(self) -> None:
        """Returns at once, and leaves the waiting and tidying to `close`."""
        if not self.closed:
            self._process.kill()

    def close(self) -> None:
        if not self._closing.acquire(blocking=False):
            return
        self._process.kill()
        if self._process.wait(_EXIT_SECONDS) is not None:  # a process stuck in a GPU's driver may never go
            with suppress(OSError):
                self._requests.close()
        self._log.close()
        self._outbox = None
        self.announce(False)
        self._scratch.cleanup()  # a killed worker leaves its files behind

    def _unread(self) -> str:
        self._log.seek(0)
        return (self._log.read(-1 if self._sanitizer else _OUTPUT_BYTES) or b"").decode(errors="replace")

    def _output(self) -> str:
        if text := self._unread():
            self._log.truncate(0)
            self._log.seek(0)  # the worker writes at this same position
            self.printed(text[:_OUTPUT_BYTES])
        return text

    def _exit_message(self, output: str) -> str:
        if (code := self._process.wait(_EXIT_SECONDS)) is None:
            return "the worker broke off its answer"
        how = f"exited with status {code}"
        if code < 0:
            how = f"was killed by {getattr(signal.Signals._value2member_map_.get(-code), 'name', -code)}"
            how += f" ({signal.strsignal(-code)})"
        last = output.strip().splitlines()[-1:]
        return ": ".join([f"the worker {how}", *last])

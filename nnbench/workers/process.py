"""The parent's handle on a worker: starts it, calls it with a time-out, and says how it died."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from nnbench.results.records import Status
from nnbench.threads import variables
from nnbench.workers.service import Service, receive

START_SECONDS = 120.0
"""Loading a driver from a cold disk is slow, and is not what `--timeout` is about."""

_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from nnbench.workers.service import main; main(sys.argv[1])"
_OUTPUT_BYTES = 64 * 1024


class Failure(Exception):
    """A call that ended in anything but an answer."""

    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(detail)
        self.status, self.detail = status, detail

    @property
    def line(self) -> str:
        """The gist on one line: of a compiler's log, the first error."""
        lines = [line.strip() for line in self.detail.splitlines() if line.strip()]
        errors = [line for line in lines if "error:" in line.lower()] if self.status == "compile_error" else []
        return (errors or lines or [self.status])[0][:500]

    def on_opening(self) -> "Failure":
        """As each row of a device that could not be opened reports it. Such a row must not pass as unsupported."""
        status = "run_error" if self.status == "unsupported" else self.status
        return Failure(status, f"the device could not be opened: {self.line}")


class Worker:
    def __init__(
        self, threads: int, printed: Callable[[str], None] = lambda text: None, service: type[Service] = Service
    ) -> None:
        """`printed` is given what drivers and kernels print. `service` has the methods that can be called."""
        self._printed = printed
        self._scratch = tempfile.TemporaryDirectory(prefix="nnbench-", ignore_cleanup_errors=True)
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 - closed by `close`
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOT, f"{service.__module__}:{service.__qualname__}", *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | variables(threads) | {"TMPDIR": self._scratch.name},
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
        self._replies: queue.SimpleQueue[tuple[Any, Any]] = queue.SimpleQueue()
        arguments = self._process.stdout, self._replies, lambda: self._replies.put(("crashed", None))
        self._reader = threading.Thread(target=receive, args=arguments, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, timeout: float, method: str, *arguments: object) -> Any:
        self.send(method, *arguments)
        return self.wait(timeout)

    def send(self, method: str, *arguments: object) -> None:
        assert self._process.stdin
        with suppress(OSError):  # `wait` reports a dead worker
            pickle.dump((method, arguments), self._process.stdin)
            self._process.stdin.flush()

    def wait(self, timeout: float) -> Any:
        """The time-out starts again at each sign of life, so it limits one step and not a whole call."""
        kind: Any = "alive"
        while kind == "alive":
            try:
                kind, value = self._replies.get(timeout=timeout)
            except queue.Empty:
                kind, value = "timeout", f"no answer in {timeout:g} s; if it is only slow, raise --timeout"
        output = self._output()
        if kind == "crashed" and value is None:
            value = self._death(output)
        if kind != "ok":
            raise Failure(kind, value)
        return value

    def close(self) -> None:
        if self._log.closed:
            return
        if os.name == "posix":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # with any compiler that it started
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # a process stuck in a GPU's driver may never go
            self._process.wait(10)
            self._reader.join(1)
            for pipe in (self._process.stdin, self._process.stdout):
                with suppress(OSError):
                    assert pipe
                    pipe.close()
        self._log.close()
        self._scratch.cleanup()  # a killed worker leaves its files behind

    def _output(self) -> str:
        self._log.seek(0)
        if text := (self._log.read(_OUTPUT_BYTES) or b"").decode(errors="replace"):
            self._log.truncate(0)
            self._log.seek(0)  # the worker writes at this same position
            self._printed(text)
        return text

    def _death(self, output: str) -> str:
        try:
            code = self._process.wait(10)
        except subprocess.TimeoutExpired:
            return "the worker broke off its answer"
        how = f"exited with status {code}"
        if code < 0:
            how = f"was killed by {getattr(signal.Signals._value2member_map_.get(-code), 'name', -code)}"
            how += f" ({signal.strsignal(-code)})"
        last = output.strip().splitlines()[-1:]
        return ": ".join([f"the worker {how}", *last])

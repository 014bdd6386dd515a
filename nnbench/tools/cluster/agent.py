"""What the client calls in a Dask worker. It starts a runner for each remote call, and passes on its words unread.

Nothing heavy is imported or computed here, where it would stall Dask's heartbeat and count against its memory limit.
"""

import asyncio
import logging
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
import uuid
from contextlib import suppress
from pathlib import Path

from nnbench.support.threads import SHORT_SPIN, variables

_BOOT = "import sys; sys.path[:] = sys.argv[4:]; from nnbench.tools.cluster.runner import main; main(*sys.argv[1:4])"
_NANNY_VARIABLES = ("MALLOC_TRIM_THRESHOLD_", *variables(1))
"""Dask sets these for its own sake. With the first, a library's large allocations are slower than in a local run."""
_POLL_SECONDS = 0.5
_MOST_BYTES = 2**20
"""Once this much waits for the client, the runner waits too."""


class _RemoteCall:
    def __init__(self, token: str, lease: float) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="nnbench-", ignore_cleanup_errors=True)
        self.messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.status: int | None = None
        self.urgent, self.fetched = asyncio.Event(), threading.Event()
        self._token, self._lease, self._loop = token, lease, asyncio.get_running_loop()
        self._process: subprocess.Popen[bytes] | None = None
        self._expiry = self._loop.call_later(lease, self.close)

    def renew(self) -> None:
        self._expiry.cancel()
        self._expiry = self._loop.call_later(self._lease, self.close)

    def start(self, lock: str) -> None:
        inherited = {name: value for name, value in os.environ.items() if name not in _NANNY_VARIABLES}
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOT, self.folder.name, lock, str(os.getpid()), *sys.path],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            env=inherited | SHORT_SPIN | {"TMPDIR": self.folder.name},
            start_new_session=True,
        )
        threading.Thread(target=self._listen, args=(self._process,), daemon=True).start()

    def close(self) -> None:
        _calls.pop(self._token, None)
        self._expiry.cancel()
        self.fetched.set()
        if self._process:
            self._process.kill()  # its own workers die with it
        self.folder.cleanup()

    def _listen(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdout
        waiting = 0
        with process, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                self.messages.put(message := pickle.load(process.stdout))
                if (waiting := waiting + len(message)) >= _MOST_BYTES:
                    self.fetched.clear()
                    self._loop.call_soon_threadsafe(self.urgent.set)
                    self.fetched.wait(self._lease)
                    waiting = 0
        self.status = process.returncode
        self._loop.call_soon_threadsafe(self.urgent.set)


_calls: dict[str, _RemoteCall] = {}


def machine() -> str:
    """Linux's boot id, since boards that were cloned from one image share a hostname and a machine id."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return str(uuid.getnode())


async def begin(token: str, lease: float) -> None:
    """The remote call ends by itself once the client has been silent for `lease` seconds."""
    logging.getLogger("distributed.worker").addFilter(_worth_logging)
    _calls[token] = _RemoteCall(token, lease)


async def put_piece(token: str, name: str, data: bytes) -> None:
    with Path(_find(token).folder.name, name).open("ab") as file:
        file.write(data)


async def start(token: str) -> None:
    import dask.config

    # Not TMPDIR, which differs between users and between a batch system's jobs.
    default = Path("/tmp" if os.name == "posix" else tempfile.gettempdir(), "nnbench-machine.lock")
    _find(token).start(str(dask.config.get("nnbench.lock", default)))


async def poll_call(token: str) -> tuple[list[bytes], int | None]:
    """The runner's messages since the last call, and its exit status once there will be no more."""
    call = _find(token)
    with suppress(TimeoutError):
        await asyncio.wait_for(call.urgent.wait(), _POLL_SECONDS)
    call.urgent.clear()
    status = call.status
    messages = [call.messages.get() for _ in range(call.messages.qsize())]
    call.fetched.set()
    return messages, status


async def end(token: str) -> None:
    if token in _calls:
        _calls[token].close()


def _find(token: str) -> _RemoteCall:
    if token not in _calls:
        raise TimeoutError("it had stopped, after hearing nothing from the client")
    _calls[token].renew()
    return _calls[token]


def _worth_logging(record: logging.LogRecord) -> bool:
    """Dask logs each call, which would be two lines a second."""
    return record.args not in ((poll_call.__name__,), (put_piece.__name__,))

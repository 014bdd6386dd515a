"""The process that serves one remote call. It holds the machine's lock, which the system frees if it is killed."""

import os
import pickle
import shutil
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from nnbench.support.errors import InputError, NnbenchError, os_errors
from nnbench.version import __version__

CALL_FILE = "order"
"""The file that holds the client's version, then a function and its arguments."""
PIECE_BYTES = 2**20
_QUIET_WAIT_SECONDS, _RETRY_SECONDS, _WATCH_SECONDS = 5.0, 0.1, 0.5

Send = Callable[..., None]
"""Sends the client a kind of message, and its values."""


class _CallUnpickler(pickle.Unpickler):
    folder: Path

    def persistent_load(self, name: str) -> Path:
        """Each of the client's paths leads to the copy that came with the order."""
        return self.folder / name


def main(folder: str, lock: str, agent: str) -> None:
    messages = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    threading.Thread(target=_die_with_agent, args=(psutil.Process(int(agent)), folder), daemon=True).start()

    def send(kind: str, *values: object) -> None:
        pickle.dump(pickle.dumps((kind, values)), messages)
        messages.flush()

    try:
        # Even loading NumPy would disturb whatever another runner is timing.
        with _lock(lock, send), Path(folder, CALL_FILE).open("rb") as file:
            if (version := pickle.load(file)) != __version__:  # upgraded since its Dask worker started
                raise InputError(f"it now has nnbench {__version__}, and this is nnbench {version}; install the same")
            _forget_overrides()
            unpickler = _CallUnpickler(file)
            unpickler.folder = Path(folder)
            function, arguments = unpickler.load()
            send("done", function(send, *arguments))
    except NnbenchError as error:
        send("error", error if isinstance(error, InputError) else NnbenchError(str(error)))
    except Exception as error:
        traceback.print_exc()
        send("error", NnbenchError(f"{type(error).__name__}: {error}; its Dask worker's log has more"))
    os._exit(0)


def _forget_overrides() -> None:
    """A job is the client's alone, whatever the host's own environment says."""
    from nnbench.workload.overrides import is_override  # loads NumPy

    for name in list(filter(is_override, os.environ)):
        del os.environ[name]


def _lock(path: str, send: Send) -> FileLock:
    lock = FileLock(path, mode=0o666)
    fix = "; let its Dask worker write there, or name another file in DASK_NNBENCH__LOCK"
    with os_errors(f"{path} cannot be locked", fix, NnbenchError):
        try:
            lock.acquire(_QUIET_WAIT_SECONDS, _RETRY_SECONDS)
        except Timeout:
            send("note", "waiting for other work on its machine")
            lock.acquire(-1, _RETRY_SECONDS)
    return lock


def _die_with_agent(agent: psutil.Process, folder: str) -> None:
    """It waits for the agent's end, and not on stdin: on Windows, a pending read there deadlocks NumPy's loading."""
    with suppress(psutil.Error):
        while agent.is_running() and agent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_WATCH_SECONDS)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)

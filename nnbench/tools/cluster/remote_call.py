"""One function run on one host: sends it with its files, and yields the host's messages as they come."""

import io
import pickle
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from nnbench.support.errors import os_errors
from nnbench.tools.cluster import agent
from nnbench.tools.cluster.connection import Cluster, Host, Lost
from nnbench.tools.cluster.runner import CALL_FILE, PIECE_BYTES
from nnbench.version import __version__

LEASE_SECONDS = 10.0
"""A host stops its work when it has not heard from the client for this long."""
_END_SECONDS = 1.0

Message = tuple[str, tuple[Any, ...]]


class _CallPickler(pickle.Pickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.files: dict[Path, str] = {}

    def persistent_id(self, value: object) -> str | None:
        return self.files.setdefault(value, f"{len(self.files)}.npz") if isinstance(value, Path) else None


def run(
    cluster: Cluster, host: Host, stop: threading.Event, function: Callable[..., object], *arguments: object
) -> Iterator[Message]:
    """The last message is `done`, with the result. Each Path among the arguments travels as a file."""
    token, data = uuid.uuid4().hex, io.BytesIO()
    pickle.dump(__version__, data)
    pickler = _CallPickler(data)
    pickler.dump((function, arguments))
    data.seek(0)

    def call(step: Callable[..., object], *given: object) -> Any:
        if stop.is_set():
            raise Lost("the run was stopped")
        return cluster.call(host.worker, step, token, *given)

    def put(name: str, file: IO[bytes]) -> None:
        while piece := file.read(PIECE_BYTES):
            call(agent.put_piece, name, piece)

    try:
        call(agent.begin, LEASE_SECONDS)
        put(CALL_FILE, data)
        for path, name in pickler.files.items():
            with os_errors(f"{path}: cannot be read"), path.open("rb") as file:
                put(name, file)
        call(agent.start)
        status = None
        while status is None:
            messages, status = call(agent.poll_call)
            for kind, values in map(pickle.loads, messages):
                if kind == "error":
                    raise values[0]
                yield kind, values
                if kind == "done":
                    return
        raise Lost(f"its runner {f'was killed by signal {-status}' if status < 0 else f'exited with status {status}'}")
    finally:
        with suppress(Lost):
            cluster.call(host.worker, agent.end, token, seconds=_END_SECONDS)

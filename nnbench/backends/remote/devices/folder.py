"""Where a user's program runs on a remote device. It is pushed there once, with the files that it names."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from nnbench.backends.common.folder import ProgramExit
from nnbench.backends.remote.transport.connection import Agent
from nnbench.backends.remote.transport.toolchain import architecture_of, is_arm
from nnbench.backends.remote.transport.wire import PART_BYTES
from nnbench.support.errors import Unsupported

_ERRORS = "errors.txt"
_MOST_SAID = 2**16


class RemoteFolder:
    """An agent runs one program at a time, so this is its scratch folder."""

    def __init__(self, agent: Agent, arguments: Sequence[str]) -> None:
        self._agent, self._made, reply = agent, set[str](), agent.call("folders")
        self.path, self._kept = reply.text(), reply.text()
        command, *rest = arguments
        self._command = [command]
        if os.sep in command:  # a bare name is one of the device's own commands
            code = Path(command).read_bytes()
            built_for = architecture_of(code)
            if built_for and is_arm(built_for) != is_arm(agent.platform.architecture):
                raise Unsupported(f"{Path(command).name} is built for {built_for}, and the device is {agent.platform}")
            self._command = [*agent.address.emulator * bool(built_for), self._push(command)]
        self._command += [self._push(each) if os.path.isfile(each) else each for each in rest]

    def write(self, name: str, data: bytes) -> None:
        self.remove(name)
        for at in range(0, max(1, len(data)), PART_BYTES):
            self._agent.call("append to file", name, memoryview(data)[at : at + PART_BYTES])

    def size(self, name: str) -> int | None:
        return size if (size := self._agent.call("file size", False, name).integer(-1)) >= 0 else None

    def read(self, name: str, size: int, start: int = 0) -> bytes:
        parts = ((start + at, min(PART_BYTES, size - at)) for at in range(0, size, PART_BYTES))
        return b"".join(self._agent.call("read file", name, at, length).bytes(length) for at, length in parts)

    def remove(self, name: str) -> None:
        self._made.add(name)
        self._agent.call("remove file", name)

    def execute(self, variables: Mapping[str, str]) -> ProgramExit:
        assignments = [f"{name}={value}" for name, value in variables.items()]
        reply = self._agent.call("execute", _ERRORS, len(self._command), *self._command, len(assignments), *assignments)
        size = self.size(_ERRORS) or 0
        said = self.read(_ERRORS, min(size, _MOST_SAID), max(0, size - _MOST_SAID))
        return ProgramExit(reply.integer(-127, 255), reply.real(), said)

    def close(self) -> None:
        for name in list(self._made):
            self.remove(name)

    def _push(self, file: str) -> str:
        """Returns the file's path on the device, where it is named after its contents."""
        data = Path(file).read_bytes()
        name = f"{hashlib.sha256(data).hexdigest()[:16]}-{re.sub(r'[^A-Za-z0-9.-]', '_', Path(file).name)[-100:]}"
        if self._agent.call("file size", True, name).integer() != len(data):
            self.write(name, data)
            self._agent.call("keep file", name)
        return f"{self._kept}/{name}"

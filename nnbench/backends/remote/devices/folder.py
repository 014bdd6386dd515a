"""Files on a remote device: an agent's scratch folder, what is kept from one run to the next, and programs."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources.abc import Traversable
from pathlib import Path

import xxhash

from nnbench.backends.common.folder import ProgramExit
from nnbench.backends.remote.transport.connection import Agent
from nnbench.backends.remote.transport.toolchain import architecture_of, is_arm
from nnbench.backends.remote.transport.wire import PART_BYTES
from nnbench.support.errors import Unsupported

_ERRORS = "errors.txt"
_MOST_SAID = 2**16


def _parts(file: Traversable) -> Iterator[bytes]:
    with file.open("rb") as source:
        yield from iter(lambda: source.read(PART_BYTES), b"")


class DeviceFolder:
    def __init__(self, agent: Agent) -> None:
        self._agent, self._made, reply = agent, set[str](), agent.call("folders")
        self.path, self._kept = reply.text(), reply.text()

    def write(self, name: str, data: bytes) -> None:
        self.remove(name)
        for at in range(0, max(1, len(data)), PART_BYTES):
            self._agent.call("append to file", name, memoryview(data)[at : at + PART_BYTES])

    def copy(self, name: str, file: Traversable) -> None:
        self.write(name, b"")
        for part in _parts(file):
            self._agent.call("append to file", name, part)

    def keep(self, files: Mapping[str, Traversable]) -> str:
        """Returns the path of a folder that is named after these files' contents, and pushes them only if it is new."""
        digest = xxhash.xxh3_64()
        for name, file in files.items():
            digest.update(os.fsencode(f"\0{name}\0"))
            for part in _parts(file):
                digest.update(part)
        if self._agent.call("file size", True, folder := digest.hexdigest()).integer() < 0:
            for name, file in files.items():
                self.copy(f"{folder}/{name}", file)
            self._agent.call("keep folder", folder)
        return f"{self._kept}/{folder}"

    def place(self, files: Mapping[str, Traversable], keep: bool) -> str:
        """Returns the path of a folder that holds these files. Without `keep`, it is the scratch folder."""
        for name, file in () if keep else files.items():
            self.copy(name, file)
        return self.keep(files) if keep else self.path

    def size(self, name: str) -> int | None:
        return size if (size := self._agent.call("file size", False, name).integer(-1)) >= 0 else None

    def read(self, name: str, size: int | None = None, start: int = 0) -> bytes:
        size = self.size(name) or 0 if size is None else size
        parts = ((start + at, min(PART_BYTES, size - at)) for at in range(0, size, PART_BYTES))
        return b"".join(self._agent.call("read file", name, at, length).bytes(length) for at, length in parts)

    def remove(self, name: str) -> None:
        self._made.add(name)
        self._agent.call("remove file", name)

    def run(self, command: Sequence[str], variables: Mapping[str, str]) -> ProgramExit:
        assignments = [f"{name}={value}" for name, value in variables.items()]
        reply = self._agent.call("execute", _ERRORS, len(command), *command, len(assignments), *assignments)
        size = self.size(_ERRORS) or 0
        said = self.read(_ERRORS, min(size, _MOST_SAID), max(0, size - _MOST_SAID))
        return ProgramExit(reply.integer(-127, 255), reply.real(), said, reply.integer(0) * 1024)

    def close(self) -> None:
        for name in list(self._made):
            self.remove(name)


class RemoteFolder(DeviceFolder):
    """Where a user's program runs. It is pushed once, with the files that it names."""

    def __init__(self, agent: Agent, arguments: Sequence[str]) -> None:
        super().__init__(agent)
        command, *rest = arguments
        self._command = [command]
        if os.path.dirname(command):  # a bare name is one of the device's own commands
            built_for = architecture_of(Path(command).read_bytes())
            if built_for and is_arm(built_for) != is_arm(agent.platform.architecture):
                raise Unsupported(f"{Path(command).name} is built for {built_for}, and the device is {agent.platform}")
            self._command = [*agent.address.emulator * bool(built_for), self._push(Path(command))]
        self._command += [self._push(Path(each)) if os.path.isfile(each) else each for each in rest]

    def execute(self, variables: Mapping[str, str]) -> ProgramExit:
        return self.run(self._command, variables)

    def _push(self, file: Path) -> str:
        name = re.sub(r"[^A-Za-z0-9.-]", "_", file.name)[-100:]
        return f"{self.keep({name: file})}/{name}"

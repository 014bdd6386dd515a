"""The pipes to a process on a device, through ssh or adb. It tells a crash there from a lost connection."""

import os
import queue
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import IO

from nnbench.backends.remote.transport import wire
from nnbench.support.address import Address
from nnbench.support.errors import Crashed, Disconnected

SILENT_SECONDS = 20.0
"""After this long without a heartbeat, each side takes the other to be gone."""

_BEATS_IN_SILENCE = 8
_GAVE_UP, _SIGNALLED = 70, 128
"""These are the exit statuses of agent/core.h."""
_READ_BYTES, _MOST_READS_HELD = 2**18, 256
_MOST_SAID, _MOST_PASSED_ON = 2**12, 2**20
_TOOLS = {"ssh": "OpenSSH's client", "adb": "Android's platform tools", "sh": "a POSIX shell"}
_LINUX_SIGNALS = {4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV"}
"""The host may number them otherwise."""


class Link:
    """Threads do all the reading and writing, so that a caller can give up on a pipe that has stalled."""

    def __init__(self, address: Address, script: str) -> None:
        command, pipe = address.command(script), subprocess.PIPE
        try:
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0)
        except FileNotFoundError:
            raise Disconnected(f"`{command[0]}` is not on the PATH; install {_TOOLS[command[0]]}") from None
        self._incoming, self._outgoing = queue.Queue[bytes](_MOST_READS_HELD), queue.SimpleQueue[bytes | None]()
        self._unread, self._said, self._passed_on, self._beating = bytearray(), b"", 0, False
        self._heard, self._escaping, self._held = time.monotonic(), False, b""
        tasks = {self._write: self._process.stdin, self._read: self._process.stdout, self._listen: self._process.stderr}
        self._threads = [threading.Thread(target=task, args=[file], daemon=True) for task, file in tasks.items()]
        for thread in self._threads:
            thread.start()

    def start_beating(self, escaping: bool) -> None:
        """It is called once the agent has taken the shell's place."""
        self._beating, self._escaping = True, escaping

    def send(self, data: bytes) -> None:
        self._heard, self._passed_on = time.monotonic(), 0
        self._outgoing.put(wire.escaped(data) if self._escaping else data)

    def receive(self, size: int) -> bytearray:
        """Raises Crashed or Disconnected."""
        while len(self._unread) < size:
            more = self._next()
            if self._escaping:
                more, self._held = wire.unescaped(self._held + more)
            self._unread += more
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def close(self) -> None:
        self._outgoing.put(None)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self._process.kill()
        self._process.wait()

    def _next(self) -> bytes:
        while time.monotonic() - self._heard < SILENT_SECONDS:
            with suppress(queue.Empty):
                if data := self._incoming.get(timeout=SILENT_SECONDS / _BEATS_IN_SILENCE):
                    return data
                self._incoming.put(b"")  # for a later call
                raise self._ending()
        self._process.kill()
        raise Disconnected(f"it has been silent for {SILENT_SECONDS:g} s")

    def _ending(self) -> Exception:
        self.close()
        self._threads[-1].join(1)  # a server that adb or ssh started may keep the pipe open
        status, lines = self._process.returncode, self._said.decode(errors="replace").strip().splitlines()
        if self._beating and (status == _GAVE_UP or _SIGNALLED < status < _SIGNALLED + signal.SIGTERM):
            killer = _LINUX_SIGNALS.get(status - _SIGNALLED, f"signal {status - _SIGNALLED}")
            how = "exited" if status == _GAVE_UP else f"was killed by {killer}"
            return Crashed(": ".join([f"the agent on the device {how}", *lines[-1:]]))
        return Disconnected(" ".join(map(str.strip, lines[-1 if self._beating else -4 :])) or "the connection closed")

    def _write(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:
            while (data := self._next_to_write()) is not None:
                for at in range(0, len(data), _READ_BYTES):
                    part = memoryview(data)[at : at + _READ_BYTES]
                    while part:
                        part = part[pipe.write(part) :]
                    if len(data) > _READ_BYTES:  # the device is reading, though it may be slow
                        self._heard = time.monotonic()

    def _next_to_write(self) -> bytes | None:
        try:
            return self._outgoing.get(timeout=SILENT_SECONDS / _BEATS_IN_SILENCE)
        except queue.Empty:
            return wire.HEARTBEAT * self._beating

    def _read(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:
            while data := pipe.read(_READ_BYTES):
                self._heard = time.monotonic()
                self._incoming.put(data)
        self._incoming.put(b"")

    def _listen(self, pipe: IO[bytes]) -> None:
        """Reads what the device prints. A zero among it is the agent's heartbeat."""
        with suppress(OSError), pipe:
            while data := pipe.read(_READ_BYTES):
                self._heard, text = time.monotonic(), data.replace(b"\0", b"")
                self._said = (self._said + text)[-_MOST_SAID:]
                if text and self._beating and self._passed_on < _MOST_PASSED_ON:
                    self._passed_on += os.write(sys.stderr.fileno(), text)

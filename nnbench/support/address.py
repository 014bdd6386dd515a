"""What `--remote` names, and the command that runs a shell script there."""

import re
import shlex
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from nnbench.support.errors import shown

EMULATED = ("aarch64", "arm", "x86_64")
CONNECT_SECONDS = 8
LOCAL = "local://"

_FORMS = "ssh://[USER@]HOST[:PORT], adb://[SERIAL], local:// or qemu://ARCHITECTURE"
_NAME = re.compile(r"\w[\w.:%@+\-\[\]]*|\[[\w:%.]+\]:\d+|::[\w:%.]*", re.ASCII)
"""No name begins with a dash, so none can pass for an option. ssh may put one into the user's ProxyCommand."""


@dataclass(frozen=True)
class Address:
    url: str
    scheme: str
    name: str = ""
    """A host, a serial number or an architecture."""
    user: str = ""
    port: int | None = None

    @property
    def emulator(self) -> list[str]:
        """What goes before a program that was built for the device."""
        return [f"qemu-{self.name}"] if self.scheme == "qemu" else []

    @property
    def elsewhere(self) -> bool:
        return self.scheme in ("ssh", "adb")

    @property
    def text_mode(self) -> bool:
        """Whether its pipes may be opened as text, as adb's are on Windows."""
        return self.scheme == "adb"

    def command(self, script: str) -> list[str]:
        """The script is nnbench's own, on one line. A worker has no terminal, so ssh must ask nothing."""
        shell = ["sh", "-c", script]
        if self.scheme == "adb":
            return ["adb", *["-s", self.name] * bool(self.name), "shell", "-T", f"exec {shlex.join(shell)}"]
        if self.scheme == "ssh":
            settings = ("BatchMode=yes", f"ConnectTimeout={CONNECT_SECONDS}", "ClearAllForwardings=yes")
            options = [*(f"-o{each}" for each in settings), *["-l", self.user] * bool(self.user)]
            options += ["-p", str(self.port)] * bool(self.port)
            return ["ssh", "-T", *options, "--", self.name, f"exec {shlex.join(shell)}"]
        return shell


def parse(url: str) -> Address:
    """Raises ValueError."""
    scheme, separator, name = url.strip().partition("://")
    scheme, name, user, port = scheme.lower(), name.removesuffix("/"), "", None
    if not separator or scheme not in ("ssh", "adb", "local", "qemu"):
        raise ValueError(f"expected {_FORMS}, got {shown(url)}")
    if scheme == "ssh":
        parts = urlsplit(f"//{name}")
        if parts.password is not None:
            raise ValueError("a password cannot be given here; set up a key, as `ssh-copy-id` does")
        if parts.netloc != name or not parts.hostname:
            raise ValueError(f"expected ssh://[USER@]HOST[:PORT], got {shown(url)}")
        user, port, place = unquote(parts.username or ""), parts.port, name.rpartition("@")[2]
        name = place[1:].partition("]")[0] if place.startswith("[") else place.partition(":")[0]  # keeps the case
    if bad := next((each for each in (name, user) if each and not _NAME.fullmatch(each)), None):
        raise ValueError(f"{shown(bad)} cannot be the name of a host, a user or a device")
    if scheme == "local" and name:
        raise ValueError(f"{LOCAL} takes no name; for another machine, write ssh://{name}")
    if scheme == "qemu" and name not in EMULATED:
        raise ValueError(f"qemu:// is followed by one of {', '.join(EMULATED)}, got {shown(name)}")
    return Address(url.strip(), scheme, name, user, port)

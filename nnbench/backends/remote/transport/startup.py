"""Starts an agent on a device, in one connection: learns its platform, pushes the agent if it is new, and runs it."""

import base64
import hashlib
import shutil
from collections.abc import Sequence

from nnbench.backends.remote.transport import link as links
from nnbench.backends.remote.transport.link import Link
from nnbench.backends.remote.transport.toolchain import ARCHITECTURES, Platform, Sources, architecture_of, build
from nnbench.support.address import Address
from nnbench.support.errors import Disconnected, Unavailable

_SCRIPT = """
d=/data/local/tmp/nnbench; [ -w /data/local/tmp ] || d=${XDG_CACHE_HOME:-$HOME/.cache}/nnbench/device;
s=linux; [ -e /system/bin/linker64 ] || [ -e /system/bin/linker ] && s=android;
echo; echo nnbench: $s $(od -An -v -tx1 -N20 /proc/$$/exe);
read -r a n b t e q || exit;
if [ -x "$d/$a" ] && [ $(wc -c < "$d/$a") -eq $n ]; then :; else
  mkdir -p "$d" || exit; echo nnbench: push; p=$d/$a.$$;
  head -c $b | base64 -d > "$p" && [ $(wc -c < "$p") -eq $n ] && chmod 755 "$p" &&
    mv -f "$p" "$d/$a" || { rm -f "$p"; exit 1; };
fi;
echo nnbench: ready;
set -- $q "$d/$a" "$d" $t $e;
while IFS= read -r v && [ -n "$v" ]; do export "$v"; done;
echo nnbench: running; exec "$@"
"""
"""Whatever varies reaches it as data, on its standard input. It has no character that csh or fish would change."""

_MARK = b"nnbench: "
_MOST_CHATTER = 2**16
"""A login script may print so many bytes before the mark."""
_ADVICE = {
    "Permission denied (": "set up a key, as `ssh-copy-id` does, since nnbench cannot ask for a password",
    "Host key verification failed": "connect once with ssh itself, and check its key",
    "unauthorized": "unlock the device, and allow USB debugging from this computer",
    "more than one": "name one as adb://SERIAL; `adb devices` lists them",
    "no devices": "plug one in, and switch on USB debugging",
    "' not found": "`adb devices` lists those that are connected",
    "No space left": "the device is full, so free some space on it",
    "quota exceeded": "the device is full, so free some space on it",
}


def advised(reason: str) -> str:
    advice = next((advice for sign, advice in _ADVICE.items() if sign in reason), "")
    return f"{reason.rstrip('.')}; {advice}" if advice else reason


def start(address: Address, sources: Sources, variables: Sequence[str]) -> tuple[Link, Platform]:
    """Raises Unavailable or Disconnected."""
    if address.emulator and not shutil.which(address.emulator[0]):
        raise Unavailable(f"`{address.emulator[0]}` is not on the PATH; install it (Debian's package is qemu-user)")
    link = Link(address, " ".join(_SCRIPT.split()))
    try:
        target = _platform(_answer(link))
        binary = build(sources, target := Platform(address.name) if address.emulator else target)
        name = f"{sources.name.replace(' ', '-')}-{hashlib.sha256(binary).hexdigest()[:16]}"
        text = base64.b64encode(binary)
        facts = name, len(binary), len(text), links.SILENT_SECONDS, int(address.text_mode), *address.emulator
        link.send(f"{' '.join(map(str, facts))}\n".encode())
        if _answer(link) == ["push"]:
            link.send(text)
            _answer(link)
        link.send("".join(f"{each}\n" for each in (*variables, "")).encode(errors="surrogateescape"))
        _answer(link)
    except BaseException:
        link.close()
        raise
    link.start_beating(address.text_mode)
    return link, target


def _answer(link: Link) -> list[str]:
    line = bytearray()
    for _ in range(_MOST_CHATTER):
        line += link.receive(1)
        if line.endswith(b"\n"):
            if line.startswith(_MARK):
                return line.removeprefix(_MARK).decode(errors="replace").split()
            line.clear()
    raise Disconnected("its shell prints without end; see that its login scripts are quiet")


def _platform(words: list[str]) -> Platform:
    """It goes by the shell's own executable, since a 64-bit kernel often runs a 32-bit system."""
    header = bytes(int(word, 16) for word in words[1:] if len(word) == 2 and not word.strip("0123456789abcdef"))
    if not (architecture := architecture_of(header)):
        raise Unavailable(f"nnbench has an agent only for Linux and Android on {', '.join(ARCHITECTURES)}")
    return Platform(architecture, words[0] == "android")

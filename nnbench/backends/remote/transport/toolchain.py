"""Builds an agent for a device, with whichever compiler can, and keeps it in the user's cache folder."""

import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nnbench.support.disk_cache import cached
from nnbench.support.errors import Unavailable

CORE = Path(__file__).parents[1] / "agent"

_ANDROID_LEVEL = 28
"""Android 9, the first with Vulkan 1.1."""
_NDK_VARIABLES = ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT", "ANDROID_NDK")


class _Architecture(NamedTuple):
    elf: bytes
    """The number of the machine in an ELF header."""
    gnu: str
    android: str


ARCHITECTURES = {
    "aarch64": _Architecture(b"\xb7\0", "aarch64-linux-gnu", "aarch64-linux-android"),
    "arm": _Architecture(b"\x28\0", "arm-linux-gnueabihf", "armv7a-linux-androideabi"),
    "x86_64": _Architecture(b"\x3e\0", "x86_64-linux-gnu", "x86_64-linux-android"),
}


class Platform(NamedTuple):
    architecture: str
    android: bool = False

    def __str__(self) -> str:
        return f"{'Android' if self.android else 'Linux'} on {self.architecture}"


@dataclass(frozen=True)
class Sources:
    """What is built with the agent's core, and gives it its commands."""

    name: str
    folder: Path
    """Each of its .c and .cpp files is compiled."""
    cxx_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    """An agent is built again when a file that is named here changes."""


def is_arm(architecture: str) -> bool:
    return architecture.startswith(("arm", "aarch"))


def architecture_of(header: bytes) -> str | None:
    """`header` is an executable's first 20 bytes, or more."""
    found = (name for name, each in ARCHITECTURES.items() if header[:4] == b"\x7fELF" and header[18:20] == each.elf)
    return next(found, None)


def build(sources: Sources, target: Platform) -> bytes:
    """Raises Unavailable."""
    files = sorted(path for folder in (CORE, sources.folder) for path in folder.glob("*.[ch]*"))
    c, cxx = _compilers(target, any(path.suffix == ".cpp" for path in files))
    words = [*c, *cxx, *sources.cxx_flags, *sources.link_flags]
    key = repr((target, words, list(map(_stamp, words)), [path.read_bytes() for path in files]))
    return cached("agent", key.encode(), lambda: _compile(sources, files, c, cxx, target))


def _stamp(word: str) -> tuple[int, int] | None:
    status = os.stat(path) if os.path.isfile(path := shutil.which(word) or word) else None
    return status and (status.st_size, status.st_mtime_ns)


def _compile(sources: Sources, files: Sequence[Path], c: list[str], cxx: list[str], target: Platform) -> bytes:
    common = ["-O2", "-D_GNU_SOURCE", "-D_FILE_OFFSET_BITS=64", "-pthread", f"-I{CORE}"]
    plain, classy = ([str(path) for path in files if path.suffix == suffix] for suffix in (".c", ".cpp"))
    with tempfile.TemporaryDirectory(prefix="nnbench-") as folder:
        output = Path(folder, "agent")
        if classy:
            objects = [str(Path(folder, f"{number}.o")) for number in range(len(plain))]
            commands = [[*c, *common, "-c", source, "-o", each] for source, each in zip(plain, objects, strict=True)]
            commands.append([*cxx, *common, *sources.cxx_flags, *classy, *objects])
        else:
            commands = [[*c, *common, *plain]]
        commands[-1] += [*sources.link_flags, "-ldl", "-o", str(output)]
        for command in commands:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
            if done.returncode:
                lines = done.stderr.strip().splitlines() or ["it gave no reason"]
                reason = next((line for line in lines if "error" in line or "undefined" in line), lines[-1])
                raise Unavailable(
                    f"{command[0]} could not build the {sources.name} for {target}: {reason}\n{done.stderr}"
                )
        binary = output.read_bytes()
    if architecture_of(binary) != target.architecture:
        raise Unavailable(f"{commands[-1][0]} does not build for {target}; set CC and CXX to compilers that do")
    return binary


def _compilers(target: Platform, cxx: bool) -> tuple[list[str], list[str]]:
    """Returns those for C, and for C++ if it is needed. Others' libraries are not built with Zig's C++ library."""
    if target.android:
        return _ndk(target)
    triple = ARCHITECTURES[target.architecture].gnu
    native = sys.platform == "linux" and platform.machine().startswith(target.architecture)

    def find(variable: str, own: str, cross: str) -> list[str]:
        if not (named := shlex.split(os.environ.get(variable, ""))):
            return [name for name in (own,) * native + (f"{triple}-{cross}",) if shutil.which(name)][:1]
        if not shutil.which(named[0]):
            raise Unavailable(f"{variable} names {named[0]}, which is no executable; correct it or unset it")
        return named

    zig = importlib.util.find_spec("ziglang")
    if zig and zig.origin and not cxx and not os.environ.get("CC", "").strip():
        # Old glibc runs on every board, and no debugging information keeps the agent small.
        return [str(Path(zig.origin).with_name("zig")), "cc", "-target", f"{triple}.2.17", "-s"], []
    compilers = find("CC", "cc", "gcc"), find("CXX", "c++", "g++") if cxx else []
    if cxx and not all(compilers):
        package = f"g++-{triple.replace('_', '-')}"
        raise Unavailable(f"no C++ compiler for {target}; install one (Debian's is {package}), or set CC and CXX")
    if not compilers[0]:
        raise Unavailable(f"no C compiler for {target}; run `pip install ziglang`, or set CC to one")
    return compilers


def _ndk(target: Platform) -> tuple[list[str], list[str]]:
    homes = [Path(home) for name in _NDK_VARIABLES if (home := os.environ.get(name))]
    if sdk := os.environ.get("ANDROID_HOME"):
        homes += sorted(Path(sdk, "ndk").glob("*"), key=lambda home: (len(home.name.split(".")[0]), home), reverse=True)
    for folder in (folder for home in homes for folder in home.glob("toolchains/llvm/prebuilt/*/bin")):
        if clang := shutil.which("clang", path=folder):
            c = [clang, f"--target={ARCHITECTURES[target.architecture].android}{_ANDROID_LEVEL}"]
            c += ["-Qunused-arguments", "-Wl,-z,max-page-size=16384"]  # newer phones have larger pages
            return c, [*c, "--driver-mode=g++", "-static-libstdc++"]
    raise Unavailable(f"building for {target} needs Android's NDK; download it, and set ANDROID_NDK_HOME to its folder")

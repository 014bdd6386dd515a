"""Compiles GLSL to SPIR-V with the compiler on the PATH, caches the result, and reads what it declares."""

import os
import shutil
import struct
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from nnbench.backends.common.packages import how_to_get
from nnbench.support.disk_cache import cached
from nnbench.support.errors import CompileError, Unavailable

_SOURCE, _BINARY = "kernel.comp", "kernel.spv"
_HEADER_BYTES = 20
_OP_CAPABILITY = 2 << 16 | 17
"""The first word of that instruction: its length in words, and its opcode."""
_COMMANDS = {
    "glslang": ("--quiet", "-V", "--target-env", "{}", _SOURCE, "-o", _BINARY),
    "glslangValidator": ("--quiet", "-V", "--target-env", "{}", _SOURCE, "-o", _BINARY),
    "glslc": ("--target-env={}", _SOURCE, "-o", _BINARY),
}


@cache
def compiler() -> tuple[str, tuple[str, ...], str]:
    """Returns the compiler's path, arguments and version."""
    for name, arguments in _COMMANDS.items():
        if path := shutil.which(name):
            version = subprocess.run([path, "--version"], capture_output=True, text=True, check=False)
            if version.returncode == 0:
                return os.path.abspath(path), arguments, version.stdout
    raise Unavailable(f"no working glslang or glslc on the PATH; install one ({how_to_get('glslang')})")


def compile_glsl(source: str, target: str, lines: bool = False) -> tuple[bytes, str]:
    """Returns the binary and the log. `target` is an environment such as vulkan1.1, and `lines` keeps the source's."""
    path, arguments, version = compiler()
    arguments, logs = ("-g",) * lines + arguments, []

    def make() -> bytes:
        with tempfile.TemporaryDirectory(prefix="nnbench-") as folder:
            Path(folder, _SOURCE).write_text(source, "utf-8")
            command = [path, *(argument.format(target) for argument in arguments)]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
            logs.append((done.stdout + done.stderr).strip().removeprefix(_SOURCE + "\n"))
            if done.returncode:
                raise CompileError(logs[0])
            return Path(folder, _BINARY).read_bytes()

    return cached("spirv", "\0".join((version, target + " -g" * lines, source)).encode(), make), "".join(logs)


@cache
def compiler_knows(extension: str, target: str) -> bool:
    try:
        compile_glsl(f"#version 450\n#extension {extension} : require\nvoid main() {{}}", target)
    except CompileError:
        return False
    return True


def capabilities(binary: bytes) -> set[int]:
    """Returns the capabilities that a module declares, which it does straight after its header."""
    found = set()
    for at in range(_HEADER_BYTES, len(binary) - 7, 8):
        instruction, capability = struct.unpack_from("=II", binary, at)
        if instruction != _OP_CAPABILITY:
            break
        found.add(capability)
    return found

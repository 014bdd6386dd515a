"""Compiles CUDA C++ with NVRTC, and reads what the compiler says of the kernel."""

import json
import re
from functools import cache
from typing import Any, NamedTuple

from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory

from nnbench.backends.common import nvidia
from nnbench.kernels.launch import Launch
from nnbench.measure.resources import Resources
from nnbench.support.disk_cache import cached
from nnbench.support.errors import CompileError, Unavailable

_FILE = b"kernel.cu"
_HEADERS = ("cudart", "cccl", "nvcc")
"""These packages have cuda_fp16.h, the standard library, and what mma.h includes."""
_REPORTING = ("--ptxas-options=-v", "--no-cache")
"""NVRTC's own cache would leave out the assembler's report."""
_REPORT = re.compile(r"^(ptxas info +: (?!.*Potential Performance Loss).*|.*bytes spill stores.*)\n?", re.M)


class Compiled(NamedTuple):
    cubin: bytes
    symbol: str
    """The kernel's name in the cubin, which C++ mangles."""
    log: str
    resources: Resources


@cache
def version() -> str:
    try:
        return "{}.{}".format(*_checked(nvrtc.nvrtcVersion()))
    except RuntimeError as error:
        raise Unavailable(
            f"NVRTC could not be loaded ({str(error).splitlines()[0]}); pip install nvidia-cuda-nvrtc"
        ) from None


def architecture(major: int, minor: int) -> str:
    """Hopper's own instructions need a target that runs on no later chip. Raises Unavailable for too old a chip."""
    if 10 * major + minor < (oldest := min(*_checked(nvrtc.nvrtcGetSupportedArchs()))):
        raise Unavailable(
            f"NVRTC {version()} compiles for compute capability {oldest / 10} and later, and this GPU has "
            f"{major}.{minor}; use -b opencl or -b vulkan"
        )
    return f"sm_{major}{minor}{'a' * (major == nvidia.HOPPER)}"


def compile_cuda(launch: Launch, target: str) -> Compiled:
    flags = [f"--gpu-architecture={target}", "--generate-line-info", *_REPORTING, *launch.options]
    if "#include" in launch.source:  # the toolkit's headers may change, so nothing is cached
        folders = dict.fromkeys(filter(None, map(find_nvidia_header_directory, _HEADERS)))
        stored = _compile(launch, [*flags, *(f"--include-path={each}" for each in folders)])
    else:
        key = repr((version(), flags, launch.entry, launch.source)).encode()
        stored = cached("cubin", key, lambda: _compile(launch, flags))
    facts, _, cubin = stored.partition(b"\0")
    symbol, log, parameters = json.loads(facts)
    wanted = ["64"] * len(launch.buffers) + ["32"] * (launch.step is not None)
    if parameters != wanted:
        takes = f"{len(parameters)} arguments" if len(parameters) != len(wanted) else "an argument that is no pointer"
        raise CompileError(f"error: {launch.entry} takes {takes}, but is given {', '.join(launch.buffers)}")
    return Compiled(cubin, symbol, _REPORT.sub("", log).strip(), _resources(log, symbol, launch))


def _compile(launch: Launch, flags: list[str]) -> bytes:
    """Returns the kernel's symbol, the log and the bits of each parameter, as JSON; a zero byte; and the cubin."""
    (program,) = _checked(nvrtc.nvrtcCreateProgram(launch.source.encode(), _FILE, 0, [], []))
    try:
        _checked(nvrtc.nvrtcAddNameExpression(program, launch.entry.encode()))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [each.encode() for each in flags])
        log = _text(_fetched(program, "ProgramLog"))
        if status and re.search(r"^__nv_name_map.*error", log, re.M) and _FILE.decode() + "(" not in log:
            raise CompileError(f"error: the source has no kernel named {launch.entry}")
        if status:
            raise CompileError(log or f"error: {status.name}")
        symbol = _text(_checked(nvrtc.nvrtcGetLoweredName(program, launch.entry.encode()))[0])
        declared = re.search(rf"\.entry {re.escape(symbol)}\((.*?)\)", _text(_fetched(program, "PTX")), re.S)
        parameters = re.findall(r"\.param .*?\.[a-z](\d+)", declared[1] if declared else "")
        return json.dumps([symbol, log, parameters]).encode() + b"\0" + _fetched(program, "CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _resources(log: str, symbol: str, launch: Launch) -> Resources:
    own = log.partition(f"entry function '{symbol}'")[2].partition("entry function")[0]
    patterns = r"Used (\d+) registers", r"(\d+) bytes smem", r"(\d+) bytes spill stores"
    registers, shared, spilt = (int(found[1]) if (found := re.search(each, own)) else 0 for each in patterns)
    return Resources(registers, shared + launch.shared_bytes, spilt)


def _fetched(program: Any, what: str) -> bytes:
    data = bytearray(*_checked(getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
    _checked(getattr(nvrtc, f"nvrtcGet{what}")(program, data))
    return bytes(data)


def _text(data: bytes) -> str:
    return data.rstrip(b"\0").decode(errors="replace")


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise RuntimeError(f"NVRTC failed with {result[0].name}")
    return result[1:]

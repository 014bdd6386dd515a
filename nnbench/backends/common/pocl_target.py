"""Lets pip's PoCL compile on a processor that is newer than its LLVM.

LLVM calls such a processor "generic", which its own clang then refuses as a target. No variable or build option
changes the name, so it is replaced in PoCL's private device struct. That is why pyproject.toml pins the wheel.
"""

import ctypes
import os
import re
from importlib import import_module
from pathlib import Path

WHEEL_PLATFORM = "OpenCL 3.0 PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6, SLEEF, DISTRO, POCL_DEBUG"
UNKNOWN_DEVICE = "OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-generic"
NAME_OFFSET = 640
"""It is where `llvm_cpu`, a `char*`, lies in that build's `struct _cl_device_id`."""

_ADDED_FLAGS = {
    "x86-64": "sse2",
    "nehalem": "pni ssse3 sse4_1 sse4_2 popcnt cx16 lahf_lm",
    "sandybridge": "avx",
    "haswell": "avx2 fma f16c bmi1 bmi2 abm movbe",
    "skylake-avx512": "avx512f avx512cd avx512dq avx512bw avx512vl adx 3dnowprefetch",
}
"""What code for each target may use, beyond the one before it.

PoCL picks its library of built-in functions by the processor's flags. The widest target that fits is the one that
passes vectors in the same registers as that library does.
"""
_NUMPY_NAMES = {"pni": "SSE3", "sse4_1": "SSE41", "sse4_2": "SSE42", "fma": "FMA3", "bmi1": "BMI", "abm": "LZCNT"}


def name_the_processor(platform_version: str, device_version: str, device_address: int) -> None:
    """Call this before the device builds anything. It leaves every other driver, and a known processor, alone."""
    if (platform_version, device_version) != (WHEEL_PLATFORM, UNKNOWN_DEVICE):
        return
    name = ctypes.c_char_p.from_address(device_address + NAME_OFFSET)
    if name.value != b"generic" or not (target := widest_target(processor_flags())):
        return
    strdup = ctypes.CDLL(None).strdup  # PoCL owns the string, which must outlive the interpreter
    strdup.restype = ctypes.c_void_p
    name.value = strdup(target.encode())
    # PoCL's kernel cache still files every unknown processor under "generic", and machines may share a home folder.
    # Build flags are part of its key.
    flags = os.environ.get("POCL_EXTRA_BUILD_FLAGS", "")
    os.environ["POCL_EXTRA_BUILD_FLAGS"] = f"{flags} -DNNBENCH_TARGET={target}".strip()


def widest_target(flags: set[str]) -> str | None:
    widest = None
    for target, added in _ADDED_FLAGS.items():
        if not flags.issuperset(added.split()):
            break
        widest = target
    return widest


def processor_flags() -> set[str]:
    """Linux's list, less what NumPy found absent by CPUID. Under an emulator, Linux describes the host."""
    try:
        listed = re.search(r"^flags\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    except OSError:
        return set()
    present = import_module("numpy._core._multiarray_umath").__cpu_features__
    flags = listed[1].split() if listed else []
    return {flag for flag in flags if present.get(_NUMPY_NAMES.get(flag, flag.upper()), True)}

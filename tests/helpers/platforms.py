"""Other platforms on this machine: Windows' CPython under wine, and Arm under qemu."""

import os
import shutil
import subprocess
import sys

from boards import script
from support import ROOT, missing

ARM, WINDOWS = ROOT / ".venv/arm", ROOT / ".venv/windows"
CORTEX_A76 = (
    "processor\t: {}\nBogoMIPS\t: 50.00\nFeatures\t: fp asimd fphp asimdhp asimddp\nCPU implementer\t: 0x41\n"
    "CPU architecture: 8\nCPU variant\t: 0x4\nCPU part\t: 0xd0b\nCPU revision\t: 1\n\n"
)
PROCESS_PRNG = "EXPORTS\nProcessPrng = advapi32.SystemFunction036\n"
"""Rust's libraries call this function, which wine 8 has only by its older name."""


def require(path, tool):
    if not (path.exists() and shutil.which(tool)):
        missing(f"{tool} and {path.relative_to(ROOT)}, which scripts/test installs")


def arm_variables():
    """qemu would show the host's /proc/cpuinfo, on which the runtimes crash."""
    require(root := ARM / "drivers", "qemu-aarch64")
    (root / "proc").mkdir(exist_ok=True)
    (new := root / f"proc/{os.getpid()}").write_text("".join(map(CORTEX_A76.format, range(os.cpu_count()))))
    new.replace(root / "proc/cpuinfo")
    return {"QEMU_LD_PREFIX": str(root), "QEMU_CPU": "cortex-a76"}


def arm_python(folder):
    """Returns a command and its variables. The script is `sys.executable` too, since only qemu can start a worker."""
    require(home := ARM / "python", "qemu-aarch64")
    command = script(folder / "python", f'exec qemu-aarch64 -0 "$0" {home}/bin/python3 "$@"')
    return [command], arm_variables() | {"PYTHONHOME": str(home), "PYTHONPATH": f"{ROOT}:{ARM / 'packages'}"}


def windows_python(folder):
    require(home := WINDOWS / "python", "wine")
    if not (library := home / "bcryptprimitives.dll").exists():
        (folder / "prng.def").write_text(PROCESS_PRNG)
        (folder / "prng.c").touch()
        for command in (
            ["cc", "-target", "x86_64-windows-gnu", "-c", "prng.c", "-o", "prng.obj"],
            ["lld-link", "-dll", "-noentry", "-def:prng.def", "prng.obj", f"-out:{library}"],
        ):
            subprocess.run([sys.executable, "-m", "ziglang", *command], cwd=folder, check=True)
    variables = {
        "WINEPREFIX": str(WINDOWS / "prefix"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree=;mshtml=",
    }
    variables["PYTHONPATH"] = ";".join(map(_in_wine, (ROOT, WINDOWS / "packages")))
    variables["WINEPATH"] = _in_wine(home / "Library/bin")
    return ["wine", str(home / "python.exe")], variables


def _in_wine(path):
    return "Z:" + str(path).replace("/", "\\")

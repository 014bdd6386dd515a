"""Sets this checkout beside another commit, and runs commands in either."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_CACHES = ("XDG_CACHE_HOME", "POCL_CACHE_DIR", "MESA_SHADER_CACHE_DIR", "CUDA_CACHE_PATH", "TRITON_CACHE_DIR")


@contextmanager
def checkouts(commit: str) -> Iterator[dict[str, Path]]:
    """Gives the folders `before` and `after`. The commit may also be a folder that holds a checkout."""
    with tempfile.TemporaryDirectory() as folder:
        if not os.path.isdir(commit):
            archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        sides = {"before": Path(commit if os.path.isdir(commit) else folder).resolve(), "after": ROOT}
        for checkout in sides.values():  # as an installation would
            compileall.compile_dir(checkout / "nnbench", quiet=1)
        yield sides


def python(checkout: Path, arguments: Sequence[str], cache: Path | str) -> tuple[float, str]:
    """Returns the seconds that it took and what it printed. The drivers keep their caches in `cache`."""
    caches = dict.fromkeys((*_CACHES, "__GL_SHADER_DISK_CACHE_PATH"), str(cache))
    path = os.pathsep.join(filter(None, (str(checkout), os.environ.get("PYTHONPATH"))))
    environ, start = os.environ | caches | {"PYTHONPATH": path}, time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], cwd=checkout, env=environ, capture_output=True, text=True)
    if done.returncode:
        print(f"It exited with {done.returncode} in {checkout}:", (done.stdout + done.stderr)[-1000:], file=sys.stderr)
    return time.perf_counter() - start if not done.returncode else float("nan"), done.stdout

"""One way in to the built-in kernels and the user's."""

import hashlib
from functools import cache
from pathlib import Path

from nnbench.kernels.builtin import planner as builtin
from nnbench.kernels.launch import Limits, Plan, Settings
from nnbench.kernels.user import planner as user
from nnbench.kernels.user.file import UserKernel
from nnbench.problems.ops import Op


def plan(op: Op, kernel: UserKernel | None, limits: Limits | None, wanted: Settings) -> Plan:
    """A backend that compiles nothing has no limits, and only the user's kernels."""
    if kernel:
        return user.plan(kernel, op, wanted)
    assert limits
    return builtin.plan(op, limits, wanted)


def source_digest(kernel: UserKernel | None) -> str:
    """Changes whenever a plan might."""
    return hashlib.sha256(kernel.content().encode()).hexdigest()[:12] if kernel else _builtin_digest()


def folder_digest(folder: Path) -> str:
    """Of the name and content of every file, at any depth, but for Python's caches."""
    digest = hashlib.sha256()
    for name in sorted(file.relative_to(folder) for file in folder.rglob("*") if file.is_file()):
        if "__pycache__" not in name.parts:
            digest.update(name.as_posix().encode() + b"\0" + (folder / name).read_bytes())
    return digest.hexdigest()[:12]


@cache
def _builtin_digest() -> str:
    return folder_digest(Path(__file__).parent)

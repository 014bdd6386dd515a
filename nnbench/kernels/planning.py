"""One way in to the built-in kernels and the user's."""

import hashlib
from functools import cache
from pathlib import Path

from nnbench.kernels import builtin
from nnbench.kernels.core.launch import Limits, Plan, Settings
from nnbench.kernels.user import planner as user
from nnbench.kernels.user.file import UserKernel
from nnbench.ops import Op


def plan(op: Op, kernel: UserKernel | None, limits: Limits, wanted: Settings) -> Plan:
    return user.plan(kernel, op, wanted) if kernel else builtin.plan(op, limits, wanted)


def source_digest(kernel: UserKernel | None) -> str:
    """Changes whenever a plan might."""
    return hashlib.sha256(kernel.content().encode()).hexdigest()[:12] if kernel else _builtin_digest()


@cache
def _builtin_digest() -> str:
    here = Path(__file__).parent
    files = sorted([*here.rglob("*.py"), *here.rglob("*.j2")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]

"""One way in to the built-in kernels and the user's."""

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

"""Chooses nnbench's own kernels for a case and a device. Every module in this folder may register planners."""

import pkgutil
from contextlib import suppress
from importlib import import_module

from nnbench.kernels import builtin
from nnbench.kernels.builtin.core.builder import Builder
from nnbench.kernels.builtin.core.registry import PLANNERS
from nnbench.kernels.builtin.core.templates import types_of
from nnbench.kernels.launch import DEFAULTS, Limits, Plan, Settings
from nnbench.problems.ops import Op
from nnbench.support.errors import Unsupported
from nnbench.tensors.formats import block_formats

for _module in pkgutil.walk_packages(builtin.__path__, f"{builtin.__name__}."):
    import_module(_module.name)


def plan(op: Op, limits: Limits, wanted: Settings = DEFAULTS) -> Plan:
    """Where the user's settings do not suit the likeliest variant, they choose among the others."""
    if reason := op.unsupported_reason():
        raise Unsupported(reason)
    known = *types_of(limits.language), *block_formats()
    if dtype := next((each.dtype for each in op.all_tensors() if each.dtype not in known), None):
        raise Unsupported(f"nnbench's kernels cannot load {dtype}")
    builder = Builder(op, limits, wanted)
    try:
        return _plan(builder)
    except Unsupported:
        for variant in builder.plan.offered.get("variant", []) if wanted and "variant" not in wanted else []:
            with suppress(Unsupported):
                return _plan(Builder(op, limits, {"variant": variant, **wanted}))
        raise


def _plan(builder: Builder) -> Plan:
    if not (planner := PLANNERS.get(type(builder.op))):
        raise Unsupported(f"nnbench has no kernel for {builder.op.name}")
    builder.plan_variant(planner(builder, builder.op))
    return builder.plan

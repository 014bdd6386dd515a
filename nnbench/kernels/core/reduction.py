"""Launches in which a team of work items shares each sum. See `source/share.j2`."""

from typing import Any

from nnbench.kernels.core.builder import Binding, Builder, ceil_div, near, power_of_two
from nnbench.kernels.core.launch import Launch


def sharers(builder: Builder, tasks: int, length: int, interleaved: bool, loops: int = 1) -> int:
    """How many work items should share each fold over `length` elements, which takes `loops` loops."""
    limits = builder.limits
    if limits.cpu:
        count = ceil_div(loops * length, limits.loop_limit - 64) if limits.loop_limit else 1
    else:
        filling = limits.units * 1024 // tasks
        # Neighbouring items must read neighbouring memory: other tasks' if interleaved, else their own.
        count = min(length // 4, filling if interleaved else max(filling, 32, length // 16))
        count = min(count, builder.group // 8) if interleaved and tasks >= 8 else count
    count = min(power_of_two(count), builder.group)
    builder.require_loops(loops * ceil_div(length, count))
    return count


def choose_sharers(builder: Builder, rule: int, length: int, least: int = 1) -> int:
    if builder.limits.cpu:
        return rule
    return builder.choose("sharers", near(rule, least, min(builder.largest_group, power_of_two(length))))


def launch(
    builder: Builder, template: str, bindings: list[Binding], tasks: int, sharers: int, local: int = 0, **context: Any
) -> Launch:
    """One team of `sharers` work items for each of `tasks`."""
    local = local or (sharers if builder.limits.cpu_vectors else max(sharers, min(builder.group, 128)))
    groups = ceil_div(tasks, local // sharers)
    return builder.launch(template, bindings, groups, local, tasks=tasks, sharers=sharers, **context)

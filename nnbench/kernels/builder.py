"""Renders the templates in `source/` into launches that fit a device."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2
import numpy as np

from nnbench.errors import Unsupported
from nnbench.kernels.launch import Launch, Limits, Packed, Plan
from nnbench.ops import Op
from nnbench.ops.quant import LIMITS
from nnbench.ops.tensor import Array, Arrays, Tensor

MAX_INDEX = 2**31 - 2**20
"""Kernels index with 32-bit integers, and a tile may reach a little past a tensor's end."""


@dataclass(frozen=True)
class Binding:
    """A buffer as one kernel sees it: `load_<role>(i)` or `store_<role>(i, value)` moves `width` elements.

    Loads give floats, or integers less the zero point. Stores to 8 bits take floats, in steps of the scale.
    """

    role: str
    buffer: str
    dtype: str
    width: int = 1
    zero_point: int = 0
    reads: bool = True
    writes: bool = False

    @property
    def kind(self) -> str:
        return "float" if self.dtype.startswith("float") else "int"

    @property
    def stored_range(self) -> tuple[int, int] | None:
        return LIMITS.get(self.dtype)


def bind(tensor: Tensor, width: int = 1, role: str = "") -> Binding:
    zero_point, output = tensor.quant.zero_point if tensor.quant else 0, tensor.name == "y"
    return Binding(role or tensor.name, tensor.name, tensor.dtype, width, zero_point, not output, output)


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def round_up(size: int, step: int) -> int:
    return ceil_div(size, step) * step


def power_of_two(size: int) -> int:
    """The least power of two that is at least `size`."""
    return 1 << max(size - 1, 0).bit_length()


class Builder:
    """Collects the launches and buffers of one case's plan."""

    def __init__(self, op: Op, limits: Limits) -> None:
        self.op, self.limits, self.plan = op, limits, Plan("")
        self.tensors = {tensor.name: tensor for tensor in (*op.inputs(), op.output())}
        self.sum_dtype = "int32" if op.quantised else "float32"
        self.group = min(256, power_of_two(limits.group_size + 1) // 2, power_of_two(limits.group_shape[0] + 1) // 2)
        """The largest work group worth using."""
        self.vectors_each = 256 if limits.cpu_vectors else 1
        """How much of a streaming kernel's work makes one work item worth starting."""
        for tensor in self.tensors.values():
            self.require_indexable(tensor.name, tensor.size)

    def require_indexable(self, name: str, size: int) -> None:
        if size > MAX_INDEX:
            raise Unsupported(f"{name} has {size:,} elements, and these kernels index with 32 bits")

    def has_room(self, size: int) -> bool:
        """Whether an optional buffer of this many 32-bit elements would fit with ease."""
        return 4 * size <= min(self.limits.buffer_bytes // 2, 2**32)

    def require_loops(self, iterations: int) -> None:
        if self.limits.loop_limit and iterations >= self.limits.loop_limit:
            raise Unsupported(f"this driver ends a shader's loops after {self.limits.loop_limit:,} iterations")

    def describe(self, variant: str, **settings: object) -> None:
        self.plan.variant, self.plan.settings = variant, settings

    def width(self, *sizes: int) -> int:
        """The widest vector that divides every size."""
        return next(w for w in (self.limits.lanes, 4, 1) if all(size % w == 0 for size in sizes))

    def scratch(self, name: str, dtype: str, size: int) -> Tensor:
        self.require_indexable(name, size)
        tensor = Tensor(name, (size,), dtype)
        self.plan.scratch[name] = max(tensor.nbytes, self.plan.scratch.get(name, 0))
        return tensor

    def pack(self, name: str, dtype: str, size: int, make: Callable[[Arrays], Array]) -> None:
        self.require_indexable(name, size)
        self.plan.packed[name] = Packed(size * np.dtype(dtype).itemsize, make)

    def launch_items(self, template: str, bindings: list[Binding], items: int, **context: Any) -> Launch:
        """One work item for each of `items`, which do not cooperate."""
        # Each item of a CPU kernel is vectorised by hand, and should not be vectorised again across items.
        local = 1 if self.limits.cpu_vectors else min(self.group, 128)
        return self.launch(template, bindings, ceil_div(items, local), local, items=items, **context)

    def sharers(self, tasks: int, length: int, interleaved: bool, loops: int = 1) -> int:
        """How many work items should share each fold over `length` elements, which takes `loops` loops."""
        limits = self.limits
        if limits.cpu:
            count = ceil_div(loops * length, limits.loop_limit - 64) if limits.loop_limit else 1
        else:
            filling = limits.units * 1024 // tasks
            # Neighbouring items must read neighbouring memory: other tasks' if interleaved, else their own.
            count = min(length // 4, filling if interleaved else max(filling, 32, length // 16))
            count = min(count, self.group // 8) if interleaved and tasks >= 8 else count
        count = min(power_of_two(count), self.group)
        self.require_loops(loops * ceil_div(length, count))
        return count

    def launch_teams(self, template: str, bindings: list[Binding], tasks: int, sharers: int, **context: Any) -> Launch:
        """One team of `sharers` work items for each of `tasks`. See `source/share.j2`."""
        local = sharers if self.limits.cpu_vectors else max(sharers, min(self.group, 128))
        groups = ceil_div(tasks, local // sharers)
        return self.launch(template, bindings, groups, local, tasks=tasks, sharers=sharers, **context)

    def launch(
        self,
        template: str,
        bindings: list[Binding],
        groups: int,
        local: int,
        *,
        options: tuple[str, ...] = (),
        step: int | None = None,
        **context: Any,
    ) -> Launch:
        """A line of groups, folded into a rectangle where it is longer than the device allows."""
        self.require_indexable("the launch", groups * local)
        rows = ceil_div(groups, self.limits.group_counts[0])
        columns = ceil_div(groups, rows)
        source = (
            _templates()
            .get_template(f"{template}.j2")
            .render(
                language=self.limits.language,
                cpu=self.limits.cpu,
                op=self.op,
                bindings=bindings,
                bound={binding.role: binding for binding in bindings},
                kind="int" if self.op.quantised else "float",
                groups=groups,
                local=local,
                grid=(columns, rows),
                stepped=step is not None,
                entry=template,
                options=options,
                **context,
            )
        )
        buffers = tuple(binding.buffer for binding in bindings)
        launch = Launch(source, template, (columns * local, rows, 1), (local, 1, 1), buffers, options, step)
        self.plan.launches.append(launch)
        return launch


def literal(value: float) -> str:
    if math.isinf(value) or abs(value) > 3.4e38:
        return "INFINITY" if value > 0 else "(-INFINITY)"
    return f"{float(np.float32(value))!r}f"


def _lane(vector: str, index: int, width: int) -> str:
    return vector if width == 1 else f"{vector}.{'xyzw'[index]}" if width == 4 else f"{vector}.s{index:x}"


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nnbench.kernels", "source"),
        undefined=jinja2.StrictUndefined,
        line_statement_prefix="%",
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["literal"] = literal
    environment.globals.update(lane=_lane, ceil_div=ceil_div)
    return environment

"""Turns templates into launches that fit a device."""

import math
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from nnbench.kernels.builtin.core.binding import Binding
from nnbench.kernels.builtin.core.frame import Frame, Kernel
from nnbench.kernels.builtin.core.templates import render
from nnbench.kernels.launch import DEFAULTS, Feature, Launch, Limits, Option, Packed, Plan, Settings
from nnbench.kernels.sizes import ceil_div, power_of_two
from nnbench.kernels.variants import SETTINGS, VARIANTS
from nnbench.problems.ops import Op
from nnbench.problems.ops.product import ProductOp
from nnbench.problems.ops.window import WindowOp
from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import FLOAT32, INT32, DType
from nnbench.tensors.tensor import Array, Arrays, Tensor

MAX_INDEX = 2**31 - 2**20
"""Kernels index with 32-bit integers, and a tile may reach a little past a tensor's end."""

Variants = dict[str, Callable[[], object]]
"""It holds algorithms by name, likeliest first. Calling one adds its launches to the plan."""


class ItemTile(NamedTuple):
    """The block of outputs that one work item computes."""

    rows: int
    columns: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}"


class Builder:
    """Collects the launches and buffers of one case's plan."""

    def __init__(self, op: Op, limits: Limits, wanted: Settings = DEFAULTS) -> None:
        self.op, self.limits, self.plan, self._wanted = op, limits, Plan(""), wanted
        self.tensors = {tensor.name: tensor for tensor in op.all_tensors()}
        self.sum_dtype = INT32 if op.quantised and isinstance(op, ProductOp | WindowOp) else FLOAT32
        self.largest_group = power_of_two(min(limits.group_size, limits.group_shape[0]) + 1) // 2
        self.group = min(256, self.largest_group)
        """It is the largest work group that the rules use."""
        for tensor in self.tensors.values():
            self.require_indexable(tensor.name, tensor.size)
        if isinstance(op, WindowOp):
            pixels = math.prod(axis.before + axis.size + axis.after + axis.stride for axis in op.axes())
            self.require_indexable("a padded image", pixels * (op.channels if op.channels_last else 1))

    def require_indexable(self, name: str, size: int) -> None:
        if size > MAX_INDEX:
            raise Unsupported(f"{name} has {size:,} elements, and these kernels index with 32 bits")

    def has_room(self, size: int) -> bool:
        """Tells whether an optional buffer of this many 32-bit elements would fit with ease."""
        return 4 * size <= min(self.limits.buffer_bytes // 2, 2**32)

    def require_loops(self, iterations: int) -> None:
        if self.limits.loop_limit and iterations >= self.limits.loop_limit:
            raise Unsupported(f"this driver ends a shader's loops after {self.limits.loop_limit:,} iterations")

    def choose(self, name: str, offered: Sequence[Option], unlikely: Sequence[Option] = ()) -> Option:
        """Makes a choice at which the tuner or the user may differ from the rule, whose option comes first."""
        assert name in SETTINGS
        return self.plan.choose(name, offered, self._wanted, unlikely)

    def plan_variant(self, variants: Variants, name: str = "variant") -> None:
        """Chooses one of these algorithms, and plans it."""
        if (wanted := self._wanted.get(name, "")) in VARIANTS and wanted not in variants and name == "variant":
            raise Unsupported(f"{wanted} needs {VARIANTS[wanted].needs}")
        variants[self.choose(name, list(variants))]()
        self.plan.variant = self.plan.settings.get("variant", "")

    def choose_width(self, *sizes: int) -> int:
        return self.choose("width", [w for w in (self.limits.lanes, 4, 1) if all(size % w == 0 for size in sizes)])

    def choose_group(self, least: int = 1, usual: int = 128) -> int:
        if self.limits.cpu_vectors:
            return least
        sizes = (min(usual, self.group), 256, 128, 64, 512)
        return self.choose("group", [max(size, least) for size in sizes if size <= self.largest_group])

    def choose_registers(self, *caps: int) -> tuple[str, ...]:
        """Returns compiler options. Fewer registers for each work item let more groups share a multiprocessor."""
        if not self.limits.nvidia or not (option := self.limits.language.register_option):
            return ()
        cap = self.choose("registers", caps)
        return (f"{option}{cap}",) if cap else ()

    def prefetches(self, likely: bool) -> int:
        """Returns 1 if a loop starts its loads a step earlier, for which it needs more registers, and else 0."""
        return self.choose("prefetch", (1, 0) if likely else (0, 1))

    def width(self, *sizes: int) -> int:
        """Returns the widest vector that divides every size."""
        return next(w for w in (self.limits.lanes, 4, 1) if all(size % w == 0 for size in sizes))

    def scratch(self, name: str, dtype: DType, size: int) -> Tensor:
        self.require_indexable(name, size)
        tensor = Tensor(name, (size,), dtype)
        self.plan.scratch[name] = max(tensor.nbytes, self.plan.scratch.get(name, 0))
        return tensor

    def pack(self, name: str, dtype: DType, size: int, make: Callable[[Arrays], Array]) -> Tensor:
        self.require_indexable(name, size)
        self.plan.packed[name] = Packed(dtype.nbytes(size), make)
        return Tensor(name, (size,), dtype)

    def scales(self) -> dict[str, float]:
        """Returns the scales of the op's quantised tensors. See `scaling.j2`."""
        return {name: tensor.quant.scale for name, tensor in self.tensors.items() if tensor.quant}

    def launch_stream(self, kernel: Kernel, bindings: Sequence[Binding], size: int, local: int = 0) -> None:
        """Launches one work item for each `Frame.span` of the `size` elements that the last binding stores."""
        self.launch_items(kernel, bindings, ceil_div(size, bindings[-1].width * self.limits.streamed_vectors), local)

    def launch_items(self, kernel: Kernel, bindings: Sequence[Binding], items: int, local: int = 0) -> Launch:
        """Launches one work item for each of `items`, which do not cooperate."""
        # Each item of a CPU kernel is vectorised by hand, and should not be vectorised again across items.
        local = local or (1 if self.limits.cpu_vectors else min(self.group, 128))
        return self.launch(kernel, bindings, ceil_div(items, local), local, items=items)

    def launch(
        self,
        kernel: Kernel,
        bindings: Sequence[Binding],
        groups: int,
        local: int,
        *,
        items: int = 0,
        options: tuple[str, ...] = (),
        step: int | None = None,
        needs: tuple[Feature, ...] = (),
        large_shared: int = 0,
    ) -> Launch:
        """Launches a line of groups, folded into a rectangle where it is longer than the device allows.

        `large_shared` is the bytes of the kernel's `LARGE_SHARED` array.
        """
        self.require_indexable("the launch", groups * local)
        limits, entry = self.limits, self.limits.language.entry_prefix + PurePosixPath(kernel.template).stem
        rows = ceil_div(groups, limits.group_counts[0])
        columns = ceil_div(groups, rows)
        frame = Frame(
            entry=entry,
            limits=limits,
            bindings=tuple(bindings),
            sum_dtype=self.sum_dtype,
            items=items or groups * local,
            local=local,
            groups=groups,
            grid=(columns, rows),
            stepped=step is not None,
            options=options,
            needs=needs,
        )
        source, buffers = render(kernel, frame), tuple(binding.buffer for binding in bindings)
        sizes, shared = ((columns * local, rows, 1), (local, 1, 1)), large_shared * limits.language.dynamic_shared
        launch = Launch(source, entry, *sizes, buffers, options, step, needs, shared)
        self.plan.launches.append(launch)
        return launch


def preferring(variants: Variants, name: str) -> Variants:
    return {name: variants[name]} | variants if name in variants else variants


def around(value: int, low: int, high: int) -> list[int]:
    """Returns a rule's estimate of a setting, and then its doubles and halves within bounds."""
    others = (value * 2, value // 2, value * 4, value // 4)
    return [value, *(other for other in others if low <= other <= high)]

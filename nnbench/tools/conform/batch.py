"""Rows between one pair of types, compiled as one kernel on a device."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jinja2
import numpy as np

from nnbench.backends.base import GUARD_BYTES
from nnbench.backends.compute.device import ComputeDevice
from nnbench.backends.compute.program import Call
from nnbench.kernels.language import OPENCL_C
from nnbench.kernels.launch import Launch, Limits
from nnbench.kernels.sizes import power_of_two, round_up
from nnbench.tensors.tensor import Array
from nnbench.tools.conform.cases import Row

_LINE = 64
"""Work items along x. A chunk then has under 65,535 lines, past which PoCL compiles again and GPUs refuse."""
_PADDING = 48 * _LINE
"""A whole number of lines at every width."""
_POISON, _POISON_BYTES = 0xA5A5A5A5, 16
_LOADER = jinja2.PackageLoader("nnbench.tools.conform", "source")
_TEMPLATES = jinja2.Environment(loader=_LOADER, undefined=jinja2.StrictUndefined, line_statement_prefix="%")


def padded(count: int) -> int:
    return round_up(count, _PADDING)


def kernel(rows: Sequence[Row], limits: Limits, ftz: bool) -> Launch:
    conversion = rows[0].conversion
    local = min(_LINE, power_of_two(min(limits.group_size, limits.group_shape[0]) + 1) // 2)
    source = _TEMPLATES.get_template(f"{limits.language.conversions}.j2").render(
        rows=rows,
        source=conversion.source,
        to=conversion.to,
        function=conversion.function,
        language=limits.language,
        line=_LINE,
        local=local,
        ftz=ftz,
        poison=hex(_POISON),
    )
    options = ("-cl-denorms-are-zero",) if ftz and limits.language == OPENCL_C else ()
    source = limits.language.translated(source, "conform")
    return Launch(source, "conform", (_LINE, 1, 1), (local, 1, 1), ("xs", "ys"), options, step=0)


class Batch:
    def __init__(self, device: ComputeDevice[Any, Any], rows: Sequence[Row], launch: Launch) -> None:
        self.rows, self._device, self._launch = rows, device, launch
        self._kernel, self.log = device.compile(launch)
        conversion, shader = rows[0].conversion, device.limits.language.shader
        self._stored = [np.dtype("uint32" if shader else each.storage) for each in (conversion.source, conversion.to)]
        self._buffers: tuple[Any, ...] = ()
        self._count = self._room = 0

    def upload(self, inputs: Array) -> None:
        self._count, size = len(inputs), padded(len(inputs))
        if size > self._room:
            self._device.release(self._buffers, [])
            self._buffers = tuple(self._device.allocate(2 * GUARD_BYTES + size * x.itemsize) for x in self._stored)
            self._room = size
        stored = np.zeros(size, self._stored[0])
        stored[: len(inputs)] = inputs
        self._device.write(self._buffers[0], GUARD_BYTES, stored.view(np.uint8))

    def results(self, row: Row) -> Array:
        """The poison keeps the row before from answering for one that writes nothing."""
        stored = self._stored[1]
        poison = self._call(len(self.rows), padded(self._count) * stored.itemsize // _POISON_BYTES)
        self._device.launch([poison, self.call(row)], 1)
        data = self._device.read(self._buffers[1], GUARD_BYTES, self._count * stored.itemsize)
        self._device.release([], [])  # Vulkan's recorded commands
        return data.view(stored).astype(row.conversion.to.storage, copy=False)

    def call(self, row: Row) -> Call:
        return self._call(self.rows.index(row), padded(self._count) // max(1, row.width))

    def close(self) -> None:
        self._device.release(self._buffers, [self._kernel])

    def _call(self, which: int, items: int) -> Call:
        return Call(replace(self._launch, items=(_LINE, items // _LINE, 1), step=which), self._kernel, self._buffers)

"""What a compiled kernel takes of its device."""

from typing import Annotated, NamedTuple

from nnbench.support.columns import Column


class Resources(NamedTuple):
    registers: Annotated[int, Column("On `cuda`, the most registers that a thread of the row's kernels takes.")]
    shared_bytes: Annotated[int, Column("On `cuda`, the most shared memory that a block takes.")]
    spill_bytes: Annotated[int, Column("On `cuda`, the most bytes that a thread spills.")]

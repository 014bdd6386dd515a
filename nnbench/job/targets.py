"""The columns of a run: each device with the built-in kernels, a forced variant, or one of the user's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from nnbench.backends.registry import languages, runtimes_of
from nnbench.device import Device
from nnbench.errors import InputError, shown, suggest
from nnbench.kernels.core.variants import VARIANTS
from nnbench.kernels.user.file import UserKernel
from nnbench.ops import OPS
from nnbench.ops.arithmetic import STRICT, Math
from nnbench.ops.case import Case
from nnbench.ops.model import Model
from nnbench.schema import word

BUILTIN = "builtin"
UNTUNED = "untuned"
"""The built-in kernels and the user's once more, left out of the search."""


@dataclass(frozen=True)
class Target:
    device: Device
    kernel: UserKernel | None = None
    variant: str = ""
    ops: frozenset[str] = field(default_factory=lambda: frozenset(OPS))
    host: str = ""
    """Its name in a cluster."""

    @property
    def implementation(self) -> str:
        return f"{self.kernel.name} {self.variant}".rstrip() if self.kernel else self.variant or BUILTIN

    @property
    def math(self) -> Math:
        return self.kernel.header.math if self.kernel else STRICT

    @property
    def has_kernels(self) -> bool:
        """Whether nnbench plans its launches, and no library."""
        return self.device.backend in languages()

    @property
    def has_settings(self) -> bool:
        """Whether there may be something to tune."""
        return self.has_kernels or bool(self.kernel)

    def runs(self, case: Case) -> bool:
        if isinstance(case.op, Model):
            return self.implementation == BUILTIN and self.device.backend in runtimes_of(case.op.format)
        return case.op.name in self.ops


def parse_variants(typed: Sequence[str], cases: Sequence[Case], kernels: Sequence[UserKernel]) -> list[str]:
    """What `--variant` asks for, with `all` written out."""
    ops = {case.op.name for case in cases}
    usable = [BUILTIN, *(name for name, variant in VARIANTS.items() if ops & set(variant.ops))]
    names: list[str] = []
    for name in (word(part) for each in typed for part in each.split(",")):
        if name in VARIANTS and name not in usable:
            raise InputError(f"variant {name} is for {', '.join(VARIANTS[name].ops)}, and no case is one of those")
        if name not in (*usable, UNTUNED, "all"):
            raise InputError(f"unknown variant {shown(name)}; {suggest(name, [*usable, UNTUNED, 'all'])}")
        names += usable if name == "all" else [name]
    for kernel in kernels:
        if kernel.name in names:
            raise InputError(f"a kernel file is named {kernel.name}, as a variant in this run is; give it a `name`")
    return list(dict.fromkeys(names))


def on_device(
    device: Device, ops: frozenset[str], variants: Sequence[str], kernels: Sequence[UserKernel]
) -> Iterator[Target]:
    """The ops that have none of the variants keep their built-in rows, so that a network stays whole."""
    untuned = UNTUNED in variants
    variants = variants if device.backend in languages() else []
    forced = [name for name in variants if name in VARIANTS]
    replaced = {op for name in forced for op in VARIANTS[name].ops if BUILTIN not in variants}
    yield Target(device, ops=ops - replaced)
    if UNTUNED in variants:
        yield Target(device, variant=UNTUNED, ops=ops)
    yield from (Target(device, variant=name, ops=frozenset(VARIANTS[name].ops)) for name in forced)
    for kernel in kernels:
        if kernel.header.backend == device.backend:
            yield (own := Target(device, kernel, ops=frozenset([kernel.header.op])))
            if untuned and kernel.header.tune:
                yield replace(own, variant=UNTUNED)

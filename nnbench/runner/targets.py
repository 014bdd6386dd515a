"""The columns of a run: each device with the built-in kernels, a forced variant, or one of the user's."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from nnbench.backends.registry import languages, registered
from nnbench.kernels.launch import Settings
from nnbench.kernels.user.file import UserKernel
from nnbench.kernels.variants import COMPILED, SETTINGS, VARIANTS
from nnbench.problems.arithmetic import STRICT, Math
from nnbench.problems.case import Case
from nnbench.problems.ops import OPS
from nnbench.support.device import Device
from nnbench.support.errors import InputError, shown, suggest
from nnbench.support.schema import word

BUILTIN = "builtin"
UNTUNED = "untuned"
"""The built-in kernels and the user's once more, left out of the search."""
_OWN_VARIANTS = {name: each.ops for name, each in VARIANTS.items()}


@dataclass(frozen=True)
class Target:
    device: Device
    kernel: UserKernel | None = None
    variant: str = ""
    ops: frozenset[str] = field(default_factory=lambda: frozenset(OPS))
    host: str = ""
    threads: int | None = None
    """It is set only in a sweep over threads."""
    replayed: Mapping[tuple[str, str, str], tuple[Settings, bool]] | None = field(default=None, compare=False)
    """In a replay it runs only the cases with these keys, each with its settings and whether a search chose them."""

    @property
    def implementation(self) -> str:
        return f"{self.kernel.name} {self.variant}".rstrip() if self.kernel else self.variant or BUILTIN

    @property
    def math(self) -> Math:
        return self.kernel.header.math if self.kernel else STRICT

    @property
    def input_limit(self) -> float | None:
        return self.kernel.header.input_limit if self.kernel else None

    @property
    def needs_own_references(self) -> bool:
        return self.math != STRICT or bool(self.input_limit)

    @property
    def only_warm(self) -> bool:
        """Whether it is a Python kernel on a GPU, whose weights cannot be kept out of the caches alone."""
        return bool(self.kernel and self.kernel.function) and self.device.kind != "cpu"

    @property
    def has_kernels(self) -> bool:
        """Whether nnbench plans its launches, and no library."""
        return self.device.backend in languages()

    @property
    def setting_names(self) -> Collection[str]:
        if self.kernel:
            return self.kernel.header.tune
        return SETTINGS if self.has_kernels else registered()[self.device.backend].settings

    def runs(self, case: Case) -> bool:
        needed = case.problem.model_format
        if needed and needed not in registered()[self.device.backend].model_formats:
            return False
        return case.task in self.ops and (self.replayed is None or case.key in self.replayed)


def forceable(backend: str) -> Mapping[str, tuple[str, ...]]:
    """The backend's algorithms that can be forced, each with its ops."""
    return _OWN_VARIANTS if backend in languages() else registered()[backend].variants


def parse_variants(
    typed: Sequence[str], cases: Sequence[Case], kernels: Sequence[UserKernel], backends: Sequence[str]
) -> list[str]:
    """What `--variant` asks for, with `all` written out. `backends` are those that were named."""
    ops, known = {case.problem.name for case in cases}, dict[str, tuple[str, ...]]()
    for offered in [each for each in map(forceable, backends) if each] or [_OWN_VARIANTS]:
        known |= {name: tuple(dict.fromkeys(known.get(name, ()) + its)) for name, its in offered.items()}
    usable = [BUILTIN, *(name for name, its in known.items() if ops & set(its))]
    names: list[str] = []
    for name in (word(part) for each in typed for part in each.split(",")):
        if name in known and name not in usable:
            raise InputError(f"variant {name} is for {', '.join(known[name])}, and no case is one of those")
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
    untuned, offered = UNTUNED in variants, forceable(device.backend)
    variants = variants or [BUILTIN, COMPILED]
    forced = [name for name in variants if name in offered]
    replaced = {op for name in forced for op in offered[name] if BUILTIN not in variants}
    yield Target(device, ops=ops - replaced)
    if untuned and device.backend in languages():
        yield Target(device, variant=UNTUNED, ops=ops)
    yield from (Target(device, variant=name, ops=frozenset(offered[name])) for name in forced)
    for kernel in kernels:
        if kernel.header.backend == device.backend:
            yield (own := Target(device, kernel, ops=frozenset([kernel.task or kernel.header.op])))
            if untuned and kernel.header.tune:
                yield replace(own, variant=UNTUNED)

"""What passes between kernels and devices: a device's limits one way, a list of launches the other."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from nnbench.ops.tensor import Array, Arrays

Language = Literal["opencl", "vulkan", "gles"]
Triple = tuple[int, int, int]


@dataclass(frozen=True)
class Limits:
    language: Language
    cpu: bool
    group_size: int
    group_shape: Triple
    """The most work items along each axis of a group."""
    group_counts: Triple
    shared_bytes: int
    buffer_bytes: int
    memory_bytes: int | None
    units: int
    """Cores or multiprocessors."""
    lanes: int = 4
    """Floats in the widest vector worth writing."""
    loop_limit: int | None = None
    """Iterations after which the driver silently ends a shader's loops."""
    nvidia: bool = False

    @property
    def cpu_vectors(self) -> bool:
        """Whether a work item is a plain function call, with the processor's vector registers to itself."""
        return self.cpu and self.language == "opencl"


@dataclass(frozen=True)
class Launch:
    source: str
    entry: str
    items: Triple
    """Work items along each axis: a multiple of `local`."""
    local: Triple | None
    """None leaves the choice to the driver, which only OpenCL allows."""
    buffers: tuple[str, ...]
    options: tuple[str, ...] = ()
    step: int | None = None
    """An integer argument, so that one compiled kernel serves every step of a sequence."""

    @property
    def groups(self) -> Triple:
        x, y, z = (items // local for items, local in zip(self.items, self.local or (1, 1, 1), strict=True))
        return x, y, z


class Packed(NamedTuple):
    """A buffer that the host derives from constant inputs, as a runtime does when it loads a network."""

    nbytes: int
    make: Callable[[Arrays], Array]


@dataclass
class Plan:
    """How to compute one case. Launches name their buffers: the op's tensors, scratch or packed ones."""

    variant: str
    settings: Mapping[str, object] = field(default_factory=dict)
    launches: list[Launch] = field(default_factory=list)
    prepare: list[Launch] = field(default_factory=list)
    """Run once after each upload, untimed."""
    scratch: dict[str, int] = field(default_factory=dict)
    packed: dict[str, Packed] = field(default_factory=dict)

    def digest(self) -> str:
        distinct = dict.fromkeys(replace(launch, step=None) for launch in (*self.prepare, *self.launches))
        return hashlib.sha256(repr((list(distinct), len(self.launches))).encode()).hexdigest()[:12]

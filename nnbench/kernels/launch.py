"""What passes between kernels and devices: a device's limits one way, a list of launches the other."""

import hashlib
import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from types import MappingProxyType
from typing import NamedTuple, TypeVar

from nnbench.kernels.language import Language
from nnbench.support.errors import Unsupported, shown
from nnbench.tensors.dtypes import FLOAT16, DType
from nnbench.tensors.tensor import Array, Arrays

Triple = tuple[int, int, int]
Option = TypeVar("Option")

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|/\*.*?\*/|//[^\n]*', re.S)

Settings = Mapping[str, str]
"""It holds choices by name, spelt as in the CSV."""
DEFAULTS: Settings = MappingProxyType({})


class Feature(Enum):
    """Something beyond its language's core that a kernel uses, and that its prelude or its device must switch on."""

    COOPERATIVE_MATRIX = "cooperative_matrix"
    BYTE_MATRIX = "byte_matrix"
    BFLOAT16_MATRIX = "bfloat16_matrix"
    """These two are further types of cooperative matrix."""
    PACKED_DOT = "packed_dot"
    """It gives the prelude `add_dot(a, b, sum)`, where a and b each hold four signed bytes."""
    WGMMA = "wgmma"
    """Each of Hopper's warp-group instructions is written behind the prelude's macro `WGMMA`."""
    CLUSTER_OF_TWO = "cluster_of_two"
    """In CUDA on Hopper, each two groups run together, and can reach each other's shared memory."""


WGMMA_PREFIX = "// sm_90a: "
"""In OpenCL, `WGMMA` is this, which makes the line a comment. The device removes it from the compiled PTX."""


class MatrixCores(NamedTuple):
    """A warp of `items` work items multiplies matrices of m by k and k by n, into sums of 32 bits."""

    m: int
    n: int
    k: int
    """It holds for operands of 16 bits. With those of another size, k spans as many bytes."""
    items: int
    shared_bytes: int
    """Their kernel may use this much shared memory, which may be more than the driver reports."""
    hopper: bool = False
    operands: tuple[DType, ...] = (FLOAT16,)
    """float32 stands for TF32."""


@dataclass(frozen=True)
class Limits:
    language: Language
    cpu: bool
    group_size: int
    group_shape: Triple
    """A group may have at most this many work items along each axis."""
    group_counts: Triple
    shared_bytes: int
    buffer_bytes: int
    memory_bytes: int | None
    units: int
    """It counts cores or multiprocessors."""
    lanes: int = 4
    """The widest vector worth writing has this many floats."""
    loop_limit: int | None = None
    """The driver silently ends a shader's loops after this many iterations."""
    nvidia: bool = False
    matrix_cores: MatrixCores | None = None
    buffer_count: int | None = None
    """One launch may bind at most this many buffers, where that may be few."""
    packed_dot: bool = False
    """It says whether one instruction multiplies four pairs of bytes and adds them up."""

    @property
    def cpu_vectors(self) -> bool:
        """It says whether a work item is a plain function call, with the processor's vector registers to itself."""
        return self.cpu and not self.language.shader

    @property
    def streamed_vectors(self) -> int:
        """A work item of a streaming kernel is worth starting for this many vectors."""
        return 256 if self.cpu_vectors else 1


@dataclass(frozen=True)
class Launch:
    source: str
    entry: str
    items: Triple
    """It counts the work items along each axis, and is a multiple of `local`."""
    local: Triple | None
    """None leaves the choice to the driver, which only OpenCL allows."""
    buffers: tuple[str, ...]
    options: tuple[str, ...] = ()
    step: int | None = None
    """It is an integer argument, so that one compiled kernel serves every step of a sequence."""
    needs: tuple[Feature, ...] = ()
    shared_bytes: int = 0
    """It is the size of the dynamic shared memory, in a language that has that."""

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
    settings: dict[str, str] = field(default_factory=dict)
    """It holds every choice, in the order in which they were made."""
    offered: dict[str, list[str]] = field(default_factory=dict)
    """It is what each choice could have been after those before it, likeliest first."""
    launches: list[Launch] = field(default_factory=list)
    prepare: list[Launch] = field(default_factory=list)
    """These run once after each upload, untimed."""
    scratch: dict[str, int] = field(default_factory=dict)
    packed: dict[str, Packed] = field(default_factory=dict)
    amplification: float = 0.0
    """A plan that sums coarsely, or in a transformed domain, has this many times a direct sum's rounding error."""
    tolerance_reason: str = "transform"
    """It is what the results call the cause of the amplification."""

    def choose(self, name: str, offered: Sequence[Option], wanted: Settings, unlikely: Sequence[Option] = ()) -> Option:
        """Returns the option that `wanted` names, or else the first. A tuner is not offered the `unlikely` ones."""
        spelt = {str(option): option for option in (*offered, *unlikely)}
        if name in self.settings:  # an LSTM's later layers follow its first where they can
            return spelt.get(self.settings[name], offered[0])
        if (chosen := wanted.get(name, str(offered[0]))) not in spelt:
            raise Unsupported(f"{name} cannot be {shown(chosen)} for this case; it can be {', '.join(spelt)}")
        self.settings[name], self.offered[name] = chosen, list(dict.fromkeys(map(str, offered)))
        return spelt[chosen]

    def describe(self) -> str:
        """Returns the settings as a config takes them back."""
        return shlex.join(f"{name}={value}" for name, value in self.settings.items() if name != "variant")

    def digest(self) -> str:
        """Hashes what is compiled and launched. A comment or an indent changes nothing."""
        distinct = dict.fromkeys(replace(launch, step=None) for launch in (*self.prepare, *self.launches))
        facts = [(_code(x.source), x.entry, x.items, x.local, x.buffers, x.options, x.shared_bytes) for x in distinct]
        return digest_of([facts, len(self.launches)])


def digest_of(value: object) -> str:
    """Hashes a value's JSON, which no change to a class's name or to its order of fields can alter."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def _code(source: str) -> list[str]:
    lines = _STRING_OR_COMMENT.sub(lambda found: found[1] or " ", source).splitlines()
    return list(filter(None, map(str.strip, lines)))

"""What a backend must do. It has no timing policy and checks no result."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from nnbench.backends.common.clocks import ClockWatch, find_gpu
from nnbench.backends.exhibit import Exhibit, Scene
from nnbench.checking.expected import LIBRARY_AMPLIFICATION
from nnbench.checking.steps import Region
from nnbench.kernels.launch import Resources
from nnbench.measure.sampling import Span
from nnbench.measure.watch import Watch
from nnbench.options import Config
from nnbench.problems.model import Link, Model
from nnbench.problems.ops import Op
from nnbench.support import host
from nnbench.support.device import Device
from nnbench.support.errors import Unsupported
from nnbench.tensors.tensor import Array, Arrays

if TYPE_CHECKING:
    from nnbench.kernels.user.file import UserKernel

GUARD_BYTES = 4096
"""Either side of each buffer. Also a multiple of every device's alignment."""


class Program(ABC):
    """One case, compiled for one device, with its buffers."""

    variant: str = ""
    settings: str = ""
    kernel_hash: str = ""
    log: str = ""
    """What the compiler said."""
    transform: bool = False
    """Whether it sums in a transformed domain (Winograd, FFT), which rounds more than a direct sum does."""
    amplification: float = LIBRARY_AMPLIFICATION
    """How many times more."""
    excuse: str = "transform"
    """What the `tolerance` column calls that."""
    compile_seconds: float = 0.0
    """The part of the last upload that went to compiling, where weights are compiled in."""
    max_batch: int = 4096
    """The most runs that one call of `run` may be asked for."""
    note: str = ""
    """What the user should know about how it is timed."""
    group_limit: int = 0
    """The largest work group that its plan was allowed, if it has a plan."""
    resources: Resources | None = None
    """The most of each that one of its kernels takes."""
    max_copies: int = 32
    """The most that `--cache rotate` may make of it."""
    resident: bool = True
    """Whether it stays loaded from one call of `run` to the next."""

    @abstractmethod
    def upload(self, inputs: Arrays) -> None:
        """Make the inputs, given in logical order, resident on the device."""

    def feed(self, inputs: Arrays) -> None:
        """As `upload`, when the constants are those of the last upload."""
        self.upload(inputs)

    def precompile(self, passes: Iterable[Arrays]) -> float:
        """Do the compiling that `build` leaves to an upload of each of `passes`, or to the first launch.

        Returns the seconds that the first launch is spared. Only `close` may follow.
        """
        return 0.0

    def keep_code(self) -> None:
        """Leave its compiled code with the backend after `close`, for the next program that has the same."""

    def unheld(self) -> bool:
        """Whether its times include the host's cost of launching, which its backend usually keeps out."""
        return False

    def read_inputs(self) -> Arrays:
        """The program's own copies of its inputs as they now are, in logical order, as far as they can be read."""
        return {}

    def poison(self, byte: int) -> None:
        """Fill the outputs, and any scratch and guard bands, so that a result that depends on them shows."""
        if regions := self.regions():
            self.fill(dict.fromkeys(regions, byte))

    def regions(self) -> list[Region]:
        """Those that `fill` can fill one by one."""
        return []

    def fill(self, fills: Mapping[Region, int]) -> None:
        """As `poison`, with a byte for each of `regions`."""
        raise NotImplementedError

    @abstractmethod
    def run(self, count: int) -> Span:
        """Run the op `count` times, one after the other, and wait."""

    def run_plainly(self) -> float | None:
        """Launch once and wait, as an application would, without the means that `run` uses to keep the host out.

        A program that runs on another machine returns the seconds that this took there.
        """
        self.run(1)
        return None

    def host_steps(self) -> int:
        """As `run_plainly`, with a count of what the host did, if it can take one. Equal work gives equal counts."""
        return 0

    def run_cold(self) -> Span:
        """Evict the caches, then run the op once. The eviction is not in the span."""
        raise Unsupported("nnbench cannot evict this device's caches")

    def another(self) -> "Program | None":
        """One more like it, with buffers of its own, if there is a quicker way to that than building it again."""
        return None

    def run_in_turn(self, others: Sequence[Any], cold: bool) -> Span:
        """Run it and then each of the others once. With `cold`, the caches are evicted first."""
        spans = [self.run_cold() if cold else self.run(1), *(each.run(1) for each in others)]
        device = [each.device for each in spans if each.device is not None]
        return Span(sum(each.wall for each in spans), sum(device) if device else None)

    @abstractmethod
    def download(self) -> Array | Arrays:
        """A copy of each output, in logical order. An only output may come without its name."""

    def guard_violation(self) -> str:
        """Describe a write outside a buffer, if there was one."""
        return self.trespass()

    def trespass(self) -> str:
        """The earlier name of `guard_violation`, which plug-ins may still override."""
        return ""

    def close(self) -> None:
        """Release the device's memory."""


class Backend(ABC):
    """An instance is one open device."""

    name: ClassVar[str]
    threads: ClassVar[int] = 1
    """How many threads a CPU device may use. Set by `configure`."""
    sanitize: ClassVar[bool] = False
    """Whether a sanitizer is watching. Set by `configure`."""
    probed: ClassVar[bool] = True
    """Whether a device is tried with a tiny matmul before a run."""
    pci_bus: int | None = None
    """Tells equal NVIDIA GPUs apart, so that the right one's clock is read."""
    awake = False
    """Whether its own context holds an NVIDIA GPU at its working clock, so that no other need be opened."""

    @classmethod
    def configure(cls, config: Config) -> None:
        """Called once in each worker, before anything else."""
        cls.threads, cls.sanitize = config.threads or 1, config.sanitize
        cls.limit_threads(cls.threads)

    @classmethod
    def limit_threads(cls, threads: int) -> None:
        """Called before `devices`, since drivers read their settings as they load."""

    @classmethod
    @abstractmethod
    def devices(cls) -> list[Device]:
        """At least one device, or raise Unavailable with how to get one."""

    @abstractmethod
    def __init__(self, device: Device) -> None: ...

    @cached_property
    def machine(self) -> host.Machine:
        """The one that the device is in."""
        return host.machine()

    def require_memory(self, needed: int) -> None:
        """Of that machine's own. Raises Unsupported."""
        host.require_memory(needed, "the device")

    def device_memory(self) -> int | None:
        """In bytes, if the device says."""
        return None

    def preload(self) -> None:
        """Slow set-up that times nothing. Only a long run calls it, early and beside other work."""

    def steady(self) -> None:
        """Removes what would make this process's times differ from another's. No program is loaded at the time."""

    def watch(self, device: Device) -> Watch:
        return ClockWatch(find_gpu(device, self.pci_bus), self.awake)

    @abstractmethod
    def build(self, op: Op, kernel: "UserKernel | None") -> Program:
        """Raise Unsupported before allocating anything, or CompileError."""

    def build_with(self, op: Op, kernel: "UserKernel | None", wanted: Mapping[str, str]) -> Program:
        """As `build`, on a backend whose kernels have settings. `wanted` overrules the rules, setting by setting."""
        return self.build(op, kernel)

    def build_probe(self, op: Op) -> Program:
        """The program with which the device is tried."""
        return self.build_with(op, None, {})

    def build_model(self, model: Model) -> Program:
        """On a backend that is registered with a `model_format`. The program's outputs keep the model's order."""
        raise NotImplementedError

    def layers_of(self, model: Model) -> list[Link]:
        """On the backend that is the reference for its format. Each comes after those that it reads."""
        raise NotImplementedError

    def exhibit(self, scene: Scene) -> Exhibit | None:
        """What it takes to repeat a run without nnbench, if that can be done."""
        return None


class BackendWithSettings(Backend):
    """One whose programs can be built in several ways."""

    def build(self, op: Op, kernel: "UserKernel | None") -> Program:
        return self.build_with(op, kernel, {})

    @abstractmethod
    def build_with(self, op: Op, kernel: "UserKernel | None", wanted: Mapping[str, str]) -> Program: ...


def guard_damage(name: str, before: Array, after: Array, byte: int) -> str:
    """Describe the first damaged byte of a buffer's two guard bands."""
    if (hits := (after != byte).nonzero()[0]).size:
        return f"wrote past the end of {name}, from {hits[0]} bytes after it"
    if (hits := (before != byte).nonzero()[0]).size:
        return f"wrote before the start of {name}, from {len(before) - hits[-1]} bytes before it"
    return ""

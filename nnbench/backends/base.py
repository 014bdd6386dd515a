"""What a backend must do. It has no timing policy and checks no result."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from nnbench.backends.capabilities import Fillable
from nnbench.backends.reproducer import FailingRun, Reproducer
from nnbench.kernels.launch import DEFAULTS, Settings
from nnbench.measure.meters.base import ReadFiles
from nnbench.measure.resources import Resources
from nnbench.measure.sampling import Span
from nnbench.options import Config
from nnbench.problems.base import Problem
from nnbench.problems.models.model import Model
from nnbench.problems.ops import Op
from nnbench.support import cores, host
from nnbench.support.device import Device
from nnbench.support.errors import Unsupported
from nnbench.tensors.array_api import HOST
from nnbench.tensors.dtypes import DType
from nnbench.tensors.tensor import Array, Arrays

if TYPE_CHECKING:
    from nnbench.kernels.user.file import UserKernel

GUARD_BYTES = 4096
"""The size of the band on either side of each buffer. It is a multiple of every device's alignment."""
NO_EVICTION = "nnbench cannot evict this device's caches"


class Program(ABC):
    """One case, compiled for one device, with its buffers. It may also have any of the `capabilities`."""

    variant: str = ""
    settings: str = ""
    kernel_hash: str = ""
    log: str = ""
    """It is what the compiler said."""
    amplification: float = 0.0
    """How many times a direct sum's rounding error it has, if it sums coarsely or in a transformed domain."""
    x_block: int = 0
    """If it rounds the x of a product to 8 bits, this many neighbours share a scale."""
    tolerance_reason: str = "transform"
    """It is what the `tolerance` column calls either of those two."""
    compile_seconds: float = 0.0
    """The part of the last upload that went to compiling, where weights are compiled in."""
    max_batch: int = 4096
    """The most runs that one call of `run` may be asked for."""
    note: str = ""
    """It is what the user should know about how it is timed."""
    placement: tuple[int, int] | None = None
    """Of a whole model on an accelerator: the nodes that fell back to the CPU, and all its nodes."""
    group_limit: int = 0
    """The largest work group that its plan was allowed, if it has a plan."""
    resources: Resources | None = None
    max_copies: int = 32
    """The most copies that `--cache rotate` may make of it."""
    array_device: str = HOST
    """It also takes inputs that are PyTorch's tensors on this device, and then gives its outputs there."""
    resident: bool = True
    """Whether it stays loaded from one call of `run` to the next."""

    @abstractmethod
    def upload(self, inputs: Arrays) -> None:
        """Makes the inputs, given in logical order, resident on the device."""

    def feed(self, inputs: Arrays) -> None:
        """Uploads inputs whose constants are those of the last upload."""
        self.upload(inputs)

    def poison(self, byte: int) -> None:
        """Fills the outputs, and any scratch and guard bands, so that a result that depends on them shows."""
        if isinstance(self, Fillable):
            self.fill(dict.fromkeys(self.regions(), byte))

    @abstractmethod
    def run(self, count: int) -> Span:
        """Runs the op `count` times, one after the other, and waits."""

    def run_plainly(self) -> float | None:
        """Launches once and waits, as an application would, without the means that `run` has to keep the host out.

        A program that runs on another machine returns the seconds that this took there.
        """
        self.run(1)
        return None

    @abstractmethod
    def download(self) -> Array | Arrays:
        """Returns a copy of each output, in logical order. An only output may come without its name."""

    def close(self) -> None:
        """Releases the device's memory."""


class Backend(ABC):
    """An instance is one open device."""

    name: ClassVar[str]
    config: ClassVar[Config] = Config()
    threads: ClassVar[int] = 1
    """How many threads a CPU device may use."""
    thread_variables: ClassVar[tuple[str, ...]] = ()
    """The environment variables from which its drivers read that number."""
    sanitize: ClassVar[bool] = False
    """Whether a sanitizer is watching."""
    dtype_refusal: ClassVar[str] = "{backend} is given no tensors of {dtype}"
    """The message for a type that `takes` refuses."""
    probed: ClassVar[bool] = True
    """Whether a device is tried with a tiny matmul before a run."""
    pci_bus: int | None = None
    """It tells equal NVIDIA GPUs apart, so that the right one's clock is read."""
    awake = False
    """Whether its own context holds an NVIDIA GPU at its working clock, so that no other need be opened."""
    read_files: ReadFiles | None = None
    """It reads a remote device's files, in which Linux shows the sensors."""
    peak_bytes: int | None = None
    """If it runs each model in a process of its own, this is the most memory that the last one took."""

    @classmethod
    def configure(cls, config: Config) -> None:
        """It is called once in each worker, before anything else."""
        cls.config, cls.threads, cls.sanitize = config, config.threads or 1, config.sanitize
        if not config.remote and (chosen := cls.cores_on(machine := host.machine())) != machine.cores:
            cores.keep_to(chosen)
        cls.limit_threads(cls.threads)

    @classmethod
    def cores_on(cls, machine: host.Machine) -> cores.Cores:
        return machine.cores_for(cls.config.cores, cls.threads)

    @classmethod
    def limit_threads(cls, threads: int) -> None:
        """It is called before `devices`, since drivers read their settings as they load."""
        os.environ.update(dict.fromkeys(cls.thread_variables, str(threads)))

    @classmethod
    @abstractmethod
    def devices(cls) -> list[Device]:
        """Returns at least one device, or raises Unavailable with how to get one."""

    @abstractmethod
    def __init__(self, device: Device) -> None: ...

    @cached_property
    def machine(self) -> host.Machine:
        """It is the machine that the device is in."""
        return host.machine()

    def require_memory(self, needed: int) -> None:
        """Raises Unsupported unless that machine has so many bytes free."""
        host.require_memory(needed, "the device")

    def device_memory(self) -> int | None:
        """Returns its bytes, if the device says."""
        return None

    def takes(self, dtype: DType) -> bool:
        """Says whether `build` may be given an op with a tensor of this type, for the backend's own kernels."""
        return dtype.kind != "block"

    def declares(self, op: Op) -> bool:
        """Says whether it may have kernels for such an op in these types, which it must tell without building any."""
        return all(self.takes(each.dtype) for each in op.all_tensors())

    def warm_up(self, ops: Collection[str]) -> None:
        """Does slow set-up for the ops of these names, beside other work. It need never be called."""

    @abstractmethod
    def build(self, op: Op, kernel: "UserKernel | None", wanted: Settings = DEFAULTS) -> Program:
        """Raises Unsupported before allocating anything, or CompileError.

        `wanted` overrules the backend's own choices. It is passed only to a backend that has settings.
        """

    def build_model(self, model: Model, variant: str) -> Program:
        """A backend that is registered with `model_formats` has this. The outputs keep the model's order."""
        raise NotImplementedError

    def program_for(self, problem: Problem, kernel: "UserKernel | None", wanted: Settings) -> Program:
        if isinstance(problem, Model):
            return self.build_model(problem, wanted.get("variant", ""))
        assert isinstance(problem, Op)
        if kernel and kernel.header.strided:
            problem = problem.model_copy(update={"strided": True})
        if problem.strided and not (kernel and kernel.function):
            raise Unsupported("only a Python kernel is given strided inputs")
        if not kernel and (dtype := next((x.dtype for x in problem.all_tensors() if not self.takes(x.dtype)), None)):
            raise Unsupported(self.dtype_refusal.format(backend=self.name, dtype=dtype))
        return self.build(problem, kernel, wanted) if wanted else self.build(problem, kernel)

    def build_probe(self, op: Op) -> Program:
        """Builds the program with which the device is tried."""
        return self.build(op, None)

    def reproducer(self, failing: FailingRun) -> Reproducer | None:
        """Returns what it takes to repeat a run without nnbench, if that can be done."""
        return None

"""What the runtimes that load a model share: weights are part of the model, so each upload builds it anew."""

import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Generic, TypeVar

from nnbench.backends.base import NO_EVICTION, Program
from nnbench.backends.common.eviction import evict_host
from nnbench.backends.libraries.base import Library, layout_setting
from nnbench.kernels.variants import MEMORY_FORMAT, NATIVE, PLAIN
from nnbench.measure.sampling import Span
from nnbench.problems.arithmetic import STRICT
from nnbench.problems.models.model import Model, refusal
from nnbench.problems.ops import Op
from nnbench.support import host
from nnbench.support.device import Device
from nnbench.support.errors import Crashed, Disconnected, Unsupported, shown
from nnbench.tensors.tensor import Array, Arrays, Tensor

_MODEL_BYTES = 2**31 - 2**24
"""Both protobuf and FlatBuffers address a message with 31 bits."""
NATIVE_SETTING = f"{MEMORY_FORMAT}={NATIVE}"

Runtime = TypeVar("Runtime", bound=Library)


def wants_native(wanted: Mapping[str, str]) -> bool:
    """Says whether images are to be handed over as the runtime keeps them between the layers of a network."""
    if (value := wanted.get(MEMORY_FORMAT, PLAIN)) not in (NATIVE, PLAIN):
        raise Unsupported(f"{MEMORY_FORMAT} cannot be {shown(value)}; it can be {NATIVE} or {PLAIN}")
    return value == NATIVE


def run_cold_on_cpu(program: Program, device: Device) -> Span:
    """A library gives no way to evict any other device's caches."""
    if device.kind != "cpu":
        raise Unsupported(NO_EVICTION)
    evict_host()
    return program.run(1)


class RuntimeProgram(Program, Generic[Runtime]):
    """A model that a runtime has loaded, timed by the wall clock around the runtime's own blocking call."""

    invoke: Callable[[], object]
    """The runtime's call, with everything bound."""
    runtime: Runtime

    @abstractmethod
    def load(self, inputs: Arrays) -> None:
        """Builds, compiles and loads the model, with the constants among `inputs`."""

    @abstractmethod
    def feed(self, inputs: Arrays) -> None:
        """Hands over the inputs that are not constant, and sets `invoke`."""

    def upload(self, inputs: Arrays) -> None:
        start = time.perf_counter()
        self.load(inputs)
        self.compile_seconds = time.perf_counter() - start
        self.feed(inputs)

    def run(self, count: int) -> Span:
        invoke, start = self.invoke, time.perf_counter()
        for _ in range(count):
            invoke()
        return Span(time.perf_counter() - start, None)

    def run_cold(self) -> Span:
        return run_cold_on_cpu(self, self.runtime.device)

    def close(self) -> None:
        vars(self).clear()  # the runtime's threads end with it


class ModelProgram(RuntimeProgram[Runtime]):
    """One op as a small model, whose constants are its weights."""

    def __init__(self, op: Op, runtime: Runtime, tensors: dict[str, Tensor], variant: str = "") -> None:
        """`tensors` are the op's, as the model lays them out."""
        self.op, self.runtime, self.tensors, self.variant = op, runtime, tensors, variant
        self.settings = layout_setting(op, tensors[op.output().name])
        self.operands = [each.name for each in op.inputs() if not each.constant]
        constants = sum(each.nbytes for each in op.inputs() if each.constant)
        if constants > _MODEL_BYTES:
            raise Unsupported(f"{host.size_text(constants)} of weights do not fit in one model file")
        host.require_memory(op.bytes_moved() + 4 * constants, "the runtime")
        if runtime.config.remote:
            runtime.require_memory(op.bytes_moved() + 2 * constants)

    @abstractmethod
    def read(self, name: str) -> Array:
        """Returns a copy of an operand or an output, as the model lays it out."""

    def touch(self, names: Collection[str]) -> None:
        for name in names:
            self.read(name)

    def read_inputs(self) -> Arrays:
        return {name: self.tensors[name].to_logical(self.read(name)) for name in self.operands}

    def download(self) -> Arrays:
        return {name: self.tensors[name].to_logical(self.read(name)) for name in self.op.output_names}

    def precompile(self, passes: Iterable[Arrays]) -> float:
        seconds = []
        for inputs in passes:
            self.upload(inputs)
            seconds.append(self.compile_seconds)
        self.compile_seconds = seconds[0]  # a later pass may have the same model
        return 0.0


class WholeModel(RuntimeProgram[Runtime]):
    """The user's own model. The runtime allocates its outputs, and each run is timed alone."""

    max_batch = 1

    def __init__(self, model: Model, runtime: Runtime, variant: str = "") -> None:
        self.model, self.runtime, self.variant = model, runtime, variant

    def upload(self, inputs: Arrays) -> None:
        inputs = inputs | {x.name: inputs[x.name].astype(x.numpy, copy=False) for x in self.model.feeds if x.is_numeric}
        try:
            super().upload(inputs)
        except (Crashed, Disconnected):
            raise
        except Exception as error:  # each runtime has exceptions of its own
            raise refusal(error) from None


class WholeOnnxModel(WholeModel[Runtime]):
    def __init__(self, model: Model, runtime: Runtime, variant: str = "", looser: str = "") -> None:
        super().__init__(model.as_onnx(), runtime, variant)
        widened = f"it was exported in {self.model.dtype}" * (self.model.dtype != model.dtype)
        self.note = "; ".join(filter(None, [widened, looser]))


def as_shipped(runtime: str, math: str, model: Model) -> str:
    """Says that a runtime's defaults allow that `math`, unless it was timed with them."""
    if math == STRICT or model.math == math or (model.dtype == math and model.format == "onnx"):
        return ""
    return f"as shipped, {runtime} computes in {math} here, which is faster and less exact; -s math={math} times that"

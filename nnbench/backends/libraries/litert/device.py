"""Runs a case's model in LiteRT's interpreter."""

from abc import abstractmethod
from functools import partial
from importlib import metadata

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from nnbench.backends.base import Program
from nnbench.backends.libraries.base import Library, blank_constants
from nnbench.backends.libraries.litert.graph import Graph, lowerings
from nnbench.backends.libraries.model import ModelProgram, WholeModel
from nnbench.backends.reproducer import FailingRun, Reproducer, model_reproducer
from nnbench.kernels.launch import Settings
from nnbench.problems.models.litert import Session
from nnbench.problems.models.model import Model
from nnbench.problems.ops import Lstm, Op
from nnbench.support import host
from nnbench.support.device import Device
from nnbench.support.errors import CompileError
from nnbench.tensors.dtypes import FLOAT32, INT8, INT32, UINT8
from nnbench.tensors.tensor import Array, Arrays, Tensor


class LiteRTBase(Library):
    name, lowerings = "litert", lowerings
    dtypes, dtype_refusal = (FLOAT32, UINT8, INT8, INT32), "LiteRT is given no {dtype} tensors on the CPU"

    @abstractmethod
    def layer_program(self, op: Op, tensors: dict[str, Tensor]) -> Program: ...

    def lower(self, op: Op, wanted: Settings) -> Program:
        program = self.layer_program(op, Graph(op, blank_constants(op)).tensors)
        if self.threads > 1:  # each interpreter has threads of its own, and those of its copies would spin against them
            program.max_copies = 1
        return program

    def reproducer(self, failing: FailingRun) -> Reproducer:
        graph = Graph(failing.op, failing.inputs)
        files = {"model.tflite": bytes(graph.serialise())}
        facts = {"threads": self.threads, "fed": graph.fed, "results": list(graph.outputs.values())}
        return model_reproducer("libraries/litert/repro.py.j2", failing, graph.tensors, files, **facts)


class LiteRT(LiteRTBase):
    @classmethod
    def devices(cls) -> list[Device]:
        return [Device(cls.name, 0, host.cpu_name(), "cpu", f"LiteRT {metadata.version('ai-edge-litert')}")]

    def layer_program(self, op: Op, tensors: dict[str, Tensor]) -> Program:
        return InterpreterProgram(op, self, tensors)

    def build_model(self, model: Model, variant: str) -> Program:
        return WholeInterpreter(model, self)


def cpu_variant(taken_wholly: bool, taken_at_all: bool) -> str:
    return "xnnpack" if taken_wholly else "partly xnnpack" if taken_at_all else "builtin kernels"


class InterpreterProgram(ModelProgram[LiteRT]):
    def load(self, inputs: Arrays) -> None:
        self._graph = Graph(self.op, inputs)
        try:
            self._interpreter = Interpreter(model_content=self._graph.serialise(), num_threads=self.runtime.threads)
            self._interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise CompileError(str(error)) from None
        # The model's own operators stay in the list, and each part that XNNPACK took is appended to it.
        operators = self._interpreter._get_ops_details()
        taken = [each for each in operators if each["op_name"] == "DELEGATE"]
        all_of_it = (
            len(taken) == 1
            and set(self._graph.outputs.values()) <= set(taken[0]["outputs"])
            and set(self._graph.fed.values()) <= set(taken[0]["inputs"])
        )
        self.variant = cpu_variant(all_of_it, bool(taken))

    def feed(self, inputs: Arrays) -> None:
        interpreter = self._interpreter
        for name, index in self._graph.fed.items():
            interpreter.set_tensor(index, self.tensors[name].to_device(inputs[name]))

        def from_a_zero_state() -> None:
            interpreter.reset_all_variables()
            interpreter.invoke()

        self.invoke = from_a_zero_state if isinstance(self.op, Lstm) else interpreter.invoke

    def poison(self, byte: int) -> None:
        for index in self._graph.outputs.values():
            self._interpreter.tensor(index)().view(np.uint8)[...] = byte

    def read(self, name: str) -> Array:
        return np.asarray(self._interpreter.get_tensor((self._graph.fed | self._graph.outputs)[name]))


class WholeInterpreter(WholeModel[LiteRT]):
    def load(self, inputs: Arrays) -> None:
        self._session = Session(self.model, inputs, self.runtime.threads)

    def feed(self, inputs: Arrays) -> None:
        self.invoke = partial(self._session.run, inputs)

    def download(self) -> Arrays:
        return self._session.outputs()

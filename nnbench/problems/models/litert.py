"""Reads the user's `.tflite` model, and runs it."""

from pathlib import Path
from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated as tflite
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from nnbench.problems.models.model import Model, ModelLayer
from nnbench.problems.models.noise import RoundingNoise, is_float
from nnbench.tensors.tensor import Array, Arrays

_OPERATORS = {code: name for name, code in vars(tflite.BuiltinOperator).items() if name.isupper()}


def layers(model: Model) -> list[ModelLayer]:
    """Returns the model's layers, with each tensor named by its index."""
    parsed, found = read(model), []
    graph = parsed.subgraphs[0]
    writers = dict.fromkeys(graph.inputs, "")
    for operator in graph.operators:
        if sources := [writers[index] for index in operator.inputs if index in writers]:
            first, code = operator.outputs[0], parsed.operatorCodes[operator.opcodeIndex]
            writers |= dict.fromkeys(operator.outputs, str(first))
            name = (graph.tensors[first].name or b"").decode(errors="replace").partition(";")[0] or f"tensor {first}"
            kind = _OPERATORS.get(max(code.builtinCode, code.deprecatedBuiltinCode))
            found.append(ModelLayer(str(first), f"{name} ({kind})", tuple(filter(None, sources))))
    return found


def read(model: Model) -> Any:
    return tflite.ModelT.InitFromPackedBuf(Path(model.file).read_bytes(), 0)


def cut(model: Model) -> bytes:
    parsed, last, builder = read(model), int(model.until), flatbuffers.Builder()
    graph, parsed.signatureDefs = parsed.subgraphs[0], []
    del graph.operators[next(index for index, each in enumerate(graph.operators) if last in each.outputs) + 1 :]
    graph.outputs = [last]
    builder.Finish(parsed.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class Session:
    """The model in an interpreter, with its inputs resized to those that it is given."""

    def __init__(self, model: Model, inputs: Arrays, threads: int | None, kernels: Any = OpResolverType.AUTO) -> None:
        self._interpreter = interpreter = Interpreter(
            **{"model_content": cut(model)} if model.until else {"model_path": model.file},
            num_threads=threads,
            experimental_op_resolver_type=kernels,
        )
        self._fed = dict(zip(inputs, interpreter.get_input_details(), strict=True))
        for name, details in self._fed.items():
            if tuple(details["shape"]) != inputs[name].shape:
                interpreter.resize_tensor_input(details["index"], inputs[name].shape)
        interpreter.allocate_tensors()
        self._has_state = any(each.isVariable for each in read(model).subgraphs[0].tensors)

    def run(self, inputs: Arrays) -> None:
        if self._has_state:
            self._interpreter.reset_all_variables()
        for name, details in self._fed.items():  # the interpreter may reuse an input's memory
            self._interpreter.set_tensor(details["index"], inputs[name])
        self._interpreter.invoke()

    def outputs(self) -> Arrays:
        outputs = enumerate(self._interpreter.get_output_details())
        stored = self._interpreter.get_tensor
        return {f"output {number}": real(stored(each["index"]), *each["quantization"]) for number, each in outputs}


def real(stored: Array, scale: float, zero_point: int) -> Array:
    """A zero point would make any error look small."""
    return (stored.astype("float32") - zero_point) * scale if scale else stored


def reference_run(model: Model, inputs: Arrays, noise: float) -> Arrays:
    """Runs the model on LiteRT's reference kernels. Only its inputs can be given the noise."""
    inputs = {name: RoundingNoise(noise).added(each) if is_float(each) else each for name, each in inputs.items()}
    session = Session(model, inputs, None, OpResolverType.BUILTIN_REF)
    session.run(inputs)
    return session.outputs()

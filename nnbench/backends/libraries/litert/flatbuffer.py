"""Writes a `.tflite` model with LiteRT's own schema, and so without TensorFlow."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as tflite

from nnbench.tensors.quant import Quant
from nnbench.tensors.tensor import Array

_PLACEHOLDER_CODE = 127
_SCHEMA_VERSION = 3


def _table(name: str, /, **fields: Any) -> Any:
    table = getattr(tflite, f"{name}T")()
    vars(table).update(fields)
    return table


class TfliteModel:
    """Tensors are known by their indices."""

    def __init__(self) -> None:
        self._tensors: list[Any] = []
        self._constants: list[Array] = []
        self._codes: list[Any] = []
        self._operators: list[Any] = []

    def tensor(self, shape: Sequence[int], dtype: str, quant: Quant | None = None, axis: int = 0, **more: Any) -> int:
        """`axis` is the one that per-channel scales run along."""
        kind = getattr(tflite.TensorType, dtype.upper())
        tensor = _table("Tensor", shape=list(shape), type=kind, name=f"t{len(self._tensors)}", hasRank=True, **more)
        if quant:
            scales, zero_points = list(quant.scales), [quant.zero_point] * len(quant.scales)
            tensor.quantization = _table(
                "QuantizationParameters", scale=scales, zeroPoint=zero_points, quantizedDimension=axis
            )
        self._tensors.append(tensor)
        return len(self._tensors) - 1

    def constant(self, values: Array, quant: Quant | None = None, axis: int = 0) -> int:
        self._constants.append(values)
        return self.tensor(values.shape, values.dtype.name, quant, axis, buffer=len(self._constants))

    def operator(
        self, name: str, inputs: Sequence[int], output: int, options: str = "", more: Sequence[int] = (), **fields: Any
    ) -> int:
        """`more` are any further outputs."""
        code = getattr(tflite.BuiltinOperator, name)
        self._codes.append(_table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, _PLACEHOLDER_CODE)))
        operator = _table("Operator", opcodeIndex=len(self._codes) - 1, inputs=list(inputs), outputs=[output, *more])
        if options:
            operator.builtinOptionsType = getattr(tflite.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = _table(f"{options}Options", **fields)
        self._operators.append(operator)
        return output

    def serialise(self, inputs: Sequence[int], outputs: Sequence[int]) -> bytes:
        graph = _table(
            "SubGraph", tensors=self._tensors, inputs=list(inputs), outputs=list(outputs), operators=self._operators
        )
        buffers = [_table("Buffer")]  # the first stands for no data
        buffers += [_table("Buffer", data=np.frombuffer(each.tobytes(), np.uint8)) for each in self._constants]
        model = _table("Model", version=_SCHEMA_VERSION, operatorCodes=self._codes, subgraphs=[graph], buffers=buffers)
        builder = flatbuffers.Builder(2**16)
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

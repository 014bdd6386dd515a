"""Layer and RMS normalisation."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from nnbench import schema
from nnbench.ops.arithmetic import positive_sum_growth
from nnbench.ops.base import Op
from nnbench.ops.tensor import Array, Arrays, Tensor
from nnbench.schema import Size, choice

Form = Literal["layer", "rms"]


class Norm(Op):
    """Normalisation of each row, as ONNX's LayerNormalization and RMSNormalization."""

    name = "norm"
    example: ClassVar[dict[str, Any]] = {"channels": 4096}

    batch: Size = Field(1, description="rows")
    channels: Size = Field(description="elements in a row")
    form: Annotated[Form, choice(Form)] = Field("layer", description="layer, or rms, which has no mean and no bias")
    epsilon: Annotated[float, BeforeValidator(lambda value: schema.number(value, 1e-30))] = Field(
        1e-5, description="added to the variance"
    )

    def inputs(self) -> list[Tensor]:
        constants = ("scale", "bias") if self.form == "layer" else ("scale",)
        x = self.tensor("x", self.batch, self.channels)
        return [x, *(self.tensor(name, self.channels, constant=True) for name in constants)]

    def output(self) -> Tensor:
        return self.tensor("y", self.batch, self.channels)

    def terms(self) -> int:
        return self.channels

    def error_growth(self, values: Arrays) -> Array:
        return positive_sum_growth(np.square(self._moments(values["x"])[0]), 1, self.sum_type)

    def hard_growth(self, values: Arrays) -> Array:
        """Terms round one way once the sum's last place is wider than their spread.

        The textbook bound would let through a variance that is found by subtracting the squared mean.
        """
        x = values["x"]
        last_place = self.sum_type.unit_roundoff * np.abs(x).sum(axis=1, keepdims=True)
        alike = np.minimum(1.0, last_place**2 / (x.var(axis=1, keepdims=True) + 1e-300))
        return np.asarray(2 * self.error_growth(values) + self.channels * alike / 2)

    def flops(self) -> int:
        return (7 if self.form == "layer" else 4) * self.output().size

    def reference(self, values: Arrays) -> Array:
        centred, deviation = self._moments(values["x"])
        y: Array = centred / deviation * values["scale"] + values.get("bias", 0.0)
        return y

    def magnitude(self, values: Arrays, y: Array) -> Array:
        size = np.abs(values["x"])
        if self.form == "layer":
            size += size.mean(axis=1, keepdims=True)
        total: Array = size / self._moments(values["x"])[1] * np.abs(values["scale"]) + np.abs(values.get("bias", 0.0))
        return total

    def _moments(self, x: Array) -> tuple[Array, Array]:
        centred = x - x.mean(axis=1, keepdims=True) if self.form == "layer" else x
        return centred, np.sqrt(np.square(centred).mean(axis=1, keepdims=True) + self.epsilon)

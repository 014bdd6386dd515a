"""A stack of LSTM layers."""

import math
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field

from nnbench.problems.blocks import Cut
from nnbench.problems.legal import SATURATING, LegalValues
from nnbench.problems.ops.base import Op
from nnbench.support import schema
from nnbench.support.schema import Size
from nnbench.tensors.array_api import namespace, zeros
from nnbench.tensors.tensor import Array, Arrays, Tensor


class Lstm(Op):
    """Forward LSTM layers from a zero state, as ONNX's LSTM: the gates are in the order i, o, f, c."""

    name = "lstm"
    uses_array_api = True
    example: ClassVar = {"steps": 32, "input_size": 320, "hidden_size": 320}
    axis_names = ("step", "sequence", "unit")
    multiplies = True
    row_axes = (2, 0)

    batch: Size = Field(1, description="sequences")
    steps: Size = Field(description="length of a sequence")
    input_size: Size = Field(description="features of x")
    hidden_size: Size = Field(description="features of each layer's state, and of y")
    layers: Annotated[int, BeforeValidator(lambda value: schema.integer(value, 1, 100))] = Field(
        1, description="layers, each fed by the one before"
    )

    def inputs(self) -> list[Tensor]:
        """x comes first. Each layer then has w on its input, r on its state, and ONNX's two biases end to end."""
        tensors, gates = [self.tensor("x", self.steps, self.batch, self.input_size)], 4 * self.hidden_size
        for layer in range(self.layers):
            fed = self.hidden_size if layer else self.input_size
            # Weights of this size keep gates in their working range, and let rounding errors die out over time.
            tensors += [
                self.tensor(f"w{layer}", gates, fed, constant=True, spread=(2 if layer else 1) / math.sqrt(fed)),
                self.tensor(
                    f"r{layer}", gates, self.hidden_size, constant=True, spread=0.6 / math.sqrt(self.hidden_size)
                ),
                self.tensor(f"bias{layer}", 2 * gates, constant=True, spread=0.3),
            ]
        return tensors

    def output(self) -> Tensor:
        return self.tensor("y", self.steps, self.batch, self.hidden_size)

    def terms(self) -> int:
        return max(self.input_size, self.hidden_size) + self.hidden_size

    def fewest_terms(self) -> int:
        return min(self.input_size, self.hidden_size)

    def cuts(self) -> list[Cut]:
        return [self.cut("batch", x=1, y=1)]

    def flops(self) -> int:
        weights = 4 * self.hidden_size * (self.input_size + (2 * self.layers - 1) * self.hidden_size)
        return 2 * self.steps * self.batch * weights

    def reference(self, values: Arrays) -> Array:
        xp = namespace(sequence := values["x"])
        for layer in range(self.layers):
            fed = sequence @ values[f"w{layer}"].T + values[f"bias{layer}"].reshape(2, -1).sum(axis=0)
            sequence = zeros((self.steps, self.batch, self.hidden_size), fed)
            hidden = cell = zeros(sequence.shape[1:], fed)
            for step in range(self.steps):
                gates = (fed[step] + hidden @ values[f"r{layer}"].T).reshape(self.batch, 4, -1).swapaxes(0, 1)
                keep_input, keep_output, keep_cell = (1 + xp.tanh(gates[:3] / 2)) / 2
                cell = keep_cell * cell + keep_input * xp.tanh(gates[3])
                sequence[step] = hidden = keep_output * xp.tanh(cell)
        return sequence

    def legal_values(self, tensor: Tensor, together: bool) -> LegalValues:
        legal = super().legal_values(tensor, together)
        return legal._replace(largest=min(legal.largest, SATURATING), balanced=tensor.constant)

    def magnitude(self, values: Arrays, y: Array) -> Array:
        """Returns a typical gate's sum of absolute terms, of which about a quarter reaches y, in each layer."""
        size, state = (abs(each).mean(axis=(0, 2), keepdims=True) for each in (values["x"], y))
        total = zeros(state.shape, state)
        for layer in range(self.layers):
            w, r = (abs(values[f"{name}{layer}"]).sum(axis=1).mean() for name in "wr")
            total += 2 + (w * size + r * state) / 4
            size = state
        return total

    def staged(self, values: Arrays, y: Array) -> float:
        """Libraries keep the gates and the state in the output's type between steps."""
        return 4.0 * self.layers

"""The gated delta rule, which is the linear attention of Gated DeltaNet and Qwen3-Next."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from nnbench.problems.blocks import Cut
from nnbench.problems.legal import LARGE
from nnbench.problems.ops.activations import activated
from nnbench.problems.ops.recurrence import CHUNK, Recurrence, StateSize
from nnbench.problems.tensor_problem import Sizes
from nnbench.support.schema import Size
from nnbench.tensors.array_api import namespace, zeros
from nnbench.tensors.dtypes import FLOAT32
from nnbench.tensors.tensor import Array, Arrays, Tensor

EPSILON = 1e-6


class GatedDelta(Recurrence):
    """At each step the state decays by exp(g), moves a share beta of the way to giving v for k, and is read with q.

    q and k are first divided by their lengths, and q also by the root of head_size.
    """

    name = "gated_delta"
    example: ClassVar = {"steps": 64, "heads": 8, "head_size": 128}
    axis_names = ("sequence", "step", "head", "column")
    rate_inputs = ("g", "beta")
    choices: ClassVar = {
        "steps": (1, 1, 2, 7, 33, 65),
        "heads": (1, 2, 3, 4),
        "key_heads": (None, 1, 2),
        "head_size": (1, 3, 8, 16, 33, 64, 128),
        "value_size": (None, None, 1, 5, 16, 48),
    }

    heads: Size = Field(description="heads of v, each with a state of its own")
    key_heads: Size | None = Field(None, description="heads of q and k, each shared by neighbouring heads of v (heads)")
    head_size: StateSize = Field(description="elements in a row of q and k")
    value_size: StateSize | None = Field(None, description="elements in a row of v (head_size)")

    @classmethod
    def fitted(cls, sizes: dict[str, Any]) -> dict[str, Any]:
        return {"heads": sizes["heads"] + -sizes["heads"] % (sizes["key_heads"] or 1)}

    def implied(self) -> dict[str, Any]:
        return {"key_heads": self.heads, "value_size": self.head_size}

    @property
    def key_head_count(self) -> int:
        return self.key_heads or self.heads

    @property
    def value_length(self) -> int:
        return self.value_size or self.head_size

    @property
    def state_shape(self) -> tuple[int, ...]:
        return self.heads, self.head_size, self.value_length

    def inputs(self) -> list[Tensor]:
        steps = self.batch, self.steps
        q, k = (self.tensor(name, *steps, self.key_head_count, self.head_size) for name in "qk")
        g = Tensor("g", (*steps, self.heads), FLOAT32, domain=lambda x: x * x * -0.125)
        beta = self.tensor("beta", *steps, self.heads, domain=lambda x: activated("sigmoid", x))
        return [q, k, self.tensor("v", *self.output().shape), g, beta, self.state]

    def output(self) -> Tensor:
        return self.tensor("y", self.batch, self.steps, self.heads, self.value_length)

    def cuts(self) -> list[Cut]:
        def fewer(count: int) -> Recurrence:
            return self.model_copy(update={"key_heads": count, "heads": count * self.heads // self.key_head_count})

        names = [each.name for each in self.all_tensors()]
        by_head = Cut(self.key_head_count, {name: 1 if "state" in name else 2 for name in names}, fewer)
        return [self.cut("batch", **dict.fromkeys(names, 0)), by_head]

    def terms(self) -> int:
        return self.head_size

    def flops(self) -> int:
        return 7 * self.steps * self.state.size

    def reference(self, values: Arrays) -> Arrays:
        q, y = self._unit_rows(values["q"]) / math.sqrt(self.head_size), zeros(values["v"].shape, values["v"])
        for step, state in enumerate(self._states(values)):
            y[:, step] = (q[:, step, :, None] @ state)[:, :, 0]
        return {"y": y, "next_state": state}

    def hard_growth(self, values: Arrays) -> float:
        """A chunk's decays are differences between running sums of g."""
        return self.terms() + min(self.steps, CHUNK) * float(abs(values["g"]).max())

    def _largest_operand(self, together: bool) -> float:
        return min(LARGE, self.largest_finite() / (4 * max(self.steps, self.head_size)))

    def _magnitudes(self, values: Arrays, independent: bool) -> dict[str, Sizes]:
        """No step lengthens the error in a column of the state. Each adds a share of that column's own length."""
        xp, y = namespace(values["v"]), zeros(values["v"].shape, values["v"])
        decays, added = xp.exp(values["g"])[..., None], abs(values["v"]) * values["beta"][..., None]
        error, length = 0.0, xp.linalg.vector_norm(values["state"], axis=2)
        for step, state in enumerate(self._states(values)):
            y[:, step] = error = decays[:, step] * (error + length) + added[:, step]
            length = xp.linalg.vector_norm(state, axis=2)
        factor = self.chunk_factor(self.head_size if independent else 1)
        return {"y": y * (factor / math.sqrt(self.head_size)), "next_state": y[:, -1, :, None] * factor}

    def _states(self, values: Arrays) -> Iterator[Array]:
        """Yields the state after each step, in one array that it goes on to change."""
        xp, k = namespace(values["k"]), self._unit_rows(values["k"])
        state, decays = xp.asarray(values["state"], copy=True), xp.exp(values["g"])
        for step in range(self.steps):
            state *= decays[:, step, :, None, None]
            missing = values["v"][:, step, :, None] - k[:, step, :, None] @ state
            state += k[:, step, :, :, None] * (values["beta"][:, step, :, None, None] * missing)
            yield state

    def _unit_rows(self, x: Array) -> Array:
        """Returns one row for each head of v."""
        xp = namespace(x)
        unit = x / xp.sqrt((x * x).sum(3, keepdims=True) + EPSILON)
        return xp.repeat(unit, self.heads // self.key_head_count, axis=2)

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        self.unset(**self.implied())
        self.require_divides("key_heads", "heads")
        return self

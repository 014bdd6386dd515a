"""The state-space recurrence of Mamba and Mamba-2."""

from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from nnbench.problems.blocks import Cut
from nnbench.problems.legal import LARGE
from nnbench.problems.ops.recurrence import CHUNK, Recurrence, StateSize
from nnbench.problems.tensor_problem import Sizes
from nnbench.support.schema import Conflict, OptionalSize, Size
from nnbench.tensors.array_api import namespace, zeros
from nnbench.tensors.dtypes import FLOAT32
from nnbench.tensors.tensor import Array, Arrays, Tensor

_USUAL_DT = -2.0
"""Generated steps are short, as a trained model's are, so that the state remembers many of them."""
_ERROR_TO_SIZE = 8
"""An element's magnitude is at least about this many times its size, since it adds up over the steps remembered."""


class SelectiveScan(Recurrence):
    """With delta = softplus(dt), state = exp(delta * a) * state + delta * x * b, and y = state @ c + d * x."""

    name = "selective_scan"
    example: ClassVar = {"steps": 64, "channels": 1536, "d_state": 16}
    axis_names = ("sequence", "step", "channel")
    rate_inputs = ("dt", "a")
    choices: ClassVar = {
        "steps": (1, 1, 2, 7, 33, 65),
        "d_state": (1, 3, 4, 16, 16, 40, 128),
        "head_size": (None, None, 1, 3, 8, 64),
        "groups": (1, 1, 2, 3),
    }

    channels: Size = Field(description="features of x, each with a state of its own")
    d_state: StateSize = Field(description="elements in a channel's state")
    head_size: OptionalSize = Field(
        None, description="as in Mamba-2, so many channels share dt, d and a single a; 0 for Mamba"
    )
    groups: Size = Field(1, description="sets of b and c, each shared by neighbouring channels")

    @classmethod
    def fitted(cls, sizes: dict[str, Any]) -> dict[str, Any]:
        return {"channels": sizes["channels"] + -sizes["channels"] % ((sizes["head_size"] or 1) * sizes["groups"])}

    @property
    def head_count(self) -> int:
        return self.channels // (self.head_size or 1)

    @property
    def state_shape(self) -> tuple[int, ...]:
        return self.channels, self.d_state

    def inputs(self) -> list[Tensor]:
        steps, heads = (self.batch, self.steps), self.head_count
        dt = self.tensor("dt", *steps, heads, domain=lambda x: x + _USUAL_DT)
        a_shape = (heads,) if self.head_size else (heads, self.d_state)
        a = Tensor("a", a_shape, FLOAT32, constant=True, domain=lambda x: -abs(x))
        b, c = (self.tensor(name, *steps, self.groups, self.d_state) for name in "bc")
        d = Tensor("d", (heads,), FLOAT32, constant=True)
        return [self.tensor("x", *self.output().shape), dt, a, b, c, d, self.state]

    def output(self) -> Tensor:
        return self.tensor("y", self.batch, self.steps, self.channels)

    def cuts(self) -> list[Cut]:
        def fewer(count: int) -> Recurrence:
            groups = count if self.groups > 1 else 1
            return self.model_copy(update={"channels": count * self.channels // parts, "groups": groups})

        parts = self.groups if self.groups > 1 else self.head_count
        axes = dict.fromkeys(("x", "dt", "y", *"bc" * (self.groups > 1)), 2) | {"a": 0, "d": 0}
        by_sequence = dict.fromkeys((each.name for each in self.all_tensors() if not each.constant), 0)
        return [self.cut("batch", **by_sequence), Cut(parts, axes | {"state": 1, "next_state": 1}, fewer)]

    def terms(self) -> int:
        return self.d_state

    def flops(self) -> int:
        return 5 * self.steps * self.state.size

    def reference(self, values: Arrays) -> Arrays:
        xp, (x, delta, a, b, c, d, state) = namespace(values["x"]), self._by_group(values)
        y = zeros(x.shape, x)
        for step in range(self.steps):
            state = xp.exp(delta[:, step] * a) * state + delta[:, step] * x[:, step] * b[:, step]
            y[:, step] = (state * c[:, step]).sum(-1, keepdims=True)
        return self._as_outputs(y + d * x, state)

    def hard_growth(self, values: Arrays) -> float:
        """A chunk's decays are differences between running sums of delta times a."""
        fastest = (float(abs(values["dt"]).max()) + 1) * float(abs(values["a"]).max())
        return self.terms() + min(self.steps, CHUNK) * fastest

    def _largest_operand(self, together: bool) -> float:
        """A term of y is a product of x, b and c."""
        room = self.largest_finite() / (8 * self.steps * self.d_state)
        return max(1.0, min(LARGE, room ** (1 / 3) if together else room))

    def _magnitudes(self, values: Arrays, independent: bool) -> dict[str, Sizes]:
        """The usual formula for softplus bounds its absolute error, so delta counts as at least 1."""
        xp, (x, delta, a, b, c, d, state) = namespace(values["x"]), self._by_group(values)
        x, b, c, y, size = abs(x), abs(b), abs(c), zeros(x.shape, x), abs(state)
        error = zeros(size.shape, size)
        for step in range(self.steps):
            decay, added = xp.exp(delta[:, step] * a), x[:, step] * b[:, step]
            error = decay * (error + size * (1 - (delta[:, step] + 1) * a)) + (delta[:, step] + 1) * added
            size = decay * size + delta[:, step] * added
            y[:, step] = (error * c[:, step]).sum(-1, keepdims=True)
        if self.head_size:  # Mamba's own scan has no form as products of matrices
            y *= self.chunk_factor(_ERROR_TO_SIZE**2 * (self.d_state if independent else 1))
            error *= self.chunk_factor(_ERROR_TO_SIZE**2)
        return self._as_outputs(y + abs(d) * x, error)

    def _by_group(self, values: Arrays) -> list[Array]:
        """Returns the inputs, with delta for dt, so that each ends in the axes group, channel and element."""
        xp, steps, each = namespace(values["x"]), (self.batch, self.steps), self.head_size or 1
        delta = xp.repeat(xp.logaddexp(values["dt"], xp.zeros_like(values["dt"])), each, axis=2)
        a, d = (xp.repeat(values[name], each, axis=0) for name in "ad")
        grouped = self.groups, self.channels // self.groups, -1
        return [
            *(x.reshape(*steps, *grouped) for x in (values["x"], delta)),
            a.reshape(grouped),
            *(values[name][:, :, :, None] for name in "bc"),
            d.reshape(grouped),
            values["state"].reshape(self.batch, *grouped),
        ]

    def _as_outputs(self, y: Array, state: Array) -> dict[str, Any]:
        return {"y": y.reshape(self.output().shape), "next_state": state.reshape(self.state.shape)}

    @model_validator(mode="after")
    def _sizes_divide(self) -> Self:
        if self.channels % (size := (self.head_size or 1) * self.groups):
            keys = "channels", "head_size", "groups"
            raise Conflict(f"each group must have whole heads, so channels must be a multiple of {size}", *keys)
        return self

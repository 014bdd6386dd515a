"""Rotary position embedding."""

from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from nnbench.problems.blocks import Cut
from nnbench.problems.legal import LegalValues
from nnbench.problems.ops.base import Op
from nnbench.support.schema import Conflict, Flag, OptionalSize, Size
from nnbench.tensors.array_api import namespace
from nnbench.tensors.tensor import Array, Arrays, Tensor


class Rope(Op):
    """Turns each pair of a head's elements by an angle of its step, as ONNX's RotaryEmbedding."""

    name = "rope"
    uses_array_api = True
    example: ClassVar = {"heads": 32, "steps": 512, "head_size": 128}
    axis_names = ("sequence", "head", "step", "column")
    takes_extremes = True
    features = ("rotary_size",)
    choices: ClassVar = {"rotary_size": (None, None, 2, 8, 16, 32)}

    batch: Size = Field(1, description="sequences")
    heads: Size = Field(description="heads in each step")
    steps: Size = Field(description="positions in a sequence")
    head_size: Size = Field(description="elements in a head: an even number")
    interleaved: Flag = Field(False, description="a pair is two neighbours, and not one from each half of the head")
    rotary_size: OptionalSize = Field(None, description="only so many of a head's first elements turn (head_size)")

    @classmethod
    def fitted(cls, sizes: dict[str, Any]) -> dict[str, Any]:
        return {"head_size": sizes["head_size"] + sizes["head_size"] % 2 + (sizes.get("rotary_size") or 0)}

    @property
    def turned(self) -> int:
        return self.rotary_size or self.head_size

    def inputs(self) -> list[Tensor]:
        tables = (self.tensor(name, self.batch, self.steps, self.turned // 2, spread=0.57) for name in ("cos", "sin"))
        return [self.tensor("x", *self.output().shape), *tables]

    def output(self) -> Tensor:
        return self.tensor("y", self.batch, self.heads, self.steps, self.head_size)

    def cuts(self) -> list[Cut]:
        by_step = self.cut("steps", x=2, cos=1, sin=1, y=2)
        return [self.cut("batch", x=0, cos=0, sin=0, y=0), self.cut("heads", x=1, y=1), by_step]

    def terms(self) -> int:
        return 2

    def flops(self) -> int:
        return 3 * self.output().size // self.head_size * self.turned

    def halves(self) -> tuple[slice, slice]:
        """Returns where a head has the first member of each pair, and where the second."""
        end, half = self.turned, self.turned // 2
        return (slice(0, end, 2), slice(1, end, 2)) if self.interleaved else (slice(half), slice(half, end))

    def reference(self, values: Arrays) -> Array:
        return self._rotated(values, -1)

    def magnitude(self, values: Arrays, y: Array) -> Array:
        return self.staged(values, y) / 3

    def staged(self, values: Arrays, y: Array) -> Array:
        return self._rotated({name: abs(each) for name, each in values.items()}, 1)

    def gain(self) -> float:
        return 2 * super().gain()

    def legal_values(self, tensor: Tensor, together: bool) -> LegalValues:
        legal = super().legal_values(tensor, together)
        return legal if tensor.name == "x" else legal._replace(largest=1.0)

    def exact_on_integers(self) -> bool:
        return True

    def _rotated(self, values: Arrays, sign: int) -> Array:
        (first, second), x, cos, sin = self.halves(), values["x"], values["cos"][:, None], values["sin"][:, None]
        y = namespace(x).empty_like(x)
        y[..., self.turned :] = x[..., self.turned :]
        y[..., first] = x[..., first] * cos + sign * x[..., second] * sin
        y[..., second] = x[..., first] * sin + x[..., second] * cos
        return y

    @model_validator(mode="after")
    def _has_pairs(self) -> Self:
        self.unset(rotary_size=self.head_size)
        for key in ("head_size", "rotary_size"):
            if (size := getattr(self, key) or 0) % 2:
                raise Conflict(f"{key} must be even, got {size}", key)
        if self.turned > self.head_size:
            raise Conflict(f"rotary_size must be at most head_size, {self.head_size}", "rotary_size", "head_size")
        return self

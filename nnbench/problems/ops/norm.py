"""Layer, RMS, group and instance normalisation."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from nnbench.problems.arithmetic import positive_sum_growth
from nnbench.problems.blocks import Cut
from nnbench.problems.legal import LegalValues
from nnbench.problems.ops.base import Layout, Op
from nnbench.support import schema
from nnbench.support.schema import Size, choice
from nnbench.tensors.array_api import namespace
from nnbench.tensors.dtypes import FLOAT32
from nnbench.tensors.tensor import Array, Arrays, Tensor

Form = Literal["layer", "rms", "group", "instance"]


class Norm(Op):
    """Normalisation of each row or, in the group and instance forms, of each group of an image's channels."""

    name = "norm"
    uses_array_api = True
    example: ClassVar = {"channels": 4096}
    takes_extremes = True
    choices: ClassVar = {
        "height": (1, 2, 5, 8, 17),
        "width": (1, 3, 4, 16, 33),
        "layout": ("NCHW", "NHWC"),
        "groups": (1, 2, 3, 8),
    }

    batch: Size = Field(1, description="rows, or images")
    channels: Size = Field(description="elements in a row, or channels of an image")
    form: Annotated[Form, choice(Form)] = Field(
        "layer", description="layer; rms, which has no mean and no bias; group; or instance"
    )
    epsilon: Annotated[float, BeforeValidator(lambda value: schema.number(value, 1e-30))] = Field(
        1e-5, description="added to the variance"
    )
    height: Size | None = Field(None, description="of the group and instance forms (1)")
    width: Size | None = Field(None, description="of the group and instance forms (1)")
    layout: Annotated[Layout, choice(Layout)] | None = Field(None, description="of the same two: NCHW, or NHWC")
    groups: Size | None = Field(None, description="of the group form (1)")

    @classmethod
    def fitted(cls, sizes: dict[str, Any]) -> dict[str, Any]:
        groups = sizes["groups"] if sizes["form"] == "group" else 1
        return {"channels": sizes["channels"] + -sizes["channels"] % groups}

    @property
    def on_images(self) -> bool:
        return self.form in ("group", "instance")

    @property
    def channels_last(self) -> bool:
        return self.layout == "NHWC"

    @property
    def group_count(self) -> int:
        return self.channels if self.form == "instance" else self.groups or 1

    @property
    def pixels(self) -> int:
        return (self.height or 1) * (self.width or 1)

    @property
    def axis_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("image", "channel", "row", "column") if self.on_images else ("row", "column")

    @property
    def row_axes(self) -> tuple[int, ...]:  # type: ignore[override]
        return (2, 3) if self.on_images else (1,)

    def implied(self) -> dict[str, Any]:
        groups = 1 if self.form == "group" else None
        return {"height": 1, "width": 1, "layout": "NCHW", "groups": groups} if self.on_images else {}

    def inputs(self) -> list[Tensor]:
        constants = ("scale",) if self.form == "rms" else ("scale", "bias")
        return [self._whole("x"), *(self.tensor(name, self.channels, constant=True) for name in constants)]

    def output(self) -> Tensor:
        return self._whole("y")

    def cuts(self) -> list[Cut]:
        cuts, axes = [self.cut("batch", x=0, y=0)], {"x": 1, "y": 1, "scale": 0, "bias": 0}
        each = self.channels // self.group_count
        fewer = Cut(self.group_count, axes, lambda n: self.model_copy(update={"groups": n, "channels": n * each}))
        return [*cuts, fewer] if self.on_images else cuts

    def terms(self) -> int:
        return self.channels // self.group_count * self.pixels

    def error_growth(self, values: Arrays) -> Array:
        centred = self._moments(self._rows(values["x"]))[0]
        return self._broadcast_to_y(positive_sum_growth(centred**2, 1, self.sum_type))

    def hard_growth(self, values: Arrays) -> Array:
        """Terms round one way once the sum's last place is wider than their spread.

        The textbook bound would let through a variance that is found by subtracting the squared mean.
        """
        xp = namespace(x := self._rows(values["x"]))
        last_place = self.sum_type.unit_roundoff * abs(x).sum(axis=1, keepdims=True)
        alike = xp.clip(last_place**2 / (xp.var(x, axis=1, keepdims=True) + 1e-300), max=1.0)
        # Values that repeat round one way too, which matters only as far as they spread.
        repeating = xp.clip(2 * self._moments(x)[1] / (abs(x).mean(axis=1, keepdims=True) + 1e-300), max=1.0)
        one_way = self.terms() * xp.maximum(alike, repeating) / 2
        return xp.add(2 * self.error_growth(values), self._broadcast_to_y(one_way))

    def legal_values(self, tensor: Tensor, together: bool) -> LegalValues:
        legal = super().legal_values(tensor, together)
        if tensor.name != "x":
            return legal
        joined = self.channels // self.group_count if self.on_images else 1
        return legal._replace(joined_rows=joined, small=min(math.sqrt(self.epsilon), 1.0))

    def largest_input(self) -> float:
        """The sum of the squares must fit in float32."""
        return min(super().largest_input(), math.sqrt(FLOAT32.largest / self.terms()) / 32)

    def multiplied_inputs(self) -> int:
        return 2

    def flops(self) -> int:
        return (4 if self.form == "rms" else 7) * self.output().size

    def reference(self, values: Arrays) -> Array:
        centred, deviation = self._moments(self._rows(values["x"]))
        return self._scaled(centred / deviation, values["scale"], values.get("bias"))

    def magnitude(self, values: Arrays, y: Array) -> Array:
        size = abs(rows := self._rows(values["x"]))
        if self.form != "rms":
            size += size.mean(axis=1, keepdims=True)
        bias = abs(values["bias"]) if "bias" in values else None
        return self._scaled(size / self._moments(rows)[1], abs(values["scale"]), bias)

    def _whole(self, name: str) -> Tensor:
        image = (self.height or 1, self.width or 1) if self.on_images else ()
        return self.tensor(name, self.batch, self.channels, *image, channels_last=self.channels_last)

    def _rows(self, x: Array) -> Array:
        """Returns a row for each set of elements that is normalised together."""
        return x.reshape(-1, self.terms())

    def _broadcast_to_y(self, each_row: Array) -> Array:
        if not self.on_images:
            return each_row
        by_group = each_row.reshape(self.batch, -1, 1, 1)
        return namespace(by_group).repeat(by_group, self.channels // self.group_count, axis=1)

    def _scaled(self, rows: Array, scale: Array, bias: Array | None) -> Array:
        y = rows.reshape(self.batch, self.channels, -1) * scale[:, None]
        return (y if bias is None else y + bias[:, None]).reshape(self.output().shape)

    def _moments(self, x: Array) -> tuple[Array, Array]:
        centred = x if self.form == "rms" else x - x.mean(axis=1, keepdims=True)
        return centred, namespace(x).sqrt((centred**2).mean(axis=1, keepdims=True) + self.epsilon)

    @model_validator(mode="after")
    def _drop_what_has_no_meaning(self) -> Self:
        self.unset(
            **dict.fromkeys(("height", "width", "layout", "groups"), ...)
            | {key: each or ... for key, each in self.implied().items()}
        )
        self.require_divides("groups", "channels")
        return self

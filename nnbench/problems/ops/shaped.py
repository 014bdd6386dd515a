"""What the ops share whose x has any number of axes."""

from collections.abc import Iterable
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field

from nnbench.problems.blocks import Cut
from nnbench.problems.ops.base import Op
from nnbench.problems.ops.quantisation import QuantisedXY
from nnbench.support import schema
from nnbench.support.schema import MAX_SIZE, Conflict
from nnbench.tensors.tensor import Tensor

MOST_AXES = 8


def numbers(low: int, most: int = MOST_AXES) -> BeforeValidator:
    """Returns the parser of a field that is written as `2x12x128`."""

    def parse(value: object) -> tuple[int, ...]:
        if len(members := schema.parts(value)) > most:
            raise ValueError(f"has {len(members)} numbers, and may have at most {most}")
        return tuple(schema.integer(each, low) for each in members)

    return schema.optional(parse)


AxisNumber = Annotated[int, BeforeValidator(lambda value: schema.integer(value, -MOST_AXES, MOST_AXES))]
Signed = numbers(-MAX_SIZE)


class ShapedOp(QuantisedXY, Op):
    axis_names = ()
    takes_extremes = True
    choices: ClassVar = {
        "shape": (
            *((7,), (4097,), (1, 33), (16, 64), (65, 3), (257, 4), (2, 3, 5), (4, 8, 16), (3, 1, 32), (2, 129, 8)),
            *((2, 3, 8, 16), (1, 4, 7, 9), (2, 12, 4, 4), (2, 3, 2, 4, 5)),
        )
    }

    shape: Annotated[tuple[int, ...], numbers(1)] = Field(description="of x, such as 2x12x128x64")

    def inputs(self) -> list[Tensor]:
        return [self.tensor("x", *self.shape)]

    def cuts_along(self, axes: Iterable[int], *others: str) -> list[Cut]:
        """Cuts along axes that x, y and the `others` all have in the same place."""
        return [self.cut_axis(axis, **dict.fromkeys(("y", *others), axis)) for axis in axes]

    def other_axes(self, *axes: int) -> set[int]:
        return set(range(len(self.shape))) - set(axes)

    def cut_axis(self, axis: int, /, **others: int) -> Cut:
        def shorter(size: int) -> Op:
            return self.model_copy(update={"shape": self.shape_with(axis, size)})

        return Cut(self.shape[axis], {"x": axis} | others, shorter)

    def shape_with(self, axis: int, size: int) -> tuple[int, ...]:
        return *self.shape[:axis], size, *self.shape[axis + 1 :]

    def normalised_axes(self, key: str, *axes: int) -> tuple[int, ...]:
        """Checks axes in a validator, and counts from 0 those that were counted from the end."""
        rank = len(self.shape)
        if any(not -rank <= axis < rank for axis in axes) or len({axis % rank for axis in axes}) < len(axes):
            raise Conflict(f"{key} must name different axes of x, from 0 to {rank - 1}", key, "shape")
        return tuple(axis % rank for axis in axes)

    def require_each_axis(self, key: str, times: int = 1) -> None:
        if len(getattr(self, key)) != (needed := times * len(self.shape)):
            raise Conflict(f"{key} must have {needed} numbers, since x has {len(self.shape)} axes", key, "shape")

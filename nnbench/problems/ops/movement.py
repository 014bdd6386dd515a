"""Ops that only move elements: transpose, concat, slice, pad and gather."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from nnbench.problems.blocks import Cut
from nnbench.problems.ops.base import Op
from nnbench.problems.ops.shaped import MOST_AXES, AxisNumber, ShapedOp, Signed, numbers
from nnbench.problems.unread import InputMask
from nnbench.support.schema import Conflict, Size, choice
from nnbench.tensors.array_api import beside, namespace, on_host, zeros
from nnbench.tensors.dtypes import INT32
from nnbench.tensors.tensor import Array, Arrays, Index, Tensor

PadMode = Literal["zeros", "edge", "reflect"]

_MOST_JOINED = 32
_AXES = tuple(range(-1, 4))


class Movement(Op):
    """An op whose every output is a copy of one input, or of its padding."""

    row_axes: ClassVar[tuple[int, ...]] = ()
    uses_array_api = True

    def magnitude(self, values: Arrays, y: Array) -> float:
        return 0.0

    def only_selects(self) -> bool:
        return True


class Transpose(Movement, ShapedOp):
    """A copy with its axes in another order."""

    name = "transpose"
    example: ClassVar = {"shape": "8x128x12x64", "order": "0x2x1x3"}
    choices: ClassVar = ShapedOp.choices | {
        "order": ((1, 0, 2, 3, 4), (0, 2, 1, 3, 4), (0, 2, 3, 1, 4), (0, 3, 1, 2, 4), (4, 3, 2, 1, 0), (0, 1, 3, 2, 4))
    }

    order: Annotated[tuple[int, ...], Signed] = Field(description="the axis of x that each axis of y is")

    @classmethod
    def fitted(cls, sizes: dict[str, Any]) -> dict[str, Any]:
        return {"order": [axis for axis in sizes["order"] if axis < len(sizes["shape"])]}

    def output(self) -> Tensor:
        return self.tensor("y", *(self.shape[axis] for axis in self.order))

    def cuts(self) -> list[Cut]:
        return [self.cut_axis(axis, y=place) for place, axis in enumerate(self.order)]

    def reference(self, values: Arrays) -> Array:
        return namespace(values["x"]).permute_dims(values["x"], self.order)

    @model_validator(mode="after")
    def _is_a_permutation(self) -> Self:
        self.require_each_axis("order")
        vars(self)["order"] = self.normalised_axes("order", *self.order)
        return self


class Concat(Movement, ShapedOp):
    """x, x2 and any further inputs, joined along one axis."""

    name = "concat"
    example: ClassVar = {"shape": "1x64x56x56", "axis": 1}
    choices: ClassVar = ShapedOp.choices | {"axis": _AXES, "others": (None, (1,), (8, 4), (3, 16, 5))}

    axis: AxisNumber = Field(0, description="along which they are joined")
    others: Annotated[tuple[int, ...] | None, numbers(1, _MOST_JOINED)] = Field(
        None, description="the lengths of x2, x3 and so on along that axis (one, as long as x)"
    )

    @property
    def lengths(self) -> tuple[int, ...]:
        return self.shape[self.axis], *(self.others or self.shape[self.axis : self.axis + 1])

    def implied(self) -> dict[str, Any]:
        return {"others": self.lengths[1:]}

    def inputs(self) -> list[Tensor]:
        """All the inputs have the scale and zero point of x."""
        (x,) = super().inputs()
        shapes = (self.shape_with(self.axis, length) for length in self.lengths[1:])
        return [x, *(replace(x, name=f"x{number}", shape=shape) for number, shape in enumerate(shapes, 2))]

    def output(self) -> Tensor:
        return self.tensor("y", *self.shape_with(self.axis, sum(self.lengths)))

    def cuts(self) -> list[Cut]:
        return self.cuts_along(self.other_axes(self.axis), *(each.name for each in self.inputs()))

    def reference(self, values: Arrays) -> Array:
        return namespace(values["x"]).concat([values[each.name] for each in self.inputs()], axis=self.axis)

    @model_validator(mode="after")
    def _has_the_axis(self) -> Self:
        (vars(self)["axis"],) = self.normalised_axes("axis", self.axis)
        self.unset(others=(self.shape[self.axis],))
        return self


class Slice(Movement, ShapedOp):
    """A copy of a box within x, or of every so many of its elements."""

    name = "slice"
    example: ClassVar = {"shape": "8x128x2304", "starts": "0x0x768", "ends": "8x128x1536"}
    choices: ClassVar = ShapedOp.choices | {
        "starts": (None, (0, 1, 0, 0, 0), (0, 0, 4, 4, 1), (1, 0, 1, 3, 0), (-3, 0, 0, -4, 0)),
        "ends": (None, (99, -1, 99, 8, 4), (2, 32, 12, 99, 99)),
        "every": (None, None, (1, 2, 1, 2, 1), (3, 1, 2, 1, 2)),
    }

    starts: Annotated[tuple[int, ...] | None, Signed] = Field(None, description="along each axis (0)")
    ends: Annotated[tuple[int, ...] | None, Signed] = Field(None, description="one past the last (the whole)")
    every: Annotated[tuple[int, ...] | None, numbers(1)] = Field(None, description="the step along each axis (1)")

    @classmethod
    def fitted(cls, sizes: dict[str, Any]) -> dict[str, Any]:
        return {key: sizes[key] and sizes[key][: len(sizes["shape"])] for key in ("starts", "ends", "every")}

    @property
    def index(self) -> Index:
        given = (getattr(self, key) or default for key, default in self.implied().items())
        return tuple(slice(*slice(*each).indices(size)) for size, *each in zip(self.shape, *given, strict=True))

    def implied(self) -> dict[str, Any]:
        return {"starts": (0,) * len(self.shape), "ends": self.shape, "every": (1,) * len(self.shape)}

    def output(self) -> Tensor:
        return self.tensor("y", *(len(range(each.start, each.stop, each.step)) for each in self.index))

    def cuts(self) -> list[Cut]:
        return self.cuts_along(axis for axis, size in enumerate(self.output().shape) if size == self.shape[axis])

    def bytes_moved(self) -> int:
        return 2 * self.output().nbytes

    def reference(self, values: Arrays) -> Array:
        return values["x"][self.index]

    def unread_parts(self, values: Arrays) -> list[InputMask]:
        places = (np.arange(size)[each] for size, each in zip(self.shape, self.index, strict=True))
        return [_all_but(self.shape, axis, each) for axis, each in enumerate(places)]

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        for key in self.implied():
            if getattr(self, key):
                self.require_each_axis(key)
        vars(self).update(starts=tuple(each.start for each in self.index), ends=tuple(x.stop for x in self.index))
        self.unset(**self.implied())
        if not self.output().size:
            raise Conflict("the slice is empty; each end must lie after its start", "starts", "ends", "shape")
        return self


class Pad(Movement, ShapedOp):
    """A copy with a margin along each axis."""

    name = "pad"
    example: ClassVar = {"shape": "1x64x112x112", "pads": "0x0x1x1x0x0x1x1"}
    choices: ClassVar = ShapedOp.choices | {
        "pads": ((0, 0, 1, 1, 0, 0, 1, 1, 2, 0), (0, 4, 0, 0, 4, 0, 0, 0, 1, 1), (1, 0, 2, 3, 0, 1, 0, 2, 0, 0))
    }

    pads: Annotated[tuple[int, ...], numbers(0, 2 * MOST_AXES)] = Field(
        description="the margin before each axis, and then that after each"
    )
    pad_mode: Annotated[PadMode, choice(PadMode)] = Field("zeros", description="zeros, edge or reflect")

    @classmethod
    def fitted(cls, sizes: dict[str, Any]) -> dict[str, Any]:
        return {"pads": sizes["pads"][: 2 * len(sizes["shape"])]}

    @property
    def margins(self) -> list[tuple[int, int]]:
        return list(zip(self.pads[: len(self.shape)], self.pads[len(self.shape) :], strict=True))

    def output(self) -> Tensor:
        return self.tensor("y", *(size + sum(each) for size, each in zip(self.shape, self.margins, strict=True)))

    def cuts(self) -> list[Cut]:
        return self.cuts_along(axis for axis, each in enumerate(self.margins) if not any(each))

    def reference(self, values: Arrays) -> Array:
        x, margins = values["x"], self.margins
        if self.pad_mode == "zeros":
            y = zeros(self.output().shape, x)
            y[tuple(slice(before, before + size) for size, (before, _) in zip(x.shape, margins, strict=True))] = x
            return y
        for axis, size in enumerate(self.shape):
            x = namespace(x).take(x, beside(np.pad(np.arange(size), margins[axis], self.pad_mode), x), axis=axis)
        return x

    @model_validator(mode="after")
    def _margins_fit(self) -> Self:
        self.require_each_axis("pads", 2)
        if self.pad_mode == "reflect" and any(max(x) >= size for size, x in zip(self.shape, self.margins, strict=True)):
            raise Conflict("a reflected margin must be shorter than its axis", "pads", "pad_mode", "shape")
        return self


class Gather(Movement, ShapedOp):
    """The slices of x that `indices` names along one axis, as in looking up embeddings."""

    name = "gather"
    example: ClassVar = {"shape": "30522x768", "lookups": 128}
    choices: ClassVar = ShapedOp.choices | {"axis": _AXES}

    axis: AxisNumber = Field(0, description="along which the indices count")
    lookups: Size = Field(description="how many indices there are")

    def inputs(self) -> list[Tensor]:
        """A negative index counts from the end."""
        length = self.shape[self.axis]
        return [*super().inputs(), Tensor("indices", (self.lookups,), INT32, bounds=(-length, length - 1))]

    def output(self) -> Tensor:
        return self.tensor("y", *self.shape_with(self.axis, self.lookups))

    def cuts(self) -> list[Cut]:
        return [*self.cuts_along(self.other_axes(self.axis)), self.cut("lookups", indices=0, y=self.axis)]

    def bytes_moved(self) -> int:
        x, indices = self.inputs()
        return min(x.nbytes, self.output().nbytes) + indices.nbytes + self.output().nbytes

    def reference(self, values: Arrays) -> Array:
        xp = namespace(values["x"])
        return xp.take(values["x"], xp.astype(values["indices"], xp.int64), axis=self.axis)

    def unread_parts(self, values: Arrays) -> list[InputMask]:
        return [_all_but(self.shape, self.axis, on_host(values["indices"]))]

    @model_validator(mode="after")
    def _has_the_axis(self) -> Self:
        (vars(self)["axis"],) = self.normalised_axes("axis", self.axis)
        return self


def _all_but(shape: tuple[int, ...], axis: int, places: Array) -> InputMask:
    unread = np.ones(shape[axis], bool)
    unread[places] = False
    return "x", unread.reshape(-1, *[1] * (len(shape) - 1 - axis))

"""The geometry that convolution and pooling share: a window that slides over a padded image."""

from collections.abc import Iterator
from typing import NamedTuple, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from nnbench.problems.ops.base import ImageOp
from nnbench.support import schema
from nnbench.support.errors import shown
from nnbench.support.schema import Conflict, Pair

Region = tuple[slice, slice, slice, slice]


class Axis(NamedTuple):
    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil: bool = False

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def out(self) -> int:
        room = self.size + self.before + self.after - self.extent
        if not self.ceil:
            return room // self.stride + 1
        count = -(-room // self.stride) + 1
        # A last window that would start in the trailing padding is dropped.
        return count - 1 if (count - 1) * self.stride >= self.size + self.before else count

    @property
    def overhang(self) -> int:
        """It says how far the last window reaches past the image, and is negative if that stops short."""
        return (self.out - 1) * self.stride + self.extent - self.before - self.size

    @property
    def padded(self) -> bool:
        return self.before > 0 or self.overhang > 0

    def position(self, out: int, tap: int) -> int:
        return out * self.stride + tap * self.dilation - self.before

    def offsets(self, outputs: int) -> dict[int, list[tuple[int, int]]]:
        """Returns the inputs that neighbouring outputs read, from the first on, and the (output, tap) of each use."""
        uses: dict[int, list[tuple[int, int]]] = {}
        for out in range(outputs):
            for tap in range(self.kernel):
                uses.setdefault(self.position(out, tap) + self.before, []).append((out, tap))
        return dict(sorted(uses.items()))

    def always_inside(self, offset: int, outputs: int) -> bool:
        """Tells whether one of `offsets(outputs)` falls on the image for every such group of outputs."""
        last = (self.out - 1) // outputs * outputs
        return offset >= self.before and self.position(last, 0) + offset < self.size

    def reach(self, tap: int) -> tuple[slice, slice] | None:
        """Returns the outputs for which a tap falls on the image, and the inputs that it falls on."""
        first = max(0, -(self.position(0, tap) // self.stride))
        last = min(self.out - 1, (self.size - 1 - self.position(0, tap)) // self.stride)
        if first > last:
            return None
        return slice(first, last + 1), slice(self.position(first, tap), self.position(last, tap) + 1, self.stride)


def pads_of(value: object, same: list[int]) -> tuple[int, ...]:
    """Reads the user's padding as top, left, bottom and right. `same` is that scheme's total along each axis."""
    if (scheme := schema.word(value)) == "valid":
        return (0, 0, 0, 0)
    if scheme in ("same", "same_upper", "same_lower"):
        less, more = [total // 2 for total in same], [total - total // 2 for total in same]
        return (*more, *less) if scheme == "same_lower" else (*less, *more)
    members = schema.parts(value)
    if len(members) not in (1, 2, 4) or scheme.isalpha():
        raise ValueError(f"expected 1, 2 or 4 numbers, valid, same or same_lower, got {shown(value)}")
    return tuple(map(schema.integer, members)) * (4 // len(members))


class WindowOp(ImageOp):
    kernel: Pair = Field(description="window size")
    stride: Pair = Field((1, 1), description="step between windows")
    dilation: Pair = Field((1, 1), description="step between a window's taps")
    pad: tuple[int, int, int, int] = Field(
        (0, 0, 0, 0), description="one number, a pair, top x left x bottom x right, valid, same or same_lower"
    )

    def axes(self) -> tuple[Axis, Axis]:
        top, left, bottom, right = self.pad
        return (
            Axis(self.height, self.kernel[0], self.stride[0], self.dilation[0], top, bottom),
            Axis(self.width, self.kernel[1], self.stride[1], self.dilation[1], left, right),
        )

    @property
    def out_size(self) -> tuple[int, int]:
        rows, columns = self.axes()
        return rows.out, columns.out

    def least_work(self) -> tuple[float, float]:
        """Taps may fall on padding, and a stride may step over pixels."""
        on_image = read = 1.0
        for axis in self.axes():
            reached = [each[0].stop - each[0].start for each in map(axis.reach, range(axis.kernel)) if each]
            on_image *= sum(reached) / (axis.kernel * axis.out)
            read *= max(reached, default=0) / axis.size
        x, *constants = (each.nbytes for each in self.inputs())
        return self.flops() * on_image, x * read + sum(constants) * on_image + self.output().nbytes

    def taps(self) -> Iterator[tuple[int, int, Region, Region]]:
        """Yields each tap that falls on the image, as its row and column, and its regions of y and of x."""
        rows, columns = ([(tap, axis.reach(tap)) for tap in range(axis.kernel)] for axis in self.axes())
        whole = slice(None)
        for i, row in rows:
            for j, column in columns:
                if row and column:
                    yield i, j, (whole, whole, row[0], column[0]), (whole, whole, row[1], column[1])

    @field_validator("pad", mode="before")
    @classmethod
    def _resolve_pad(cls, value: object, info: ValidationInfo) -> tuple[int, ...]:
        if not (known := info.data).keys() >= {"height", "width", "kernel", "stride", "dilation"}:
            return (0, 0, 0, 0)
        each_axis = zip(
            (known["height"], known["width"]), known["kernel"], known["stride"], known["dilation"], strict=True
        )
        return pads_of(value, [max(0, (size - 1) // s * s + (k - 1) * d + 1 - size) for size, k, s, d in each_axis])

    @model_validator(mode="after")
    def _window_fits(self) -> Self:
        for name, axis in zip(("height", "width"), self.axes(), strict=True):
            if axis.extent > (padded := axis.size + axis.before + axis.after):
                raise Conflict(
                    f"the kernel spans {axis.extent}, more than the padded input's {name} of {padded}; "
                    "use a smaller kernel or more padding",
                    *("kernel", "dilation", "pad", name),
                )
        return self

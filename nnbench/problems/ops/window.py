"""The geometry that convolution and pooling share: a window that slides over a padded image."""

from collections.abc import Iterator
from itertools import product
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from nnbench.problems.ops.base import ImageOp
from nnbench.support import schema
from nnbench.support.errors import shown
from nnbench.support.schema import Conflict, OptionalSize
from nnbench.tensors.tensor import Index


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
    """Reads the user's padding as each axis's start, and then each one's end. `same` is that scheme's total on each."""
    rank = len(same)
    if (scheme := schema.word(value)) == "valid":
        return (0, 0) * rank
    if scheme in ("same", "same_upper", "same_lower"):
        less, more = [total // 2 for total in same], [total - total // 2 for total in same]
        return (*more, *less) if scheme == "same_lower" else (*less, *more)
    members = schema.parts(value)
    if len(members) not in (1, rank, 2 * rank) or scheme.isalpha():
        raise ValueError(f"expected 1, {rank} or {2 * rank} numbers, valid, same or same_lower, got {shown(value)}")
    return tuple(map(schema.integer, members)) * (2 * rank // len(members))


def sizes_so_far(info: ValidationInfo) -> tuple[int, ...]:
    """Returns the input's size to a field's validator, with 1 in place of any that was refused."""
    return tuple(filter(None, (info.data.get("depth"), info.data.get("height", 1), info.data.get("width", 1))))


def each_axis(value: object, info: ValidationInfo, low: int = 1) -> tuple[int, ...]:
    members = schema.parts(value)
    if not info.data.get("depth"):
        if len(members) == 3:
            raise ValueError(f"{shown(value)} has three numbers; give the input a depth, or give a pair such as 3x1")
        return schema.pair(value, low)
    if len(members) not in (1, 3):
        raise ValueError(f"with a depth, expected one number or three such as 1x3x3 (depth first), got {shown(value)}")
    return tuple(schema.integer(each, low) for each in members) * (3 // len(members))


EachAxis = Annotated[tuple[int, ...], BeforeValidator(lambda value, info: each_axis(value, info))]


class SpatialOp(ImageOp):
    """Its input is images or, with a `depth`, volumes."""

    features: ClassVar[tuple[str, ...]] = ("depth",)

    depth: OptionalSize = Field(None, description="input depth; 0 for two dimensions")

    @classmethod
    def fitted(cls, sizes: dict[str, Any]) -> dict[str, Any]:
        """The depth takes the window of the rows."""
        drawn = {key: each for key, each in sizes.items() if sizes.get("depth") and isinstance(each, tuple)}
        deep = {key: (x[0], *x[:2], x[2], *x[2:]) if x[2:] else (x[0], *x) for key, x in drawn.items()}
        return super().fitted(sizes) | deep

    @property
    def in_size(self) -> tuple[int, ...]:
        return (self.depth, self.height, self.width) if self.depth else (self.height, self.width)

    @property
    def axis_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return "image", "channel", *("slice", "row", "column")[-len(self.in_size) :]

    @property
    def row_axes(self) -> tuple[int, ...]:  # type: ignore[override]
        return tuple(range(2, 2 + len(self.in_size)))

    @model_validator(mode="before")
    @classmethod
    def _deepen_defaults(cls, given: Any) -> Any:
        """The defaults are pairs. A single number serves any number of axes."""
        if not isinstance(given, dict) or not given.get("depth"):
            return given
        return {key: x.default[0] for key, x in cls.model_fields.items() if isinstance(x.default, tuple)} | given


class WindowOp(SpatialOp):
    kernel: EachAxis = Field(description="window size")
    stride: EachAxis = Field((1, 1), description="step between windows")
    dilation: EachAxis = Field((1, 1), description="step between a window's taps")
    pad: tuple[int, ...] = Field(
        (0, 0, 0, 0), description="one number, a pair, top x left x bottom x right, valid, same or same_lower"
    )

    def axes(self) -> tuple[Axis, ...]:
        rank = len(self.in_size)
        return tuple(map(Axis, self.in_size, self.kernel, self.stride, self.dilation, self.pad[:rank], self.pad[rank:]))

    @property
    def out_size(self) -> tuple[int, ...]:
        return tuple(axis.out for axis in self.axes())

    def least_work(self) -> tuple[float, float]:
        """Taps may fall on padding, and a stride may step over pixels."""
        on_image = read = 1.0
        for axis in self.axes():
            reached = [each[0].stop - each[0].start for each in map(axis.reach, range(axis.kernel)) if each]
            on_image *= sum(reached) / (axis.kernel * axis.out)
            read *= max(reached, default=0) / axis.size
        x, *constants = (each.nbytes for each in self.inputs())
        return self.flops() * on_image, x * read + sum(constants) * on_image + self.output().nbytes

    def taps(self) -> Iterator[tuple[int, Index, Index]]:
        """Yields each tap that falls on the image, as its number and its regions of y and of x."""
        whole = slice(None), slice(None)
        for number, reaches in enumerate(product(*(map(axis.reach, range(axis.kernel)) for axis in self.axes()))):
            if all(reaches):
                targets, sources = zip(*filter(None, reaches), strict=True)
                yield number, whole + targets, whole + sources

    @field_validator("pad", mode="before")
    @classmethod
    def _resolve_pad(cls, value: object, info: ValidationInfo) -> tuple[int, ...]:
        if not (known := info.data).keys() >= {"height", "width", "kernel", "stride", "dilation"}:
            return (0, 0, 0, 0)
        axes = zip(sizes_so_far(info), known["kernel"], known["stride"], known["dilation"], strict=True)
        return pads_of(value, [max(0, (size - 1) // s * s + (k - 1) * d + 1 - size) for size, k, s, d in axes])

    @model_validator(mode="after")
    def _window_fits(self) -> Self:
        for name, axis in zip(("depth", "height", "width")[-len(self.in_size) :], self.axes(), strict=True):
            if axis.extent > (padded := axis.size + axis.before + axis.after):
                raise Conflict(
                    f"the kernel spans {axis.extent}, more than the padded input's {name} of {padded}; "
                    "use a smaller kernel or more padding",
                    *("kernel", "dilation", "pad", name),
                )
        return self


DEPTHS = {"depth": (*[None] * 7, 1, 3, 6)}
"""These are what `fuzz` draws from."""

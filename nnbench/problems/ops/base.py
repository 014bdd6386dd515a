"""What every op states about itself. An instance is one resolved set of parameters."""

from abc import abstractmethod
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias, TypeVar

from pydantic import Field, model_validator

from nnbench.problems.ops.arithmetic import STRICT, SUM_TYPES, Math, MathName, loosest
from nnbench.problems.ops.blocks import Cut
from nnbench.support.schema import Conflict, Schema, Size, choice
from nnbench.tensors import quant
from nnbench.tensors.dtypes import DTYPES, FLOAT32, FLOATS, DType, TypeName
from nnbench.tensors.quant import Quant
from nnbench.tensors.tensor import Array, Arrays, Tensor

Layout = Literal["NCHW", "NHWC"]
Sizes: TypeAlias = Array | float
"""One for each element of an output, or one for all."""
Each = TypeVar("Each")

INTEGER_PEAK = 3
"""The largest magnitude among the values of the integer pass."""

_INPUT_SCALE = 2.0**-7
_INPUT_ZERO_POINT = 119
"""Default quantisation of an input: about -1 to 1, off centre so that a forgotten zero point shows."""


class Op(Schema):
    name: ClassVar[str]
    example: ClassVar[dict[str, Any]]
    """Sizes for `nnbench run OP`."""

    output_names: ClassVar[tuple[str, ...]] = ("y",)
    axis_names: ClassVar[tuple[str, ...]] = ("row", "column")
    """Of y, for saying where errors lie."""
    row_axes: ClassVar[tuple[int, ...]] = (-1,)
    """Of the first input: those along which the op combines its elements."""
    multiplies: ClassVar[bool] = False
    """Whether it sums products of two tensors, as matrix cores do."""
    pointwise: ClassVar[bool] = False
    takes_float8: ClassVar[bool] = False
    estimated: ClassVar[bool] = False
    """Whether its allowance is estimated from its reference, and so may prove too wide."""
    later: ClassVar[tuple[str, ...]] = ()
    """Parameters that a released op has gained. Nothing that users have stored may change because of them."""
    choices: ClassVar[dict[str, tuple[Any, ...]]] = {}
    """What `fuzz` draws from, for the parameters whose type does not say."""

    dtype: TypeName = Field(FLOAT32, description=f"{', '.join(DTYPES[:-1])} or {DTYPES[-1]}")

    math: MathName = Field(
        STRICT, description="the least precise arithmetic allowed: strict, tf32, float16 or bfloat16"
    )

    @classmethod
    def summary(cls) -> str:
        return (cls.__doc__ or "").strip().partition("\n")[0]

    @classmethod
    def fitted(cls, sizes: dict[str, Any]) -> dict[str, Any]:
        """What to change among randomly drawn parameters, where sizes must divide or equal each other."""
        return {}

    @abstractmethod
    def inputs(self) -> list[Tensor]: ...

    @abstractmethod
    def output(self) -> Tensor:
        """y, which is the only output of most ops."""

    def outputs(self) -> list[Tensor]:
        """An op with several overrides this, and lists them in `output_names`."""
        return [self.output()]

    def all_tensors(self) -> list[Tensor]:
        return [*self.inputs(), *self.outputs()]

    def by_output(self, values: Each | dict[str, Each]) -> dict[str, Each]:
        """Whatever is given for each output comes by name where there are several, and may come bare for one."""
        return values if isinstance(values, dict) else dict.fromkeys(self.output_names, values)

    @abstractmethod
    def flops(self) -> int: ...

    @abstractmethod
    def reference(self, values: Arrays) -> Array | Arrays:
        """The result in float64, from float64 inputs in logical order."""

    @abstractmethod
    def magnitude(self, values: Arrays, y: Any) -> Sizes | dict[str, Sizes]:
        """What float32 rounding errors scale with at each element: for a sum, its terms' absolute values.

        `y` is what `reference` returned.
        """

    def cuts(self) -> list[Cut]:
        """The ways in which a large case's reference may be computed in blocks."""
        return []

    def cut(self, key: str, **axes: int) -> Cut:
        """Along a parameter, which is the given axis of each named tensor."""
        return Cut(getattr(self, key), axes, lambda size: self.model_copy(update={key: size}))

    def lack(self) -> str:
        """Why the op has no definition for these parameters, if it has none. One sweep may then mix types."""
        if self.dtype in FLOATS or (self.quantised and self.has_steps()):
            return ""
        if self.dtype.is_float:
            return "" if self.takes_float8 else f"{self.dtype} is for matmul, dense, conv and cast"
        return f"{self.name} has no quantised definition{' for this' * self.quantised}; it takes {', '.join(FLOATS)}"

    def has_steps(self) -> bool:
        """Whether an op that has scales and zero points can use them with its other parameters."""
        return True

    def terms(self) -> int:
        """How many terms the longest sum has."""
        return 1

    def fewest_terms(self) -> int:
        """How many the shortest has, at least."""
        return self.terms()

    def error_growth(self, values: Arrays) -> Sizes:
        """Roundings to allow beyond the usual ones, where generated terms do not cancel."""
        return 0.0

    def hard_magnitude(self, values: Arrays, y: Any) -> Sizes | dict[str, Sizes]:
        """As `magnitude`, on hard inputs. It must cover what one rounding of each input would do to the result."""
        return self.magnitude(values, y)

    def hard_growth(self, values: Arrays) -> Sizes:
        """As `error_growth`, on hard inputs, whose terms may all round one way."""
        return self.terms()

    def undefined(self, output: Tensor, exact: Array, hard: bool) -> Array | bool:
        """The elements for which the reference, `exact`, has no answer that a kernel must match."""
        return False

    def gain(self) -> float:
        """How many times the first input's size a sum or a result may reach, with room to spare."""
        return 32.0 if self.multiplies else 2.0

    def least_work(self) -> tuple[float, float]:
        """The arithmetic and the bytes that no direct method can do without."""
        return self.flops(), self.bytes_moved()

    def allowing(self, math: Math) -> Self:
        """As a kernel with its own `math` is checked on it."""
        allowed = loosest(math, self.math)
        return self if allowed == self.math else self.model_copy(update={"math": allowed})

    @property
    def product_type(self) -> DType:
        """That of the operands of its multiplications."""
        return self.dtype

    @property
    def sum_type(self) -> DType:
        """The narrowest that a float op's operands and sums may have."""
        return SUM_TYPES[self.math] if self.dtype.is_float else FLOAT32

    def staged(self, values: Arrays, y: Any) -> Sizes | dict[str, Sizes]:
        """The size of what a library may round to the output's type on the way, besides y itself."""
        return 0.0

    def exact_on_integers(self) -> bool:
        """Whether float32 holds every intermediate exactly when the inputs are small integers."""
        return False

    def only_selects(self) -> bool:
        """Whether each output is a copy of one input, so that no type may show any error."""
        return False

    def output_range(self) -> tuple[float, float] | None:
        """The real values that generated inputs lead to; None where y is quantised as x is."""
        return None

    @property
    def quantised(self) -> bool:
        return not self.dtype.is_float and bool(quantised_tensors(type(self)))

    @property
    def copies(self) -> bool:
        """Whether outputs are inputs bit for bit, with no change of scale."""
        return self.only_selects() and (not self.quantised or self.quant("x") == self.quant("y"))

    def bytes_moved(self) -> int:
        return sum(tensor.nbytes for tensor in self.all_tensors())

    def dtype_of(self, name: str) -> DType:
        """An op's `w_dtype` and `y_dtype`, if it has them, give those tensors another type than x."""
        own: DType | None = vars(self).get(f"{name}_dtype")  # pydantic is slow to find that an attribute is missing
        return own or self.dtype

    def unset(self, **defaults: Any) -> None:
        """For a validator. A parameter that only says its default, or means nothing here, must not change the id."""
        vars(self).update({key: None for key, default in defaults.items() if default in (..., getattr(self, key))})

    def implied(self) -> dict[str, Any]:
        """The values of the parameters that are unset, and whose defaults depend on others."""
        return {}

    def is_quantised(self, name: str) -> bool:
        return not self.dtype_of(name).is_float and name in quantised_tensors(type(self))

    def tensor(self, name: str, *shape: int, **details: Any) -> Tensor:
        scaled = self.quant(name) if self.is_quantised(name) else None
        return Tensor(name, shape, self.dtype_of(name), quant=scaled, output=name in self.output_names, **details)

    def quant(self, name: str) -> Quant:
        """A tensor's quantisation: what the user gave, completed by the defaults."""
        scale, zero_point = getattr(self, f"{name}_scale"), getattr(self, f"{name}_zero_point")
        if scale is None or zero_point is None:
            default = self.default_quant(name)
            scale = default.scales if scale is None else scale
            zero_point = default.zero_point if zero_point is None else zero_point
        return Quant(scale if isinstance(scale, tuple) else (scale,), zero_point)

    def scale(self, name: str) -> float:
        """What one stored unit of a tensor stands for: 1 in a float type."""
        return self.quant(name).scale if self.is_quantised(name) else 1.0

    def default_quant(self, name: str) -> Quant:
        if name != "y":
            return Quant((_INPUT_SCALE,), _INPUT_ZERO_POINT + self.dtype_of(name).limits[0])
        if (reach := self.output_range()) is None:
            return self.quant("x")
        return quant.from_range(min(reach[0], 0.0), max(reach[1], 1e-12), self.dtype_of(name))

    def quant_from_range(self, name: str, low: float, high: float) -> Quant:
        return quant.from_range(low, high, self.dtype_of(name))

    def offsets(self, name: str, constant: bool = False) -> tuple[int, int]:
        """The range of a generated tensor's stored values, less its zero point."""
        given = self.quant(name)
        low, high = quant.drawn_range(given, self.dtype_of(name), constant)
        return low - given.zero_point, high - given.zero_point

    def parameters(self) -> dict[str, Any]:
        """Every parameter that has a value, with the default scales and zero points worked out."""
        values = self._plain()
        values |= {key: each for key, each in self.implied().items() if values[key] is None}
        for name in filter(self.is_quantised, quantised_tensors(type(self))):
            given = self.quant(name)
            values[f"{name}_zero_point"] = given.zero_point
            if len(given.scales) == 1:
                values[f"{name}_scale"] = given.scale
        return {key: value for key, value in values.items() if value is not None}

    def identity(self) -> dict[str, Any]:
        """The parameters that are not at their defaults."""
        defaults = _defaults(type(self))
        values = {key: value for key, value in self._plain().items() if value != defaults[key]}
        for name in filter(self.is_quantised, quantised_tensors(type(self))):
            given, default = self.quant(name), self.default_quant(name)
            if given.scales == default.scales:
                values.pop(f"{name}_scale", None)
            if given.zero_point == default.zero_point:
                values.pop(f"{name}_zero_point", None)
        return values

    def _plain(self) -> dict[str, Any]:
        return {key: value.name if type(value) is DType else value for key, value in vars(self).items()}

    @model_validator(mode="after")
    def _resolve_quantisation(self) -> Self:
        """Turn ranges into scales and zero points. A float type drops all three, so one sweep can mix types."""
        values = vars(self)
        for name in quantised_tensors(type(self)):
            scale, zero_point, span = keys = [f"{name}_{suffix}" for suffix in quant.SUFFIXES]
            if not self.is_quantised(name):
                values.update(dict.fromkeys(keys))
                continue
            if values[span] is not None:
                if values[scale] is not None or values[zero_point] is not None:
                    raise Conflict(f"give {span}, or {scale} and {zero_point}, not both", *keys)
                derived = self.quant_from_range(name, *values[span])
                per_channel = type(self).model_fields[scale].annotation != float | None
                values[scale] = derived.scales if per_channel else derived.scale
                values[zero_point], values[span] = derived.zero_point, None
            low, high = (dtype := self.dtype_of(name)).limits
            if values[zero_point] is not None and not low <= values[zero_point] <= high:
                raise Conflict(f"{zero_point} must be from {low} to {high} for {dtype}", zero_point, "dtype")
        return self


class ImageOp(Op):
    axis_names = ("image", "channel", "row", "column")
    row_axes: ClassVar[tuple[int, ...]] = (2, 3)

    batch: Size = Field(1, description="images")
    channels: Size = Field(description="input channels")
    height: Size = Field(description="input height")
    width: Size = Field(description="input width")
    layout: Annotated[Layout, choice(Layout)] = Field("NCHW", description="NCHW or NHWC, on the device")

    @property
    def channels_last(self) -> bool:
        return self.layout == "NHWC"

    def image(self, name: str, *shape: int, **details: Any) -> Tensor:
        """A batch of images; without `shape` (channels, height, width), of the input's size."""
        shape = shape or (self.channels, self.height, self.width)
        return self.tensor(name, self.batch, *shape, channels_last=self.channels_last, **details)

    def inputs(self) -> list[Tensor]:
        return [self.image("x")]

    def cuts(self) -> list[Cut]:
        return [self.cut("batch", x=0, y=0)]


@cache
def quantised_tensors(op: type[Op]) -> tuple[str, ...]:
    return tuple(key.removesuffix("_zero_point") for key in op.model_fields if key.endswith("_zero_point"))


@cache
def _defaults(op: type[Op]) -> dict[str, Any]:
    return {key: field.default for key, field in op.model_fields.items()}

"""An op: a kind of layer that a workload can name, with its parameters."""

from functools import cache
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from nnbench.problems.blocks import Cut
from nnbench.problems.ops.quantisation import Quantisable, quantised_tensors
from nnbench.support.schema import Conflict, OptionalFlag, Size, choice
from nnbench.tensors import quant
from nnbench.tensors.dtypes import FLOATS, DType
from nnbench.tensors.tensor import Tensor

Layout = Literal["NCHW", "NHWC"]


class Op(Quantisable):
    """Its fields are its parameters, and each becomes a YAML key, a variable and a column."""

    example: ClassVar[dict[str, Any]] = {}
    """`nnbench run OP` takes these values. They must include each parameter that has no default."""
    takes_float8: ClassVar[bool] = False
    choices: ClassVar[dict[str, tuple[Any, ...]]] = {}
    """These are what `fuzz` draws from, for the parameters whose type does not say."""
    features: ClassVar[tuple[str, ...]] = ()
    """A library is given a case that sets one of these parameters only if its lowering says that it takes that."""

    strided: OptionalFlag = Field(None, description="give a Python kernel its inputs as views into wider tensors")

    @classmethod
    def summary(cls) -> str:
        return (cls.__doc__ or "").strip().partition("\n")[0]

    @classmethod
    @cache
    def optional(cls) -> tuple[str, ...]:
        """Returns the parameters that have no value, and so no macro, unless a case asks for their feature."""
        scaling = [f"{name}_{suffix}" for name in quantised_tensors(cls) for suffix in quant.SUFFIXES]
        usual = cls.model_validate(cls.example).parameters()
        return tuple(key for key in cls.model_fields if key not in usual and key not in scaling)

    @classmethod
    def fitted(cls, sizes: dict[str, Any]) -> dict[str, Any]:
        """Returns what to change among randomly drawn parameters, where sizes must divide or equal each other."""
        return {}

    def unsupported_reason(self) -> str:
        if self.dtype in FLOATS or (self.quantised and self.can_be_quantised()):
            return ""
        if self.dtype.is_float:
            return "" if self.takes_float8 else f"{self.dtype} is for matmul, dense, moe_dense, conv and cast"
        return f"{self.name} has no quantised definition{' for this' * self.quantised}; it takes {', '.join(FLOATS)}"

    def unset(self, **defaults: Any) -> None:
        """Clears, in a validator, each parameter that is at its default or is given `...`, so that it changes no id."""
        vars(self).update({key: None for key, default in defaults.items() if default in (..., getattr(self, key))})

    def require_divides(self, divisor: str, *keys: str) -> None:
        """Refuses, in a validator, a parameter that is no multiple of the parameter `divisor`, if that is set."""
        for key in keys:
            if (by := getattr(self, divisor)) and getattr(self, key) % by:
                raise Conflict(f"{divisor} ({by}) must divide {key} ({getattr(self, key)})", divisor, key)

    def implied(self) -> dict[str, Any]:
        """Returns the values of the parameters that are unset, and whose defaults depend on others."""
        return {}

    def tensor(self, name: str, *shape: int, **details: Any) -> Tensor:
        scaled = self.quant(name) if self.is_quantised(name) else None
        return Tensor(name, shape, self.dtype_of(name), quant=scaled, output=name in self.output_names, **details)

    def parameters(self) -> dict[str, Any]:
        """Returns every parameter that has a value, with the default scales and zero points worked out."""
        values = self._plain()
        values |= {key: each for key, each in self.implied().items() if values[key] is None}
        for name in filter(self.is_quantised, quantised_tensors(type(self))):
            given = self.quant(name)
            values[f"{name}_zero_point"] = given.zero_point
            if len(given.scales) == 1:
                values[f"{name}_scale"] = given.scale
        return {key: value for key, value in values.items() if value is not None}

    def identity(self) -> dict[str, Any]:
        """Returns the parameters that are not at their defaults."""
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
        return {key: value.name if isinstance(value, DType) else value for key, value in vars(self).items()}


class ImageOp(Op):
    axis_names: ClassVar[tuple[str, ...]] = ("image", "channel", "row", "column")
    row_axes: ClassVar[tuple[int, ...]] = (2, 3)
    takes_extremes = True

    batch: Size = Field(1, description="images")
    channels: Size = Field(description="input channels")
    height: Size = Field(description="input height")
    width: Size = Field(description="input width")
    layout: Annotated[Layout, choice(Layout)] = Field("NCHW", description="NCHW or NHWC, on the device")

    @property
    def channels_last(self) -> bool:
        return self.layout == "NHWC"

    @property
    def in_size(self) -> tuple[int, ...]:
        return self.height, self.width

    def image(self, name: str, *shape: int, **details: Any) -> Tensor:
        """Describes a batch of images. Without `shape` (the channels, and then the size), they are as the input's."""
        shape = shape or (self.channels, *self.in_size)
        return self.tensor(name, self.batch, *shape, channels_last=self.channels_last, **details)

    def inputs(self) -> list[Tensor]:
        return [self.image("x")]

    def cuts(self) -> list[Cut]:
        return [self.cut("batch", x=0, y=0)]


@cache
def _defaults(op: type[Op]) -> dict[str, Any]:
    return {key: field.default for key, field in op.model_fields.items()}

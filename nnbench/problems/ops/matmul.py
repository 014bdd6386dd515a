"""Batched matrix multiplication."""

import math
from typing import ClassVar

from pydantic import Field

from nnbench.problems.blocks import Cut
from nnbench.problems.legal import LegalValues
from nnbench.problems.ops.product import ProductOp
from nnbench.support.schema import Flag, Number, Size
from nnbench.tensors import quant
from nnbench.tensors.generate import INTEGER_PEAK
from nnbench.tensors.quant import Quant, Range, Scale, ZeroPoint
from nnbench.tensors.tensor import Array, Arrays, Tensor


class Matmul(ProductOp):
    """y = alpha * a @ b + beta * c, for batch * heads matrices."""

    name = "matmul"
    example: ClassVar = {"m": 1024, "n": 1024, "k": 1024}
    axis_names = ("matrix", "row", "column")

    batch: Size = Field(1, description="independent products")
    heads: Size = Field(1, description="multiplies batch, and stays when batch is overridden")
    m: Size = Field(description="rows of y")
    n: Size = Field(description="columns of y")
    k: Size = Field(description="terms in each sum")
    transpose_a: Flag = Field(False, description="a is stored as [k, m]")
    transpose_b: Flag = Field(False, description="b is stored as [n, k]")
    alpha: Number = Field(1.0, description="factor on the product")
    beta: Number = Field(0.0, description="factor on c, which is an input unless this is 0")
    a_scale: Scale = None
    a_zero_point: ZeroPoint = None
    a_range: Range = None
    b_scale: Scale = None
    b_zero_point: ZeroPoint = None
    b_range: Range = None
    c_scale: Scale = None
    c_zero_point: ZeroPoint = None
    c_range: Range = None
    y_scale: Scale = None
    y_zero_point: ZeroPoint = None
    y_range: Range = None

    @property
    def matrices(self) -> int:
        return self.batch * self.heads

    def inputs(self) -> list[Tensor]:
        a = (self.k, self.m) if self.transpose_a else (self.m, self.k)
        b = (self.n, self.k) if self.transpose_b else (self.k, self.n)
        shapes = {"a": a, "b": b} | ({"c": (self.m, self.n)} if self.beta else {})
        return [self.tensor(name, self.matrices, *shape) for name, shape in shapes.items()]

    def output(self) -> Tensor:
        return self.tensor("y", self.matrices, self.m, self.n)

    def terms(self) -> int:
        return self.k

    def cuts(self) -> list[Cut]:
        whole = dict.fromkeys("abcy", 0)
        return [
            Cut(self.matrices, whole, lambda size: self.model_copy(update={"batch": size, "heads": 1})),
            self.cut("m", a=1 + self.transpose_a, c=1, y=1),
            self.cut("n", b=2 - self.transpose_b, c=2, y=2),
        ]

    def reference(self, values: Arrays) -> Array:
        y = self._product(values["a"], values["b"], self.alpha)
        return y + self.beta * values["c"] if self.beta else y

    def magnitude(self, values: Arrays, y: Array) -> Array:
        return self._product(abs(values["a"]), abs(values["b"]), abs(self.alpha)) + self.staged(values, y)

    def staged(self, values: Arrays, y: Array) -> Array | float:
        return abs(self.beta * values["c"]) if self.beta else 0.0

    def exact_on_integers(self) -> bool:
        largest = (abs(self.alpha) * self.k + abs(self.beta)) * INTEGER_PEAK**2
        whole = abs(self.alpha) == 1 if self.sum_type.is_narrow_float else self.alpha.is_integer()
        return whole and not self.quantised and self.beta.is_integer() and largest <= 2**24

    def gain(self) -> float:
        return super().gain() * math.sqrt(self.k) * max(1.0, abs(self.alpha), abs(self.beta))

    def legal_values(self, tensor: Tensor, together: bool) -> LegalValues:
        along_k = {"a": (2 - self.transpose_a,), "b": (1 + self.transpose_b,), "c": ()}
        return super().legal_values(tensor, together)._replace(row_axes=along_k[tensor.name])

    def output_range(self) -> tuple[float, float]:
        mean, deviation = quant.product_moments(self.offsets("a"), self.offsets("b"), self.k)
        unit = self.alpha * self.quant("a").scale * self.quant("b").scale
        reach = math.hypot(quant.SIGMAS * deviation * unit, 255 * self.beta * self.quant("c").scale)
        return mean * unit - reach, mean * unit + reach

    def default_quant(self, name: str) -> Quant:
        default = super().default_quant(name)
        # A b that is nearly centred keeps long sums near zero, where y's range can hold them.
        return Quant(default.scales, self.dtype_of(name).limits[0] + 127) if name == "b" else default

    def _product(self, a: Array, b: Array, factor: float) -> Array:
        y: Array = (a.swapaxes(1, 2) if self.transpose_a else a) @ (b.swapaxes(1, 2) if self.transpose_b else b)
        y *= factor
        return y

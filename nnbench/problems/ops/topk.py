"""The largest elements of each row."""

import math
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from nnbench.problems.blocks import Cut
from nnbench.problems.legal import LegalValues
from nnbench.problems.ops.shaped import ShapedOp
from nnbench.support.schema import Conflict, Size
from nnbench.tensors.array_api import device_of, namespace, rounded, to_device
from nnbench.tensors.dtypes import FLOAT32, INT32
from nnbench.tensors.tensor import Array, Arrays, Tensor


class TopK(ShapedOp):
    """The k largest elements along the last axis, largest first, and their indices. A tie may go either way."""

    name = "topk"
    uses_array_api = True
    example: ClassVar = {"shape": "4x32000", "k": 50}
    choices: ClassVar = ShapedOp.choices | {"k": (1, 1, 2, 3, 8, 17, 50, 300, 4097)}
    output_names = ("y", "indices")

    k: Size = Field(description="elements that are kept of each row")

    @classmethod
    def fitted(cls, sizes: dict[str, Any]) -> dict[str, Any]:
        return {"k": min(sizes["k"], sizes["shape"][-1])}

    def output(self) -> Tensor:
        return self.tensor("y", *self.shape[:-1], self.k)

    def outputs(self) -> list[Tensor]:
        return [self.output(), Tensor("indices", self.output().shape, INT32, output=True)]

    def can_be_quantised(self) -> bool:
        return False

    def cuts(self) -> list[Cut]:
        return self.cuts_along(range(len(self.shape) - 1), "indices")

    def flops(self) -> int:
        return math.prod(self.shape)

    def reference(self, values: Arrays) -> Arrays:
        xp = namespace(x := values["x"])
        order = xp.argsort(-x, axis=-1)[..., : self.k]
        return {"y": xp.take_along_axis(x, order, axis=-1), "indices": xp.astype(order, xp.float64)}

    def magnitude(self, values: Arrays, y: Any) -> dict[str, Array | float]:
        return {"y": 0.0, "indices": 0.0}

    def only_selects(self) -> bool:
        return True

    def legal_values(self, tensor: Tensor, together: bool) -> LegalValues:
        """A sampler hides the tokens that it has ruled out."""
        return super().legal_values(tensor, together)._replace(masks=(-math.inf,))

    @property
    def has_several_answers(self) -> bool:
        return True

    def accepted(self, values: Arrays, outputs: Arrays) -> Arrays:
        """An index is right if x has y's value there, and no index before it in its row is the same."""
        xp, x = namespace(values["x"]), rounded(values["x"], FLOAT32)
        y, given = (to_device(outputs[name], device_of(x)) for name in self.output_names)
        indices = xp.astype(xp.clip(given, 0, self.shape[-1] - 1), xp.int64)
        order = xp.argsort(indices, axis=-1, stable=True)
        ascending = xp.take_along_axis(indices, order, axis=-1)
        is_first = xp.ones_like(ascending, dtype=xp.bool)
        is_first[..., 1:] = ascending[..., 1:] != ascending[..., :-1]
        is_first = xp.take_along_axis(is_first, xp.argsort(order, axis=-1), axis=-1)
        return {
            "indices": (indices == given) & is_first & (xp.take_along_axis(x, indices, axis=-1) == rounded(y, FLOAT32))
        }

    @model_validator(mode="after")
    def _has_enough(self) -> Self:
        if self.k > self.shape[-1]:
            raise Conflict(f"k must be at most the last size of x, which is {self.shape[-1]}", "k", "shape")
        return self

"""The product of a mixture of experts."""

import math
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from nnbench.problems.blocks import Cut
from nnbench.problems.legal import LegalValues
from nnbench.problems.ops.linear import Linear
from nnbench.problems.unread import InputMask
from nnbench.support import schema
from nnbench.support.schema import Conflict, Size
from nnbench.tensors.array_api import beside, on_host, zeros
from nnbench.tensors.dtypes import INT32
from nnbench.tensors.generate import INTEGER_PEAK
from nnbench.tensors.tensor import Array, Arrays, Tensor

_MOST_EXPERTS = 2**14


class MoeDense(Linear):
    """Each token goes through the dense layers of its own experts: y[t, j] = x[t] @ w[ids[t, j]].T."""

    name = "moe_dense"
    example: ClassVar = {"tokens": 32, "experts": 16, "top_k": 4, "channels": 1024, "out_channels": 512}
    axis_names = ("token", "slot", "column")
    choices: ClassVar = Linear.choices | {"experts": (1, 2, 3, 8, 17), "top_k": (1, 2, 3, 8), "skew": (0, 0, 0.7, 3)}

    tokens: Size = Field(description="rows of x")
    experts: Annotated[int, BeforeValidator(lambda value: schema.integer(value, 1, _MOST_EXPERTS))] = Field(
        description="sets of weights"
    )
    top_k: Size = Field(description="different experts that each token goes to")
    skew: Annotated[float, BeforeValidator(lambda value: schema.number(value, 0, 16))] = Field(
        0.0, description="the nth busiest expert's share goes as n to the power of minus this; 0 for even routing"
    )

    @classmethod
    def fitted(cls, sizes: dict[str, Any]) -> dict[str, Any]:
        return super().fitted(sizes) | {"top_k": min(sizes["top_k"], sizes["experts"])}

    @property
    def rows(self) -> int:
        return self.tokens * self.top_k

    def unsupported_reason(self) -> str:
        if self.w_dtype and not self.compressed_weights:
            return f"a {self.dtype} {self.name} has no weights of {self.w_dtype}"
        return super().unsupported_reason()

    def inputs(self) -> list[Tensor]:
        shape, spread = (self.experts, self.out_channels, self.channels), 2 / math.sqrt(self.channels)
        w = self.tensor("w", *shape, constant=True, spread=spread)
        x, w, *scales = self.stored(self.tensor("x", self.tokens, self.channels), w)
        ids = Tensor("ids", (self.tokens, self.top_k), INT32, bounds=(0, self.experts - 1), structured=True)
        return [x, w, ids, *scales]

    def output(self) -> Tensor:
        return self.tensor("y", self.tokens, self.top_k, self.out_channels)

    def loads(self, skew: float | None = None, experts: int = 0) -> Array:
        """Returns how many tokens each expert gets, from the busiest on. No seed changes that, or the time."""
        weights = np.arange(1, (experts or self.experts) + 1) ** -float(self.skew if skew is None else skew)
        # An expert gets each token at most once, so the busiest are full, and the others share what is left.
        factors = (self.rows - self.tokens * np.arange(len(weights))) / np.cumsum(weights[::-1])[::-1]
        full = int(np.argmax(factors * weights <= self.tokens * (1 + 1e-9)))
        shares = np.minimum(weights * factors[full], self.tokens)
        return np.asarray(np.diff(np.floor(np.cumsum(shares) + 0.5 + 1e-4), prepend=0), int)

    def own_inputs(self, seed: int) -> Arrays:
        random = np.random.default_rng(seed)
        return self._routed(random.permutation(self.experts), self.loads(), random)

    def hard_indices(self) -> dict[str, Arrays]:
        random, last_first = np.random.default_rng(0), np.arange(self.experts)[::-1]
        if self.top_k == self.experts:
            return {}
        fewer = max(self.top_k, self.experts // 2)
        odd_first = np.concatenate([np.arange(1, self.experts, 2), np.arange(0, self.experts, 2)])
        return {
            "ids that send every token to the same experts": self._routed(
                last_first, self.loads(0, self.top_k), random
            ),
            "ids that leave half of the experts with no tokens": self._routed(odd_first, self.loads(1, fewer), random),
        }

    def _routed(self, experts: Array, loads: Array, random: np.random.Generator) -> Arrays:
        """An expert's tokens are neighbours before they are shuffled, so no token gets it twice."""
        ids = np.repeat(experts[: len(loads)], loads).reshape(self.top_k, self.tokens).T
        return {"ids": np.ascontiguousarray(random.permuted(random.permutation(ids), axis=1), np.int32)}

    def unread_parts(self, values: Arrays) -> list[InputMask]:
        idle = ~np.isin(np.arange(self.experts), on_host(values["ids"]))[:, None, None]
        return [("w", idle), ("w_scales", idle)]

    def bytes_moved(self) -> int:
        """It counts only the experts that have tokens."""
        idle = self.experts - int(np.count_nonzero(self.loads()))
        return super().bytes_moved() - sum(each.nbytes for each in self.weights()) * idle // self.experts

    def cuts(self) -> list[Cut]:
        return [self.cut("tokens", x=0, x_scales=0, ids=0, y=0), *self.output_cuts(w=1, w_scales=1, y=2)]

    def reference(self, values: Arrays) -> Array:
        return self.summed(values, lambda each: each)

    def magnitude(self, values: Arrays, y: Array) -> Array:
        return self.summed(values, abs)

    def staged(self, values: Arrays, y: Array) -> Array | float:
        return self.rounded_weights(values)

    def legal_values(self, tensor: Tensor, together: bool) -> LegalValues:
        legal = super().legal_values(tensor, together)
        return legal._replace(row_axes=(2,)) if tensor.constant else legal

    def exact_on_integers(self) -> bool:
        return not (self.compressed_weights or self.scale_block) and self.channels * INTEGER_PEAK**2 <= 2**24

    def summed(self, values: Arrays, changed: Callable[[Array], Array]) -> Array:
        operands, ids = self.dequantised(values), on_host(values["ids"]).astype(int).reshape(-1)
        x = changed(operands["x"])
        y = zeros((self.rows, self.out_channels), x)
        for expert in np.unique(ids):
            rows = beside(np.flatnonzero(ids == expert), x)
            y[rows] = x[rows // self.top_k] @ changed(operands["w"][expert]).T
        return y.reshape(self.tokens, self.top_k, -1)

    @model_validator(mode="after")
    def _has_enough_experts(self) -> Self:
        if self.top_k > self.experts:
            raise Conflict(f"top_k must be at most experts, which is {self.experts}", "top_k", "experts")
        return self

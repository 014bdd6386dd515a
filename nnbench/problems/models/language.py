"""What sets one step of a language model apart: its tokens, and the memory that it needs."""

from dataclasses import dataclass
from typing import Annotated

from nnbench.support.columns import Column


@dataclass(frozen=True)
class LanguageStep:
    step_batch: Annotated[int, Column("The sequences that a language model works on at once.")]
    step_tokens: Annotated[int, Column("The new tokens of each, which is 1 when it decodes.")]
    step_depth: Annotated[int, Column("The tokens that are already in its KV cache.")]
    weights_bytes: Annotated[int, Column("The size of all its weights.")]
    kv_cache_bytes: Annotated[int, Column("The size of its KV cache after the step.")]

    @property
    def tokens(self) -> int:
        return self.step_batch * self.step_tokens

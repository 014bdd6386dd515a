"""How matrix cores want a tile to lie in shared memory."""

from dataclasses import dataclass

from nnbench.kernels.builtin.gemm.code_panels import CodePanels
from nnbench.kernels.builtin.gemm.tiling import StagedOperand
from nnbench.kernels.launch import Feature
from nnbench.kernels.sizes import ceil_div
from nnbench.tensors.dtypes import BFLOAT16, DType

CHUNK_BITS = 128
"""One load moves this many bits."""


@dataclass(frozen=True)
class ChunkedOperand(StagedOperand):
    """In shared memory it lies in chunks of 16 bytes, the same way round as in global memory if the cores allow."""

    pitch: int
    """It counts the chunks from one line to the next."""
    first_chunk: int
    """It is counted within a page, which holds one tile of each operand."""
    panels: CodePanels | None = None
    """If set, it is decoded from these, four lines for each load."""

    @property
    def loads(self) -> int:
        return ceil_div(self.lines * self.loads_per_line, self.local * (4 if self.panels else 1))

    @property
    def chunks(self) -> int:
        return self.lines * self.pitch

    @property
    def interleaved(self) -> bool:
        """Neighbouring lines of four chunks and a spare one would be stored to the same bank."""
        return (self.loads_per_line, self.pitch) == (4, 5) and self.local % 32 == self.lines % 8 == 0


def cooperative_features(dtype: DType) -> tuple[Feature, ...]:
    further = (Feature.BFLOAT16_MATRIX,) if dtype == BFLOAT16 else () if dtype.is_float else (Feature.BYTE_MATRIX,)
    return Feature.COOPERATIVE_MATRIX, *further

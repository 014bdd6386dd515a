"""The kernel that holds a queue while the host fills it."""

from nnbench.kernels.core.builder import Binding, Builder
from nnbench.kernels.core.launch import Launch, Limits
from nnbench.ops import Matmul
from nnbench.ops.dtypes import FLOAT32


def hold_launch(limits: Limits) -> Launch:
    """A launch that does nothing for as many turns of a loop as its `step`."""
    spun = Binding("spun", "spun", FLOAT32, reads=False, writes=True)
    return Builder(Matmul(m=1, n=1, k=1), limits).launch("hold", [spun], 1, 1, step=0)

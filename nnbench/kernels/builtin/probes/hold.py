"""The kernel that holds a queue while the host fills it."""

from nnbench.kernels.builtin.core import Binding, Builder, Kernel
from nnbench.kernels.launch import Launch, Limits
from nnbench.problems.ops import Matmul
from nnbench.tensors.dtypes import FLOAT32


def hold_launch(limits: Limits) -> Launch:
    """Returns a launch that does nothing for as many turns of a loop as its `step`."""
    spun = Binding("spun", "spun", FLOAT32, reads=False, writes=True)
    return Builder(Matmul(m=1, n=1, k=1), limits).launch(Kernel("probes/hold.j2"), [spun], 1, 1, step=0)

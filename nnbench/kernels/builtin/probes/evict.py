"""The kernel that empties a device's caches."""

from nnbench.kernels.builtin.core import Binding, Builder, Kernel
from nnbench.kernels.launch import Launch, Limits
from nnbench.problems.ops import Matmul
from nnbench.tensors.dtypes import INT32


def eviction_launch(nbytes: int, limits: Limits) -> Launch:
    """Returns a launch that reads a whole buffer."""
    builder = Builder(Matmul(m=1, n=1, k=1), limits)
    each, local = (1024, 1) if limits.cpu_vectors else (16, builder.group)
    memory = Binding("memory", "memory", INT32, 4, writes=True)
    return builder.launch(Kernel("probes/evict.j2", each), [memory], nbytes // (16 * each * local), local)

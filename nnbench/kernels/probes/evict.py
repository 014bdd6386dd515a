"""The kernel that empties a device's caches."""

from nnbench.kernels.core.builder import Binding, Builder
from nnbench.kernels.core.launch import Launch, Limits
from nnbench.ops import Matmul
from nnbench.ops.dtypes import INT32


def eviction_launch(nbytes: int, limits: Limits) -> Launch:
    """A launch that reads a whole buffer."""
    builder = Builder(Matmul(m=1, n=1, k=1), limits)
    each, local = (1024, 1) if limits.cpu_vectors else (16, builder.group)
    memory = Binding("memory", "memory", INT32, 4, writes=True)
    return builder.launch("evict", [memory], nbytes // (16 * each * local), local, each=each)

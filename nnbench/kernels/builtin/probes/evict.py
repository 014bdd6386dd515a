"""The kernel that empties a device's caches."""

from nnbench.kernels.builtin.core import Binding, Builder, Kernel
from nnbench.kernels.launch import Launch, Limits
from nnbench.problems.ops import Matmul
from nnbench.tensors.dtypes import INT32


class EvictKernel(Kernel):
    template = "probes/evict.j2"

    loads: int
    """Each work item makes this many loads of 16 bytes."""


def eviction_launch(nbytes: int, limits: Limits) -> Launch:
    """Returns a launch that reads a whole buffer."""
    builder = Builder(Matmul(m=1, n=1, k=1), limits)
    each, local = (1024, 1) if limits.cpu_vectors else (16, builder.group)
    memory = Binding("memory", "memory", INT32, 4, writes=True)
    return builder.launch(EvictKernel(each), [memory], nbytes // (16 * each * local), local)

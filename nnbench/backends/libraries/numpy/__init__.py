"""NumPy on its BLAS, with every array allocated before the timing starts."""

from nnbench.backends.libraries.numpy import layers, shaped  # noqa: F401 - they register their recipes
from nnbench.backends.libraries.numpy.program import NumpyBackend

__all__ = ["NumpyBackend"]

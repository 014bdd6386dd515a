"""NumPy on its BLAS, with every array allocated before the timing starts."""

from nnbench.backends.libraries.numpy import layers  # noqa: F401 - registers its recipes
from nnbench.backends.libraries.numpy.program import NumpyBackend

__all__ = ["NumpyBackend"]

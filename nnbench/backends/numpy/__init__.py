"""NumPy on its BLAS, with every array allocated before the timing starts."""

from nnbench.backends.numpy import layers  # noqa: F401 - registers its recipes
from nnbench.backends.numpy.program import NumpyBackend

__all__ = ["NumpyBackend"]

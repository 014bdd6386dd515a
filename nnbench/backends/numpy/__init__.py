"""NumPy on its BLAS, with every array allocated before the timing starts."""

from nnbench.backends.numpy.program import NumpyBackend

__all__ = ["NumpyBackend"]

"""NumPy on its BLAS, with every array allocated before the timing starts."""

from nnbench.backends.libraries.numpy import layers, products, sequences  # noqa: F401 - they register the lowerings

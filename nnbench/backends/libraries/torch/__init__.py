"""PyTorch at its best: true float32, cuDNN's autotuning, and on CUDA, replayed graphs."""

from nnbench.backends.libraries.torch import attention, layers  # noqa: F401 - they register lowerings

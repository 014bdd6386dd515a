"""PyTorch at its best: true float32, cuDNN's autotuning, and on CUDA, replayed graphs."""

from nnbench.backends.libraries.torch import layers  # noqa: F401 - registers its recipes
from nnbench.backends.libraries.torch.device import Torch

__all__ = ["Torch"]

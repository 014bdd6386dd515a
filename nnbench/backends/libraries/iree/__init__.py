"""IREE: each case is compiled ahead of time from ONNX. Its devices are its drivers'."""

from nnbench.backends.libraries.iree.device import Iree

__all__ = ["Iree"]

"""LiteRT's interpreter, with XNNPACK, on a model that is built in memory."""

from nnbench.backends.libraries.litert.device import LiteRT

__all__ = ["LiteRT"]

"""LiteRT's interpreter, with XNNPACK, on a model that is built in memory."""

from nnbench.backends.libraries.litert import layers  # noqa: F401 - it registers the lowerings

"""Android's Neural Networks API, through a harness on the device."""

from nnbench.backends.libraries.nnapi import functions, layers, weighted  # noqa: F401 - they register the lowerings

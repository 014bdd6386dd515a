"""Android's Neural Networks API, through a harness on the device."""

from nnbench.backends.libraries.nnapi.device import Nnapi

__all__ = ["Nnapi"]

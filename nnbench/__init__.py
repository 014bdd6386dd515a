"""Check and time neural-network layers on every backend of a device. See docs/results.md for this API."""

from typing import TYPE_CHECKING

from nnbench.errors import InputError, NnbenchError
from nnbench.version import __version__

if TYPE_CHECKING:
    from nnbench.api import compare, devices, import_workload, read_results, run

__all__ = ["InputError", "NnbenchError", "__version__", "compare", "devices", "import_workload", "read_results", "run"]


def __getattr__(name: str) -> object:
    """The API needs pandas, which `nnbench --help` and the workers should not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'nnbench' has no attribute {name!r}")
    from nnbench import api

    return getattr(api, name)

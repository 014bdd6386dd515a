"""Check and time neural-network layers on every backend of a device. See docs/results.md for this API."""

from importlib import import_module
from typing import TYPE_CHECKING

from nnbench.support.errors import InputError, NnbenchError
from nnbench.version import __version__

if TYPE_CHECKING:
    from nnbench.api import compare, devices, import_workload, read_results, run
    from nnbench.assertion import check
    from nnbench.kernels.user.python_kernel import PythonKernel

__all__ = [
    "InputError",
    "NnbenchError",
    "PythonKernel",
    "__version__",
    "check",
    "compare",
    "devices",
    "import_workload",
    "read_results",
    "run",
]
_HOMES = {"check": "assertion", "PythonKernel": "kernels.user.python_kernel"}


def __getattr__(name: str) -> object:
    """The API needs pandas, which `nnbench --help` and the workers should not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'nnbench' has no attribute {name!r}")
    return getattr(import_module(f"nnbench.{_HOMES.get(name, 'api')}"), name)

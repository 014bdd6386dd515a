"""Arrays on the host, which are NumPy's, or on a device, which are PyTorch's. The array API serves both alike."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

import numpy as np

from nnbench.support import host
from nnbench.tensors import dtypes
from nnbench.tensors.dtypes import Array, DType

if TYPE_CHECKING:
    import torch

HOST = ""
"""Any other device has PyTorch's name for it, such as cuda:0."""
DEVICE_PIECE = 2**25
"""A GPU works on this many elements at a time, where a core takes as few as stay in its cache."""

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")


class ArrayNamespace(Protocol):
    float32: Any
    float64: Any
    int32: Any
    int64: Any
    uint8: Any
    bool: Any
    linalg: Any
    special: Any

    def __getattr__(self, name: str) -> Callable[..., Array]: ...


def device_of(array: object) -> str:
    """A plain number counts as being on the host."""
    return HOST if isinstance(array, np.ndarray | np.generic | int | float) else str(cast(Any, array).device)


def namespace_on(device: str) -> ArrayNamespace:
    return cast(ArrayNamespace, import_module("array_api_compat.torch") if device else np)


def namespace(array: object) -> ArrayNamespace:
    return namespace_on(device_of(array))


def to_device(array: Array, device: str) -> Array:
    """It keeps its type, and may share its memory. PyTorch and NumPy share only some types, so it crosses as bits."""
    if device_of(array) == device:
        return array
    import torch

    given = cast(Any, array)
    if not device:
        bits = given.detach().resolve_neg().view(getattr(torch, f"int{8 * given.itemsize}"))
        return cast(Array, bits.cpu().numpy().view(dtype_of(array).numpy))
    if not device_of(array):
        given = torch.from_numpy(given.view(f"i{given.itemsize}")).view(getattr(torch, given.dtype.name))
    return cast(Array, given.to(device))


def on_host(array: "Array | torch.Tensor") -> Array:
    return to_device(cast(Array, array), HOST)


def all_on_host(arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name: on_host(each) for name, each in arrays.items()}


def beside(values: Any, other: Array) -> Array:
    """Returns numbers of the host's as an array that can be combined with the `other`."""
    return to_device(np.array(values), device_of(other))


def tensor(values: Array, device: str = "cpu") -> "torch.Tensor":
    """Returns PyTorch's tensor, for code that needs more than the array API."""
    return cast("torch.Tensor", to_device(values, device))


def dtype_of(array: Array) -> DType:
    return dtypes.named(dtypes.usual_name(str(array.dtype)))


def empty(shape: Sequence[int], dtype: DType, device: str) -> Array:
    return namespace_on(device).empty(tuple(shape), dtype=_element_type(dtype, device), device=device or None)


def zeros(shape: Sequence[int], like: Array) -> Array:
    """They have the type and the device of `like`."""
    return namespace(like).zeros(tuple(shape), dtype=like.dtype, device=like.device)


def rounded(values: Array, dtype: DType) -> Array:
    """Converts them to that type, and makes no copy if they have it."""
    return namespace(values).astype(values, _element_type(dtype, device_of(values)), copy=False)


def as_bits(array: Array) -> Array:
    """Views the elements as integers of their size."""
    integer: type[np.integer] = getattr(namespace(array), f"int{8 * array.itemsize}")
    return array.view(integer)


def side_by_side(work: Callable[[_Part], _Result], parts: Sequence[_Part], device: str) -> list[_Result]:
    """The host works on the parts on every core. One part at a time keeps a device busy."""
    return list(map(work, parts)) if device else host.on_every_core(work, parts)


@contextmanager
def device_memory_errors() -> Iterator[None]:
    """Raises MemoryError where a device runs out, as NumPy does where the host does."""
    try:
        yield
    except RuntimeError as error:
        if type(error).__name__ == "OutOfMemoryError":
            raise MemoryError from None
        raise


def _element_type(dtype: DType, device: str) -> Any:
    return getattr(import_module("torch"), dtype.numpy.name) if device else dtype.numpy

"""Runs a reference's operators on one device, whichever it names: as they are, or in float64."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_SHARED_OPERAND = {"mm": 1, "addmm": 2, "convolution": 1, "bmm": None, "baddbmm": None}
"""These are the plain products, each with the position of the operand that all rows of its result use."""
_ASSERTING = ("bernoulli", "multinomial", "poisson", "binary_cross_entropy", "assert_async", "masked_scatter")
_TAKE_ANY_INTEGERS = ("to_copy", "copy", "clone", "cat", "stack", "sum", "eq", "ne", "local_scalar_dense")
_AGREEMENT = 1e-9
"""The host's float64 result and a GPU's differ by less than this share of the largest value."""


class HostFallbackError(Exception):
    """The reference cannot be trusted to a GPU."""


class DeviceMode(TorchDispatchMode):
    """It moves whatever the reference holds or makes to the device."""

    def __init__(self, device: str = "cpu") -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.device = torch.device(device)
        self._on_gpu = self.device.type != "cpu"

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise its first use imports the compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._on_gpu and _may_assert(func, args):
            raise HostFallbackError(f"a failed assertion in {func} would end this process's use of the GPU")
        args, kwargs = tree_map(self._converted, (args, kwargs or {}))
        return self._call(func, args, kwargs)

    def _converted(self, value: Any) -> Any:
        if isinstance(value, torch.device):
            return self.device
        return value.to(self.device) if isinstance(value, torch.Tensor) else value

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Many processors are very slow at products of 16 bits, and a GPU may take TF32 for float32."""
        floats, wide = {each.dtype for each in floats_in(args)}, torch.float64 if self._on_gpu else torch.float32
        if len(floats) != 1 or floats <= {wide, torch.float64} or not is_plain_product(func):
            return func(*args, **kwargs)
        widened = tree_map_only(torch.Tensor, lambda x: x.to(wide) if x.is_floating_point() else x, args)
        return func(*widened, **kwargs).to(*floats)


class Float64Mode(DeviceMode):
    """A cast to 16 or 32 bits is left out, as a kernel may leave it out. One to 8 bits is part of the function."""

    def _converted(self, value: Any) -> Any:
        if isinstance(value := super()._converted(value), torch.dtype):
            return torch.float64 if value in FLOATS else value
        return value.double() if isinstance(value, torch.Tensor) and value.dtype in FLOATS else value

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        return tree_map(self._converted, func(*args, **kwargs))


class HostVerifiedMode(Float64Mode):
    """The host repeats the last row of each product and pointwise operator, so that no driver vouches for itself."""

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        y = super()._call(func, args, kwargs)
        by_rows = is_plain_product(func) or (torch.Tag.pointwise in func.tags and not func._schema.is_mutable)
        if by_rows and not kwargs and torch.is_tensor(y) and y.dtype == torch.float64 and y.ndim and y.numel():
            shared = _SHARED_OPERAND.get(func.overloadpacket.__name__)
            row = func(*(_last_row(x, y, at != shared) if torch.is_tensor(x) else x for at, x in enumerate(args)))
            reach = _AGREEMENT * float(row.nan_to_num(0, 0, 0).abs().max())
            if not torch.allclose(y[-1:].cpu(), row, 0, reach, equal_nan=True):
                raise HostFallbackError(f"the GPU's {func} differs from the host's")
        return y


@contextmanager
def without_cudnn() -> Iterator[None]:
    """Its recurrent layers may take TF32, and candidates rely on it."""
    enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = enabled


def floats_in(values: Any) -> list[torch.Tensor]:
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor) and each.is_floating_point()]


def is_plain_product(func: Any) -> bool:
    return func.overloadpacket.__name__ in _SHARED_OPERAND and not func._schema.is_mutable


def _last_row(operand: torch.Tensor, y: torch.Tensor, by_rows: bool) -> torch.Tensor:
    return (operand[-1:] if by_rows and operand.ndim == y.ndim else operand).cpu()


def _may_assert(func: Any, args: Any) -> bool:
    """Generated inputs may put an index or a probability out of its range."""
    name = func.overloadpacket.__name__.strip("_")
    if name in _ASSERTING:
        return True
    if func.is_view or torch.Tag.pointwise in func.tags or name in _TAKE_ANY_INTEGERS:
        return False
    return any(torch.is_tensor(each) and each.dtype in (torch.int32, torch.int64) for each in tree_leaves(args))

"""A case as the library's tensors and functions, before any of it is sent to a device."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import NamedTuple

from nnbench.support.errors import Unsupported
from nnbench.tensors.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT8
from nnbench.tensors.tensor import Array, Arrays, Tensor

Argument = int | float | str
ABSENT = -1
"""It stands in place of a tensor's index for an operand that is left out."""

TYPES = {FLOAT32: "F32", FLOAT16: "F16", INT32: "S32", UINT8: "QASYMM8", INT8: "QASYMM8_SIGNED"}
_MOST_BYTES = 2**31 - 1
"""The library keeps strides and offsets in 32 bits."""


class AclTensor(NamedTuple):
    tensor: Tensor
    source: Callable[[Arrays], Array] | None
    """It gives the values from the op's inputs. It is None for one that a function writes."""
    whole: bool
    """Whether it is one of the op's own tensors, as that is."""
    per_channel: bool

    @property
    def shared(self) -> bool:
        """Whether the host writes or reads it."""
        return self.whole or self.source is not None

    def description(self) -> list[Argument]:
        tensor, quant = self.tensor, self.tensor.quant
        scales = quant.scales if quant and tensor.dtype != INT32 else ()
        kind = "QSYMM8_PER_CHANNEL" if self.per_channel else TYPES[tensor.dtype]
        flags = int(tensor.channels_last), int(tensor.constant)
        return [kind, *axes(*tensor.device_shape), *flags, quant.zero_point if quant else 0, len(scales), *scales]


@dataclass
class AclGraph:
    method: str
    """The method that a convolution must use. If it is empty, the library chooses."""
    operands: list[AclTensor] = field(default_factory=list)
    functions: list[list[Argument]] = field(default_factory=list)
    schedule: list[int] = field(default_factory=list)
    """The functions that one run calls. One may be called many times."""

    def own(self, tensor: Tensor, per_channel: bool = False) -> int:
        return self._add(AclTensor(tensor, None if tensor.output else itemgetter(tensor.name), True, per_channel))

    def derived(self, tensor: Tensor, source: Callable[[Arrays], Array], per_channel: bool = False) -> int:
        return self._add(AclTensor(tensor, source, False, per_channel))

    def temporary(self, like: Tensor, *shape: int) -> int:
        """Without a shape, it has the same one, in NCHW."""
        tensor = replace(like, shape=shape or like.shape, channels_last=False, constant=False, output=False)
        return self._add(AclTensor(tensor, None, False, False))

    def define(self, name: str, *arguments: Argument) -> int:
        """The arguments are in the order in which `harness/functions.h` takes them."""
        self.functions.append([name, *(int(each) if isinstance(each, bool) else each for each in arguments)])
        return len(self.functions) - 1

    def call(self, name: str, *arguments: Argument) -> None:
        self.schedule.append(self.define(name, *arguments))

    def _add(self, operand: AclTensor) -> int:
        if (tensor := operand.tensor).nbytes > _MOST_BYTES:
            raise Unsupported(f"the library cannot address {tensor.name}, which has 2 GiB or more")
        self.operands.append(operand)
        return len(self.operands) - 1


def axes(*numbers: int) -> list[int]:
    """Returns a shape or a position as the library counts axes: from the fastest."""
    return [len(numbers), *reversed(numbers)]

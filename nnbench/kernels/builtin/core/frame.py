"""What a kernel's template is given: the frame of its launch, and its own parameters."""

from dataclasses import dataclass

from nnbench.kernels.builtin.core.binding import Binding
from nnbench.kernels.launch import Feature, Limits
from nnbench.tensors.dtypes import DType


class Kernel:
    """A template, and the arguments that its macro `source` takes after the frame."""

    def __init__(self, template: str, *arguments: object, **keywords: object) -> None:
        """The path is relative to `kernels/builtin/`. The file's name is also the entry point's."""
        self.template, self.arguments, self.keywords = template, arguments, keywords


@dataclass(frozen=True)
class Frame:
    """What is said of every launch, whatever its kernel. See `kernel.j2`."""

    entry: str
    limits: Limits
    bindings: tuple[Binding, ...]
    sum_dtype: DType
    items: int
    """It counts the work items that have work. The last group may hold more."""
    local: int
    groups: int
    grid: tuple[int, int]
    """The groups are folded into this many columns and rows."""
    stepped: bool
    options: tuple[str, ...]
    needs: tuple[Feature, ...]

    @property
    def scalar(self) -> str:
        return self.sum_dtype.kind

    @property
    def output_width(self) -> int:
        """It is the width of the last binding, through which a kernel stores."""
        return self.bindings[-1].width

    @property
    def span(self) -> int:
        """Each work item of a streaming kernel has this many elements."""
        return self.output_width * self.limits.streamed_vectors

    def binds(self, role: str) -> bool:
        return any(binding.role == role for binding in self.bindings)

    def width(self, role: str) -> int:
        return {x.role.removesuffix("_codes"): x.decoded_width or x.width for x in self.bindings}[role]

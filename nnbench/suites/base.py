"""What every format of a problem gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast

from pydantic import BaseModel, ValidationError

from nnbench.kernels.user.function import Function
from nnbench.problems.user_code import Code, module_of
from nnbench.support import document, schema
from nnbench.support.errors import InputError

if TYPE_CHECKING:
    from nnbench.problems.pytorch.describe import Specification
    from nnbench.problems.pytorch.reference import Reference

_Model = TypeVar("_Model", bound=BaseModel)
Sizes = dict[str, object]
NAMED_BY_FOLDER = ("definition", "task")
"""Every problem of some suites is in a file with such a stem."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ProblemFile(ABC):
    """One case of a problem. None of its code runs until it is called."""

    candidate_suffixes: ClassVar[tuple[str, ...]] = (".py",)
    """In a folder, only such files are taken as its candidates."""
    own_stems: ClassVar[tuple[str, ...]] = ()
    """Files of these names that lie beside it are its own parts, and no candidates."""

    file: str
    name: str
    seed: int
    listed: Sizes = field(default_factory=dict)
    """It has the values that the file gives this case, and not the problem's others."""
    replaced: Sizes = field(default_factory=dict)

    def __call__(self, device: str) -> "Reference":
        from nnbench.problems.pytorch.reference import load

        return load(lambda on: self.specification(on)._replace(device=on), self.reference().file, device)

    @property
    def path(self) -> Path:
        """It is kept as text, since each Path in a job is sent to a cluster's hosts as a file."""
        return Path(self.file)

    def resized(self, sizes: Mapping[str, object]) -> Self:
        return replace(self, replaced=self.replaced | dict(sizes))

    def sizes(self) -> Sizes:
        return self.listed | self.replaced

    def free_sizes(self) -> Sizes:
        """Returns the sizes that a candidate should not rely on, and that `debug` may therefore shrink."""
        return {name: each for name, each in self.sizes().items() if name in self.listed and name != "seed"}

    def dtype(self) -> str:
        """It is empty unless it is known without running the file."""
        return ""

    @abstractmethod
    def settable(self) -> Collection[str]:
        """Returns the names that `resized` takes."""

    @abstractmethod
    def content(self) -> object:
        """Returns, for a hash, all that decides the case besides its reference. Bad sizes raise InputError."""

    @abstractmethod
    def reference(self) -> Function: ...

    @abstractmethod
    def candidate(self, path: Path) -> Function: ...

    @abstractmethod
    def specification(self, device: str) -> "Specification":
        """It may make the inputs on the device where the reference is to run, or anywhere else."""


def function_of(code: Code, name: str) -> Callable[..., Any]:
    if not callable(found := getattr(module_of(code), name, None)):
        raise ValueError(f"it defines no function {name}; add it")
    return cast(Callable[..., Any], found)


def read_code(path: Path) -> Code:
    return Code(str(path), read_text(path).replace("\r\n", "\n").encode())


def read_text(path: Path) -> str:
    document.require_regular(path, str(path))
    return document.read_text(path)


def from_json(model: type[_Model], text: str, place: object) -> _Model:
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        message = schema.explain(first := error.errors()[0], model)[0]
        broken = f"not valid JSON: {message}; check its brackets, commas and quotes"
        raise InputError(f"{place}: {broken if first['type'] == 'json_invalid' else message}") from None

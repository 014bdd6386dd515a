"""FlashInfer-Bench's and SOL-ExecBench's problems: a definition in JSON, and its workloads in JSON Lines."""

import hashlib
import io
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, NonNegativeInt, model_validator

from nnbench.kernels.user.dependencies import dependencies
from nnbench.kernels.user.expression import evaluate
from nnbench.kernels.user.function import Function
from nnbench.problems.user_code import Code
from nnbench.suites import solution
from nnbench.suites.base import ProblemFile, from_json, read_code, read_text
from nnbench.suites.solution import DefinitionFunction, DefinitionSignature
from nnbench.support import schema
from nnbench.support.errors import InputError, shown
from nnbench.tensors.dtypes import FLOATS
from nnbench.workload.faults import reading, reported_at
from nnbench.workload.reader import MAX_CASES, too_many_cases

if TYPE_CHECKING:
    from nnbench.problems.pytorch.describe import Specification


_AxisType = Literal["const", "var", "expr"]
_InputType = Literal["random", "scalar", "safetensors", "custom"]


class Axis(BaseModel):
    type: Annotated[_AxisType, schema.choice(_AxisType)]
    value: NonNegativeInt | None = None
    expression: str = ""


class TensorSpec(BaseModel):
    shape: list[str] | None
    """It names axes, and is None for a plain number."""
    dtype: str


class Definition(BaseModel):
    name: schema.Text
    axes: dict[str, Axis]
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    reference: str
    constraints: list[str] | None = None
    custom_inputs_entrypoint: str | None = None


class InputSpec(BaseModel):
    """It says where an input's values come from."""

    type: Annotated[_InputType, schema.choice(_InputType)] = "random"
    value: bool | int | float | None = None
    path: str = ""
    tensor_key: str = ""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.type == "scalar" and self.value is None) or (self.type == "safetensors" and not self.path):
            raise ValueError(f"it has no {'value' if self.type == 'scalar' else 'path'}; add one")
        return self


class _Workload(BaseModel):
    axes: dict[str, NonNegativeInt]
    inputs: dict[str, InputSpec] = {}

    @model_validator(mode="before")
    @classmethod
    def _of_trace(cls, line: Any) -> Any:
        """FlashInfer-Bench stores a workload as a trace that has no solution."""
        return line.get("workload", line) if isinstance(line, dict) else line


def read(path: Path, seed: int) -> list[ProblemFile]:
    definition, found = from_json(Definition, read_text(path), path), list[ProblemFile]()
    variable = [name for name, each in definition.axes.items() if each.type == "var"]
    file = next(filter(Path.exists, _workload_files(path)), None)
    lines = enumerate(io.StringIO(read_text(file), newline=None), 1) if file else ()
    for place, line in [(f"{file}:{at}", line) for at, line in lines if line.strip()] or [(str(path), '{"axes": {}}')]:
        if len(found) >= MAX_CASES:
            raise too_many_cases(place)
        workload = from_json(_Workload, line, place)
        for kind, names, known in (
            ("axis", workload.axes, definition.axes),
            ("input", workload.inputs, definition.inputs),
        ):
            if unknown := next((each for each in names if each not in known), None):
                raise InputError(f"{place}: {path} has no {kind} {shown(unknown)}; use {', '.join(known)}")
        input_specs = {name: workload.inputs.get(name, InputSpec()) for name in definition.inputs}
        listed = {name: workload.axes[name] for name in variable if name in workload.axes}
        stored = _stored_files(input_specs, file or path)
        parts: dict[str, Any] = {"definition": definition, "input_specs": input_specs, "place": place, "listed": listed}
        found.append(DefinitionFile(file=str(path), name=definition.name, seed=seed, stored=stored, **parts))
    return found


def _workload_files(path: Path) -> Iterator[Path]:
    yield path.with_suffix(".jsonl")
    if path.stem.lower() == "definition":
        yield path.with_name("workload.jsonl")
    for folder in (whole := path.absolute()).parents:
        if folder.name == "definitions":
            yield (folder.with_name("workloads") / whole.relative_to(folder)).with_suffix(".jsonl")


def _stored_files(input_specs: dict[str, InputSpec], workloads: Path) -> dict[str, Path]:
    """A path starts at the root of the data set, which is some folder above the workloads."""
    folders = [Path.cwd(), *reversed(workloads.absolute().parents)]  # the last that has it wins
    places = (
        (name, folder / x.path) for name, x in input_specs.items() if x.type == "safetensors" for folder in folders
    )
    return {name: each for name, each in places if os.path.isfile(each)}


@dataclass(frozen=True, eq=False, kw_only=True)
class DefinitionFile(ProblemFile):
    candidate_suffixes = (".json",)

    definition: Definition
    input_specs: dict[str, InputSpec]
    stored: dict[str, Path]
    """It has the file of each input that has one. A file that is missing costs only the rows that need it."""
    place: str

    def settable(self) -> Collection[str]:
        return [name for name, each in self.definition.axes.items() if each.type != "expr"]

    def dtype(self) -> str:
        floats = [each.name for each in FLOATS]
        return next((x.dtype for x in self.definition.inputs.values() if x.shape and x.dtype in floats), "")

    def axes(self) -> dict[str, int]:
        declared = self.definition.axes
        given = {name: x.value for name, x in declared.items() if x.type == "const"} | self.sizes()
        axes: dict[str, int] = {}
        for name in sorted(declared, key=lambda name: declared[name].type == "expr"):
            if name in self.settable() and given.get(name) is None:
                raise InputError(f"{self.place}: no workload gives the axis {name} a size; add -s {name}=N")
            with reported_at(f"{self.place}: {name}"):
                axes[name] = schema.integer(
                    given[name] if name in given else int(evaluate(declared[name].expression, axes))
                )
        for constraint in self.definition.constraints or ():
            with suppress(ValueError):  # it may be about the values of an input
                if not evaluate(constraint, axes):
                    raise InputError(
                        f"{self.place}: the sizes break the constraint {constraint}; set its other axes too"
                    )
        return axes

    def content(self) -> object:
        axes, tensors = self.axes(), self.definition.inputs | self.definition.outputs
        if unknown := next((axis for each in tensors.values() for axis in each.shape or () if axis not in axes), None):
            raise InputError(f"{self.path}: a shape has the axis {shown(unknown)}; add it to axes")
        input_specs = [(x.type, x.value, x.tensor_key) for x in self.input_specs.values()]
        stored = {name: _digest(each) for name, each in self.stored.items()}
        declared = [(name, each.shape, each.dtype) for name, each in tensors.items()]
        return axes, declared, input_specs, stored, self.definition.custom_inputs_entrypoint

    def reference(self) -> DefinitionFunction:
        code = Code(f"{self.path}#reference", self.definition.reference.encode())
        return DefinitionFunction(
            code, "run", dependencies=dependencies(*code), signature=self._signature(), is_reference=True
        )

    def candidate(self, path: Path) -> Function:
        if path.suffix.lower() == ".json":
            return solution.read(path).function(self._signature())
        code = read_code(path)
        return DefinitionFunction(code, "run", dependencies=dependencies(*code), signature=self._signature())

    def specification(self, device: str) -> "Specification":
        from nnbench.suites.definition_inputs import specification

        return specification(self)

    def _signature(self) -> DefinitionSignature:
        outputs = self.definition.outputs
        return DefinitionSignature(
            len(self.definition.inputs), tuple(outputs), tuple(each.dtype for each in outputs.values())
        )


def _digest(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

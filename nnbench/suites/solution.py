"""A definition's solution: JSON that holds its sources, and says how they are built and called."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel

from nnbench.kernels.launch import digest_of
from nnbench.kernels.user.dependencies import Dependency, dependencies
from nnbench.kernels.user.function import Function
from nnbench.problems.user_code import Code, CodeFault, describe
from nnbench.suites.base import from_json, read_text
from nnbench.suites.sources import SourceTree, inner_path
from nnbench.support.errors import CompileError, InputError, WrongOutput, shown
from nnbench.workload.faults import reported_at

_CUDA, _CPP = (".cu",), (".cpp", ".cc", ".cxx", ".c")


class DefinitionSignature(NamedTuple):
    inputs: int
    outputs: tuple[str, ...]
    dtypes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class DefinitionFunction(Function):
    """It takes a definition's inputs in order. Once it is adapted, it returns the outputs by name."""

    signature: DefinitionSignature
    is_reference: bool = False
    fills: bool | None = None
    """It says whether its last arguments are the outputs. With None, the number of its parameters tells."""

    def adapted(self, function: Callable[..., Any]) -> Callable[..., Any]:
        import torch

        from nnbench.problems.pytorch.calling import DestinationPassing

        inputs, names, _ = self.signature
        if self.fills or (self.fills is None and not self.is_reference and _needed_arguments(function) > inputs):
            return DestinationPassing(function, names)
        dtypes = {name: getattr(torch, each) for name, each in zip(names, self.signature.dtypes, strict=True)}

        @wraps(function)
        def run(*arguments: Any) -> dict[str, Any]:
            returned = function(*arguments)
            if isinstance(returned, dict):
                returned = [returned[name] for name in names if name in returned]
            results = returned if isinstance(returned, tuple | list) else [returned] * (returned is not None)
            if len(results) != len(names):
                raise WrongOutput(f"it must return {', '.join(names)}")
            named = dict(zip(names, results, strict=True))
            return (
                {name: torch.as_tensor(x).to(dtypes[name]) for name, x in named.items()} if self.is_reference else named
            )

        return run


def _needed_arguments(function: Callable[..., Any]) -> int:
    parameters = inspect.signature(function).parameters.values()
    return sum(x.default is x.empty and x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD) for x in parameters)


class _CompileOptions(BaseModel, frozen=True):
    cflags: tuple[str, ...] = ()
    cuda_cflags: tuple[str, ...] = ("-O3", "--use_fast_math")
    ld_flags: tuple[str, ...] | None = None


class _BuildSpec(BaseModel, frozen=True):
    entry_point: str
    languages: tuple[str, ...] = ()
    """Only SOL-ExecBench has this, and its binding is PyTorch's. FlashInfer-Bench's is TVM's, unless it says so."""
    binding: Literal["torch", "tvm-ffi"] | None = None
    destination_passing_style: bool = True
    compile_options: _CompileOptions | None = None


class _SourceFile(BaseModel):
    path: Annotated[str, AfterValidator(inner_path)]
    content: str | None = None
    """Without it, the file lies beside the solution."""


class _SolutionSchema(BaseModel):
    definition: str
    spec: _BuildSpec
    sources: list[_SourceFile]


class Solution(NamedTuple):
    file: str
    definition: str
    spec: _BuildSpec
    sources: SourceTree
    entry_file: str
    entry: str

    def function(self, signature: DefinitionSignature) -> Function:
        code = Code(self.file, dict(self.sources.files)[self.entry_file].encode())
        python = [text for name, text in self.sources.files if name.endswith(".py")]
        installed = {x for text in python for x in dependencies(code.file, text.encode()) if not x.path}
        made_of = Dependency("spec", "", digest_of(self.spec.model_dump())), *self.sources.dependencies()
        parts: dict[str, Any] = {"signature": signature, "fills": self.spec.destination_passing_style, "solution": self}
        return _SolutionFunction(code, self.entry, dependencies=(*made_of, *sorted(installed)), **parts)


def read(path: Path) -> Solution:
    written = from_json(_SolutionSchema, read_text(path), path)
    files = {}
    for each in written.sources:
        beside = path.parent / each.path
        files[each.path] = each.content or (read_text(beside) if each.content is None or beside.exists() else "")
    file, _, entry = written.spec.entry_point.partition("::")
    with reported_at(f"{path}: spec.entry_point"):
        if (file := inner_path(file)) not in files:
            raise InputError(f"{path}: spec.entry_point: {shown(file)} is none of the sources; write FILE::FUNCTION")
    return Solution(str(path), written.definition, written.spec, SourceTree(tuple(files.items())), file, entry or "run")


@dataclass(frozen=True, kw_only=True)
class _SolutionFunction(DefinitionFunction):
    solution: Solution

    @property
    def file(self) -> str:
        return str(self.solution.sources.folder / self.solution.entry_file)

    def defined(self) -> dict[str, Any]:
        try:
            module = self._imported() if self.solution.entry_file.endswith(".py") else self._compiled()
        except CompileError:
            raise
        except (Exception, SystemExit) as error:
            raise CodeFault(describe(error, self.file)) from error
        return {name: getattr(module, name, None) for name in (*dir(module), self.entry)}

    def _imported(self) -> Any:
        """Its files may import each other as a package does, or by their plain names."""
        self.solution.sources.make_importable()
        folder = self.solution.sources.folder
        sys.path.append(str(folder.parent))
        return import_module(".".join((folder.name, *PurePosixPath(self.solution.entry_file).with_suffix("").parts)))

    def _compiled(self) -> Any:
        spec, folder = self.solution.spec, self.solution.sources.write()
        paths = [str(folder / name) for name, _ in self.solution.sources.files if name.endswith(_CPP + _CUDA)]
        flags, cuda = (
            spec.compile_options or _CompileOptions(cuda_cflags=()),
            any(each.endswith(_CUDA) for each in paths),
        )
        options: dict[str, Any] = {
            "extra_cflags": list(flags.cflags),
            "extra_cuda_cflags": list(flags.cuda_cflags),
            "extra_ldflags": ["-lcuda"] * cuda if flags.ld_flags is None else list(flags.ld_flags),
            "extra_include_paths": [str(folder)],
        }
        name = f"{folder.name}_{digest_of(spec.model_dump())}"
        try:
            if (spec.binding or ("torch" if spec.languages else "tvm-ffi")) == "torch":
                return import_module("torch.utils.cpp_extension").load(name, paths, **options)
            library = import_module("tvm_ffi.cpp").build(name, sources=paths, **options)
            return import_module("tvm_ffi").load_module(library)
        except ModuleNotFoundError as error:
            fix = "pip install apache-tvm-ffi" if error.name == "tvm_ffi" else "install it"
            raise CompileError(f"{self.code.file}: it is built with {error.name}; {fix}") from None
        except (RuntimeError, OSError) as error:
            raise CompileError(f"{self.code.file}: {error}") from None

"""GPU MODE's tasks: `task.yml` lists the files and the cases, and a candidate defines `custom_kernel(data)`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from nnbench.kernels.user.dependencies import dependencies
from nnbench.kernels.user.function import Function
from nnbench.problems.user_code import Code
from nnbench.suites.base import ProblemFile, Sizes, function_of, read_code, read_text
from nnbench.suites.sources import SourceTree, inner_path
from nnbench.support import document
from nnbench.support.document import YamlNode
from nnbench.workload.faults import reported_at

if TYPE_CHECKING:
    from nnbench.problems.pytorch.describe import Specification

_REFERENCE = "reference.py"
_NOT_MODULES = ("submission.py", "eval.py")


def read(path: Path, seed: int) -> list[ProblemFile]:
    document.require_regular(path, str(path))
    fields, files = (root := document.load(path)).fields("a task"), dict[str, Path]()
    for node in fields["files"].items("files") if "files" in fields else ():
        if not {"name", "source"} <= (file := node.fields("a file")).keys():
            raise node.error("a file needs a name and a source")
        with reported_at(node.place):
            files[inner_path(str(file["name"].value))] = path.parent / str(file["source"].value)
    cases = [_arguments(each) for key in ("tests", "benchmarks") if key in fields for each in fields[key].items(key)]
    if _REFERENCE not in files or not cases:
        raise root.error(f"a task needs {_REFERENCE} among its files, and tests or benchmarks; add them")
    modules = {name: each for name, each in files.items() if name.endswith(".py") and name not in _NOT_MODULES}
    sources = SourceTree(tuple((name, read_text(each)) for name, each in modules.items()))
    name, code = path.absolute().parent.name, read_code(files[_REFERENCE])
    return [_TaskFile(file=str(path), name=name, seed=seed, listed=each, code=code, sources=sources) for each in cases]


def _arguments(case: YamlNode) -> Sizes:
    if not isinstance(case.value, dict):
        raise case.error("a test or a benchmark must be a mapping of `key: value` pairs")
    return {name: _typed(each) for name, each in case.value.items()}


def _typed(node: YamlNode) -> object:
    if isinstance(node.value, list):
        return [_typed(each) for each in node.value]
    if isinstance(node.value, dict):
        return _arguments(node)
    try:
        typed = node.value if node.quoted else yaml.safe_load(node.value)
    except (yaml.YAMLError, ValueError):
        return node.value
    return typed if isinstance(typed, int | float | None) else node.value


@dataclass(frozen=True, kw_only=True)
class _TaskFunction(Function):
    sources: SourceTree

    def defined(self) -> dict[str, Any]:
        self.sources.make_importable()
        return super().defined()

    def adapted(self, function: Callable[..., Any]) -> Callable[..., Any]:
        from nnbench.suites.gpu_mode_inputs import with_scratch

        return with_scratch(function)


@dataclass(frozen=True, eq=False, kw_only=True)
class _TaskFile(ProblemFile):
    own_stems = ("reference", "task", "eval", "utils")

    code: Code
    sources: SourceTree

    def settable(self) -> Collection[str]:
        return self.listed

    def content(self) -> object:
        """Cases that differ only in their seeds are one, since each is checked on many inputs."""
        return repr(self.free_sizes())

    def reference(self) -> Function:
        return self._kernel(self.code, "ref_kernel")

    def candidate(self, path: Path) -> Function:
        return self._kernel(read_code(path), "custom_kernel")

    def specification(self, device: str) -> "Specification":
        import torch

        from nnbench.problems.pytorch.describe import Specification
        from nnbench.suites.gpu_mode_inputs import generated, with_scratch

        undo = self.sources.make_importable()
        try:
            generate, kernel = (function_of(self.code, name) for name in ("generate_input", "ref_kernel"))
            torch.default_generator.manual_seed(self.seed)
            data = generated(generate, self.sizes())
        finally:
            undo()
        return Specification(with_scratch(kernel), (data,), {}, self.seed)

    def _kernel(self, code: Code, entry: str) -> Function:
        made_of = *dependencies(*code), *self.sources.dependencies()
        return _TaskFunction(code, entry, dependencies=made_of, sources=self.sources)

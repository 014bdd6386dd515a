"""KernelBench's files: a problem defines `Model` and its inputs, and a candidate defines `ModelNew`."""

import ast
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle

from nnbench.kernels.user.dependencies import dependencies
from nnbench.kernels.user.expression import evaluate
from nnbench.kernels.user.function import Function
from nnbench.problems.user_code import Code, describe, module_of
from nnbench.suites.base import ProblemFile, Sizes, read_code
from nnbench.support.errors import InputError

if TYPE_CHECKING:
    from nnbench.problems.pytorch.describe import Specification

_REFERENCE, _CANDIDATE = "Model", "ModelNew"
_NEEDED = (_REFERENCE, "get_inputs", "get_init_inputs")


def read(path: Path, seed: int) -> list[ProblemFile]:
    defined = _defined(code := read_code(path))
    if missing := [each for each in _NEEDED if each not in defined]:
        raise InputError(f"{path}: defines no {missing[0]}; a problem needs {', '.join(_NEEDED)}")
    return [_KernelBenchFile(file=str(path), name=path.stem, seed=seed, code=code)]


@dataclass(frozen=True, eq=False, kw_only=True)
class _KernelBenchFile(ProblemFile):
    code: Code

    def settable(self) -> Collection[str]:
        return [*_sizes_of(self.code), "dtype"]

    def sizes(self) -> Sizes:
        return {name: each for name, each in self.replaced.items() if name != "dtype"}

    def free_sizes(self) -> Sizes:
        """A size that the file derives from another must go on following it."""
        literals: Sizes = {}
        for statement in _statements(self.code):
            names = list(_assigned(statement))
            literals = {name: each for name, each in literals.items() if name not in names}
            if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
                with suppress(ValueError, TypeError):
                    value = _constant(statement.value)
                    unpacked = isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Tuple)
                    literals |= dict(zip(names, value, strict=True)) if unpacked else dict.fromkeys(names, value)
        return literals | self.sizes()

    def dtype(self) -> str:
        """The module and the inputs are converted to it."""
        return str(self.replaced.get("dtype", ""))

    def content(self) -> object:
        return self.dtype()

    def reference(self) -> Function:
        code = _resized(self.code, self.sizes())
        return Function(code, _REFERENCE, dependencies=dependencies(*code))

    def candidate(self, path: Path) -> Function:
        code = read_code(path)
        with suppress(InputError):  # its own row reports a fault in it
            code = _resized(code, self.sizes())
        return Function(code, _CANDIDATE, dependencies=dependencies(*code))

    def specification(self, device: str) -> "Specification":
        import torch
        from torch.utils._pytree import tree_map_only

        from nnbench.problems.pytorch.describe import Specification, constructed

        names = vars(module_of(self.reference().code))
        torch.default_generator.manual_seed(self.seed)
        constructor = cloudpickle.dumps((names["get_init_inputs"](), self.seed, self.dtype()))
        module = constructed(names[_REFERENCE], constructor)
        with (
            torch.device(device or "cpu") as place,
            torch.random.fork_rng([place] * (place.type == "cuda"), bool(device)),
        ):
            if place.type == "cuda":
                torch.cuda.default_generators[place.index].manual_seed(self.seed)
            inputs = tuple(names["get_inputs"]())
        if dtype := self.dtype() and getattr(torch, self.dtype()):
            inputs = tree_map_only(torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, inputs)
        return Specification(module, inputs, {}, self.seed, constructor)


def _constant(node: ast.expr) -> Any:
    """It may be worked out from numbers, as `128 * 256` is."""
    return tuple(map(_constant, node.elts)) if isinstance(node, ast.Tuple) else evaluate(ast.unparse(node), {})


def _defined(code: Code) -> set[str]:
    """Returns the names that the file defines or imports at its top level, without running it."""
    kinds = ast.FunctionDef, ast.ClassDef
    nodes = [
        node
        for statement in _statements(code)
        for node in ([statement] if isinstance(statement, kinds) else ast.walk(statement))
    ]
    named = {node.name for node in nodes if isinstance(node, kinds)}
    return named | {x.asname or x.name for x in nodes if isinstance(x, ast.alias)} | set(_sizes_of(code))


def _sizes_of(code: Code) -> list[str]:
    return list(dict.fromkeys(name for statement in _statements(code) for name in _assigned(statement)))


def _resized(code: Code, sizes: Mapping[str, object]) -> Code:
    """Sets each size again wherever the file sets it, so that what is derived from it follows. No line moves."""
    lines = code.source.splitlines(keepends=True)
    for statement in reversed(_statements(code) if sizes else []):
        added = "".join(f"; {name} = {sizes[name]!r}" for name in _assigned(statement) if name in sizes)
        at, end = (statement.end_lineno or 1) - 1, statement.end_col_offset
        lines[at] = lines[at][:end] + added.encode() + lines[at][end:]
    return code._replace(source=b"".join(lines))


def _statements(code: Code) -> list[ast.stmt]:
    try:
        return ast.parse(code.source, code.file).body
    except (SyntaxError, ValueError) as error:
        raise InputError(describe(error, code.file)) from None


def _assigned(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                yield node.id

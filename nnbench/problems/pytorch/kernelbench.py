"""KernelBench's files: a problem defines `Model` and its inputs, and a candidate defines `ModelNew`."""

import ast
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import cloudpickle

from nnbench.problems.user_code import Code, describe, module_of
from nnbench.support.errors import InputError

if TYPE_CHECKING:
    from nnbench.problems.pytorch.describe import Specification
    from nnbench.problems.pytorch.reference import Reference

REFERENCE, CANDIDATE = "Model", "ModelNew"
PROBLEM_NAMES = (REFERENCE, "get_inputs", "get_init_inputs")


class ProblemFile(NamedTuple):
    """Calling it runs the file."""

    code: Code
    seed: int
    dtype: str
    """The module and the inputs are converted to this type, if there is one."""

    def __call__(self) -> "Reference":
        from nnbench.problems.pytorch.reference import Reference

        return Reference(self._specification, self.code.file)

    def _specification(self) -> "Specification":
        import torch
        from torch.utils._pytree import tree_map_only

        from nnbench.problems.pytorch.describe import Specification, constructed

        names = vars(module_of(self.code))
        torch.default_generator.manual_seed(self.seed)
        constructor = cloudpickle.dumps((names["get_init_inputs"](), self.seed, self.dtype))
        module = constructed(names[REFERENCE], constructor)
        inputs = tuple(names["get_inputs"]())
        if dtype := self.dtype and getattr(torch, self.dtype):
            inputs = tree_map_only(torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, inputs)
        return Specification(module, inputs, {}, self.seed, constructor)


def defined(code: Code) -> set[str]:
    """Returns the names that the file defines or imports at its top level, without running it."""
    kinds = ast.FunctionDef, ast.ClassDef
    nodes = [
        node
        for statement in _statements(code)
        for node in ([statement] if isinstance(statement, kinds) else ast.walk(statement))
    ]
    named = {node.name for node in nodes if isinstance(node, kinds)}
    return named | {x.asname or x.name for x in nodes if isinstance(x, ast.alias)} | set(sizes_of(code))


def sizes_of(code: Code) -> list[str]:
    return list(dict.fromkeys(name for statement in _statements(code) for name in _assigned(statement)))


def resized(code: Code, sizes: Mapping[str, object]) -> Code:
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

"""Mechanical changes to the source of a function."""

import ast
import copy
import inspect
import warnings
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from benchmarks.mutation import kernels, serving_kernels

Kernel = Callable[..., Any]

_OPERATORS: dict[type, type] = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult}
_OPERATORS |= {ast.FloorDiv: ast.Mod, ast.Mod: ast.FloorDiv, ast.BitAnd: ast.BitOr}
_COMPARISONS: dict[type, type] = {ast.Lt: ast.LtE, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
_OPPOSITES = {"maximum": "minimum", "minimum": "maximum", "max": "min", "rint": "floor", "floor": "ceil"}
_FINITE_FLOORS = ("0.0", "-1e4", "-1e9", "-1e30")
_CALLERS = {"activation": "elementwise", "window": "pool", "slice_": "slice", "volume_window": "volume_pool"}
_CALLERS |= dict.fromkeys(("half", "nibbles", "small_floats", "k_quants", "decoded"), "blocked_dense")
"""The mutants of each of these functions are tried on another's cases."""


class Mutant(NamedTuple):
    name: str
    """It is that of the kernel, under which its cases are listed."""
    kind: str
    change: str
    kernel: Kernel


def sound(name: str, names: dict[str, Any] | None = None) -> Kernel:
    kernel: Kernel = (names or vars(kernels) | vars(serving_kernels))["slice_" if name == "slice" else name]
    return kernel


def mutants() -> Iterator[Mutant]:
    """Yields every function with one change, but for those that come out the same."""
    for module in (kernels, serving_kernels):
        for function in ast.parse(inspect.getsource(module)).body:
            if isinstance(function, ast.FunctionDef):
                yield from _mutants_of(module, function)


def _mutants_of(module: ModuleType, function: ast.FunctionDef) -> Iterator[Mutant]:
    name, seen = _CALLERS.get(function.name, function.name), {ast.unparse(function)}
    for node in (each for statement in function.body for each in ast.walk(statement)):
        for kind, text in (*_changes(node), *_other_variables(node, function)):
            if (source := _with(function, node, text)) not in seen:
                seen.add(source)
                change = f"{function.name}:{vars(node)['lineno']}: {ast.unparse(node).splitlines()[0]} -> {text}"
                yield Mutant(name, kind, change, sound(name, _module_with(module, source)))


def _changes(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Yields the kind of each change, and the source that replaces the node."""
    text = ast.unparse
    match node:
        case ast.Constant(value=int(value)) if not isinstance(value, bool):
            yield from (("index", str(value + step)) for step in (1, -1))
        case ast.Constant(value=float(value)):
            yield from (("constant", str(each)) for each in ((value * 2, value * 1.01) if value else (1.0, 1e-3)))
        case ast.UnaryOp(op=ast.USub(), operand=ast.Attribute(attr="inf")):
            yield from (("initial value", each) for each in _FINITE_FLOORS)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            yield "sign", text(operand)
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            yield "sign", text(ast.BinOp(left, _OPERATORS[type(operator)](), right))
            yield from (("dropped term", text(each)) for each in (left, right))
        case ast.Compare(left, [operator], rights) if type(operator) in _COMPARISONS:
            yield "bound", text(ast.Compare(left, [_COMPARISONS[type(operator)]()], rights))
        case ast.Attribute(value=ast.Name("op"), attr="epsilon" | "factor" | "alpha" | "beta" | "low" | "high"):
            yield from (("constant", f"{text(node)} * {each}") for each in (0.1, 1.01))
        case ast.Call():
            yield from _changed_call(node)
        case ast.AugAssign(target, operator, value):
            yield "dropped term", "pass"
            yield "initial value", f"{text(target)} = {text(value)}"
            yield "sign", text(ast.AugAssign(target, _OPERATORS[type(operator)](), value))
            yield "narrower type", text(ast.AugAssign(target, operator, ast.Name(f"narrowed({text(value)})")))
        case ast.Assign([target], value):
            yield "narrower type", f"{text(target)} = narrowed({text(value)})"
        case ast.If(orelse=[]):
            yield "dropped guard", "pass"


def _other_variables(node: ast.AST, function: ast.FunctionDef) -> Iterator[tuple[str, str]]:
    """Yields the variables that the function sets just before and just after the one that the node reads."""
    stored = (x for x in ast.walk(function) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store))
    names = list(dict.fromkeys(each.id for each in sorted(stored, key=lambda x: (x.lineno, x.col_offset))))
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in names:
        at = names.index(node.id)
        yield from (("wrong variable", each) for each in names[max(0, at - 1) : at + 2])


def _changed_call(call: ast.Call) -> Iterator[tuple[str, str]]:
    text, arguments = ast.unparse(call), list(map(ast.unparse, call.args))
    name = (callee := ast.unparse(call.func)).rpartition(".")[2]
    if name in _OPPOSITES:
        yield "sign", callee.removesuffix(name) + _OPPOSITES[name] + text.removeprefix(callee)
    if callee in ("np.maximum", "np.minimum", "min", "max", "np.abs", "np.clip"):
        yield from (("dropped maximum", each) for each in arguments[:2])
    if callee == "np.where":
        yield from (("dropped guard", each) for each in arguments[1:])
    if name in ("zeros", "zeros_like"):
        yield from (("initial value", f"{text} + {each}") for each in (1, 1e-6))
    if callee == "np.arange":
        yield from (("index", f"({text} + {each})") for each in (1, -1))
    if callee == "range":
        start, stop, *step = arguments if arguments[1:] else ("0", *arguments)
        for first, last in ((f"{start} + 1", stop), (start, f"{stop} - {step[0] if step else 1}")):
            yield "bound", f"range({', '.join([first, last, *step])})"


def _with(function: ast.FunctionDef, node: ast.AST, text: str) -> str:
    parsed = ast.parse(text).body[0]
    replacement = parsed.value if isinstance(parsed, ast.Expr) else parsed
    return ast.unparse(copy.deepcopy(function, {id(node): replacement}))


def _module_with(module: ModuleType, source: str) -> dict[str, Any]:
    """The other functions are made again, so that they call the changed one."""
    names = vars(module) | {"narrowed": _narrowed}
    for name, each in vars(module).items():
        if inspect.isfunction(each) and each.__module__ == module.__name__:
            names[name] = type(each)(each.__code__, names, name, each.__defaults__)
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        exec(source, names)
    return names


def _narrowed(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_narrowed, value))
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return value.astype(np.float16).astype(value.dtype) if is_float else value

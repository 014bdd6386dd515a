"""Arithmetic in kernel files, evaluated by walking the syntax tree. Nothing is ever executed."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from nnbench.kernels.sizes import ceil_div
from nnbench.support.errors import shown, suggest

MAX_LENGTH = 500
_MAX_VALUE = 2**128


def _power(base: float, exponent: float) -> float:
    """Floats overflow at once, where integers would take all the memory."""
    rough = math.pow(base, exponent)
    return base**exponent if abs(rough) < _MAX_VALUE else rough


_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "ceil": math.ceil,
    "floor": math.floor,
    "ceil_div": ceil_div,
}


def evaluate(text: str, names: Mapping[str, Any]) -> Any:
    """Raises ValueError, with a message for the user."""
    try:
        return _walk(_parse(text), names)
    except (ArithmeticError, TypeError, RecursionError) as error:
        raise ValueError(f"cannot work out {shown(text)}: {error}") from None


def conditions(text: str) -> list[str]:
    """Returns the parts of an `and`, or else the whole."""
    match _parse(text):
        case ast.BoolOp(op=ast.And(), values=values):
            return [part for each in values for part in conditions(ast.unparse(each))]
    return [text]


def numbers(text: str) -> list[float]:
    constants = (each.value for each in ast.walk(_parse(text)) if isinstance(each, ast.Constant))
    return [each for each in constants if isinstance(each, int | float)]


@lru_cache(maxsize=1024)
def _parse(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"an expression may have at most {MAX_LENGTH} characters")
    try:
        return ast.parse(text.strip(), mode="eval").body
    except SyntaxError as error:
        raise ValueError(f"{shown(text)} is not an expression ({error.msg}); the syntax is Python's") from None


def _walk(node: ast.expr, names: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value=int() | float() | str() as value):
            return value
        case ast.Name(id=name):
            if name not in names:
                raise ValueError(f"unknown name {shown(name)}; {suggest(name, names, 'see --dry-run')}")
            return names[name]
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return not _walk(operand, names)
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return _arithmetic(_OPERATORS[type(op)], _walk(operand, names))
        case ast.BinOp(op=op, left=left, right=right) if type(op) in _OPERATORS:
            return _arithmetic(_OPERATORS[type(op)], _walk(left, names), _walk(right, names))
        case ast.BoolOp(op=op, values=values):
            return (all if isinstance(op, ast.And) else any)(_walk(value, names) for value in values)
        case ast.IfExp(test=test, body=body, orelse=otherwise):
            return _walk(body if _walk(test, names) else otherwise, names)
        case ast.Compare(left=left, ops=ops, comparators=rest) if all(type(op) in _OPERATORS for op in ops):
            sides = [_walk(side, names) for side in (left, *rest)]
            return all(_OPERATORS[type(op)](*sides[at : at + 2]) for at, op in enumerate(ops))
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in _FUNCTIONS:
            return _arithmetic(_FUNCTIONS[name], *(_walk(argument, names) for argument in args))
    raise ValueError(
        f"{shown(ast.unparse(node))} is not allowed; use numbers, names, + - * / // % **, comparisons, "
        f"and, or, not, if-else, and {', '.join(_FUNCTIONS)}"
    )


def _arithmetic(function: Callable[..., Any], *operands: Any) -> Any:
    if any(isinstance(operand, str) for operand in operands):
        raise TypeError("text can only be compared")
    if not abs(result := function(*operands)) < _MAX_VALUE:
        raise OverflowError("the result is too large")
    return result

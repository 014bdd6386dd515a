"""GLSL's expressions in WGSL, which mixes fewer types and so needs the type of each."""

import re
from collections import ChainMap
from typing import Any, NamedTuple

from pycparser import c_ast

CONSTRUCTOR = "new_"
"""It is put before a type's name where that is called, which C does not allow."""


class Type(NamedTuple):
    scalar: str
    width: int = 1
    array: bool = False
    atomic: bool = False

    def __str__(self) -> str:
        return self.scalar if self.width == 1 else f"vec{self.width}<{self.scalar}>"


class Expression(NamedTuple):
    text: str
    type: Type
    operator: str = ""
    """It is the outermost operator, if that makes the expression need brackets inside another."""

    @property
    def enclosed(self) -> str:
        return f"({self.text})" if self.operator else self.text

    def to(self, scalar: str, width: int) -> "Expression":
        value = self
        for wanted in (Type(scalar, self.type.width), Type(scalar, width)):
            if value.type[:2] != wanted[:2]:
                value = Expression(f"{wanted}({value.text})", wanted)
        return value


BOOL, VOID = Type("bool"), Type("")
TYPES = {"bool": BOOL, "float": Type("f32"), "int": Type("i32"), "uint": Type("u32")} | {
    f"{prefix}vec{width}": Type(scalar, width)
    for prefix, scalar in (("", "f32"), ("i", "i32"), ("u", "u32"))
    for width in (2, 3, 4)
}
_LANEWISE = {name: name for name in ("abs", "ceil", "clamp", "exp", "floor", "max", "min", "mix", "sqrt", "step")}
_LANEWISE |= {"inversesqrt": "inverseSqrt", "roundEven": "round", "trunc": "trunc"}
_BITCASTS = {"floatBitsToInt": "i32", "floatBitsToUint": "u32", "intBitsToFloat": "f32", "uintBitsToFloat": "f32"}
_OTHERS = {
    "packHalf2x16": ("pack2x16float", TYPES["uint"]),
    "unpackHalf2x16": ("unpack2x16float", TYPES["vec2"]),
    "barrier": ("workgroupBarrier", VOID),
}
_TESTS = ("<", "<=", ">", ">=", "==", "!=", "&&", "||")


def unreserved(name: str) -> str:
    """WGSL reserves many words, and none ends like this."""
    return name + "_"


class ExpressionWriter:
    def __init__(self, builtins: dict[str, Expression]) -> None:
        self.names = ChainMap({"true": Expression("true", BOOL), "false": Expression("false", BOOL)} | builtins)
        """It holds the variables and functions, by scope."""

    def declare(self, name: str, type_: Type) -> str:
        self.names[name] = Expression(unreserved(name), type_)
        return unreserved(name)

    def value(self, node: Any) -> Expression:
        place = self.place(node)
        return Expression(f"atomicLoad(&{place.text})", Type(place.type.scalar)) if place.type.atomic else place

    def place(self, node: Any) -> Expression:
        """Translates as `value` does, but does not load an atomic."""
        match node:
            case c_ast.ID():
                return self.names[node.name]
            case c_ast.Constant():
                return _literal(node.value)
            case c_ast.ArrayRef():
                whole = self.place(node.name)
                element = whole.type._replace(array=False) if whole.type.array else Type(whole.type.scalar)
                return Expression(f"{whole.enclosed}[{self.value(node.subscript).text}]", element)
            case c_ast.StructRef():
                vector, lanes = self.value(node.name), node.field.name
                return Expression(f"{vector.enclosed}.{lanes}", Type(vector.type.scalar, len(lanes)))
            case c_ast.UnaryOp(op="-" | "!" | "~"):
                operand = self.value(node.expr)
                return Expression(node.op + operand.enclosed, operand.type, "unary")
            case c_ast.BinaryOp():
                return binary(node.op, self.value(node.left), self.value(node.right))
            case c_ast.TernaryOp():  # both sides are evaluated, which is safe since WebGPU bounds every access
                test, then, otherwise = map(self.value, (node.cond, node.iftrue, node.iffalse))
                return Expression(f"select({otherwise.text}, {then.text}, {test.text})", then.type)
            case c_ast.FuncCall():
                return self._call(node.name.name, node.args.exprs if node.args else [])
        raise NotImplementedError(f"{node.coord}: no WGSL for this {type(node).__name__}")

    def _call(self, name: str, nodes: list[Any]) -> Expression:
        if name.startswith("atomic"):
            return Expression(f"{name}(&{self.place(nodes[0]).text}, {self.value(nodes[1]).text})", VOID)
        arguments = list(map(self.value, nodes))
        width = max((each.type.width for each in arguments), default=1)
        if name.startswith(CONSTRUCTOR):
            result = TYPES[name.removeprefix(CONSTRUCTOR)]
            if len(arguments) == 1:
                return arguments[0].to(result.scalar, result.width)
            function, arguments = str(result), [each.to(result.scalar, each.type.width) for each in arguments]
        elif name in _LANEWISE:
            function, result = _LANEWISE[name], Type(arguments[0].type.scalar, width)
            arguments = [each.to(result.scalar, width) for each in arguments]
        elif name in _BITCASTS:
            function = f"bitcast<{(result := Type(_BITCASTS[name], width))}>"
        else:
            function, result = _OTHERS[name] if name in _OTHERS else self.names[name][:2]
        return Expression(f"{function}({', '.join(each.text for each in arguments)})", result)


def binary(operator: str, left: Expression, right: Expression) -> Expression:
    scalar, width = left.type.scalar, max(left.type.width, right.type.width)
    if operator in ("<<", ">>", "&", "|", "^"):
        left, right = left.to(scalar, width), right.to("u32" if operator in ("<<", ">>") else scalar, width)
    # A long sum would otherwise nest deeper than the compiler allows.
    first = left.text if left.operator == operator and operator in ("+", "*", "&&", "||") else left.enclosed
    return Expression(
        f"{first} {operator} {right.enclosed}", BOOL if operator in _TESTS else Type(scalar, width), operator
    )


def _literal(text: str) -> Expression:
    if not (whole := re.fullmatch(r"(0x[0-9a-f]+|\d+)(u?)", text.lower())):
        return Expression(text.removesuffix("f") + "f", TYPES["float"])
    unsigned = Expression(whole[1] + "u", TYPES["uint"])
    if whole[2]:
        return unsigned
    return unsigned.to("i32", 1) if int(whole[1], 0) >= 2**31 else Expression(whole[1] + "i", TYPES["int"])

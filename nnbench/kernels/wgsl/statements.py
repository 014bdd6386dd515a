"""GLSL's functions and statements in WGSL."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pycparser import c_ast

from nnbench.kernels.wgsl.expressions import TYPES, VOID, Expression, ExpressionWriter, Type, binary

_INDENT = "    "


class StatementWriter(ExpressionWriter):
    def __init__(self, builtins: dict[str, Expression]) -> None:
        super().__init__(builtins)
        self.lines: list[str] = []

    def function(self, node: Any, heading: str = "") -> None:
        """A `heading` takes the place of its own."""
        signature = node.decl.type
        name = self.declare(node.decl.name, result := _type_of(signature.type))
        parameters = {each.name: _type_of(each.type) for each in (signature.args.params if signature.args else [])}
        listed = ", ".join(f"{each}_given: {type_}" for each, type_ in parameters.items())
        with self._block(heading or f"fn {name}({listed}){f' -> {result}' * (result != VOID)}"):
            for each, type_ in parameters.items():  # a parameter cannot be assigned to
                self._line(f"var {self.declare(each, type_)} = {each}_given;")
            self._body(node.body)

    def variable(self, node: Any, space: str = "") -> None:
        type_ = _type_of(node.type)
        spelt = f"array<{type_}, {self.value(node.type.dim).text}>" if type_.array else type_
        first = f" = {self.value(node.init).text}" if node.init else ""
        self._line(f"var{space} {self.declare(node.name, type_)}: {spelt}{first};")

    def _statement(self, node: Any) -> None:
        match node:
            case None | c_ast.EmptyStatement():
                pass
            case c_ast.Decl():
                self.variable(node)
            case c_ast.DeclList() | c_ast.ExprList():
                for each in node:
                    self._statement(each)
            case c_ast.Compound():
                with self._block(""):
                    self._body(node)
            case c_ast.If():
                for heading, branch in ((f"if {self.value(node.cond).text}", node.iftrue), ("else", node.iffalse)):
                    if branch:
                        with self._block(heading):
                            self._body(branch)
            case c_ast.For():
                self._loop(node)
            case c_ast.Return():
                self._line(f"return {self.value(node.expr).text};" if node.expr else "return;")
            case c_ast.Break() | c_ast.Continue():
                self._line(f"{type(node).__name__.lower()};")
            case c_ast.Assignment():
                self._assign(node.lvalue, node.op.removesuffix("="), self.value(node.rvalue))
            case c_ast.UnaryOp(op="++" | "p++" | "--" | "p--"):
                self._assign(node.expr, node.op[-1], Expression("1", self.value(node.expr).type))
            case _:
                self._line(self.value(node).text + ";")

    def _assign(self, target: Any, operator: str, value: Expression) -> None:
        place, value = self.place(target), binary(operator, self.value(target), value) if operator else value
        if place.type.atomic:
            self._line(f"atomicStore(&{place.text}, {value.text});")
        elif isinstance(target, c_ast.StructRef) and place.type.width > 1:  # only one lane can be assigned to
            with self._block(""):
                self._line(f"let lanes = {value.text};")
                for index, lane in enumerate(target.field.name):
                    self._line(f"{self.place(target.name).text}.{lane} = lanes[{index}];")
        else:
            self._line(f"{place.text} = {value.text};")

    def _loop(self, node: Any) -> None:
        """WGSL's own `for` has room for only one variable."""
        with self._block(""):
            self._statement(node.init)
            with self._block("loop"):
                self._line(f"if !{self.value(node.cond).enclosed} {{ break; }}")
                with self._block(""):
                    self._body(node.stmt)
                with self._block("continuing"):
                    self._statement(node.next)

    def _body(self, node: Any) -> None:
        for each in node if isinstance(node, c_ast.Compound) else [node]:
            self._statement(each)

    @contextmanager
    def _block(self, heading: str) -> Iterator[None]:
        self._line(f"{heading} {{".lstrip())
        self.names = self.names.new_child()
        yield
        self.names = self.names.parents
        self._line("}")

    def _line(self, text: str) -> None:
        self.lines.append(_INDENT * (len(self.names.maps) - 1) + text)


def _type_of(node: Any) -> Type:
    if isinstance(node, c_ast.ArrayDecl):
        return _type_of(node.type)._replace(array=True)
    return TYPES.get(node.type.names[0], VOID)

"""A whole shader: its `layout` declarations are read here, and the rest is parsed as C."""

import io
import re

from pcpp import Preprocessor
from pycparser import CParser, c_ast

from nnbench.kernels.wgsl.expressions import CONSTRUCTOR, TYPES, Expression
from nnbench.kernels.wgsl.statements import StatementWriter

_BUILTINS = {
    "gl_WorkGroupID": "workgroup_id",
    "gl_LocalInvocationID": "local_invocation_id",
    "gl_GlobalInvocationID": "global_invocation_id",
}
_BUFFER = re.compile(r"layout\(std430, binding = (\d+)\)([\w\s]*)buffer \w+ \{ (\w+) (\w+)\[\]; \};")
_STEP = re.compile(r"layout\(location = 0\) uniform int (\w+);")
_GROUP = re.compile(r"layout\(local_size_x = (\d+)\) in;")
_NEEDLESS = re.compile(r"^\s*(#version|#pragma|precision) .*|memoryBarrierShared\(\);|\bshared\b", re.M)
"""Every variable outside a function is shared."""
_CALLED_TYPE = re.compile(rf"\b({'|'.join(TYPES)})(?=\s*\()")
_TYPEDEFS = "".join(f"typedef int {name};" for name in TYPES if name not in ("float", "int"))


def translate(glsl: str, entry: str) -> str:
    """The buffers keep their bindings, in group 0. A launch's step is the one binding of group 1."""
    preprocessor = Preprocessor()
    preprocessor.line_directive = None
    preprocessor.parse(_NEEDLESS.sub("", glsl))
    preprocessor.write(stream := io.StringIO())
    code, group = stream.getvalue(), _GROUP.findall(glsl)[0]
    out = StatementWriter({name: Expression(builtin, TYPES["uvec3"]) for name, builtin in _BUILTINS.items()})
    for binding, qualifiers, element, name in _BUFFER.findall(code):
        type_ = TYPES[element]._replace(array=True, atomic=f"atomicOr({name}[" in code)
        access, held = (
            "read" if "readonly" in qualifiers else "read_write",
            f"atomic<{type_}>" if type_.atomic else type_,
        )
        variable = f"var<storage, {access}> {out.declare(name, type_)}: array<{held}>;"
        out.lines.append(f"@group(0) @binding({binding}) {variable}")
    for name in _STEP.findall(code):
        out.lines.append(f"@group(1) @binding(0) var<uniform> {out.declare(name, TYPES['int'])}: i32;")
    for declaration in (_BUFFER, _STEP, _GROUP):
        code = declaration.sub("", code)
    given = ", ".join(f"@builtin({name}) {name}: vec3<u32>" for name in _BUILTINS.values())
    for node in CParser().parse(_TYPEDEFS + _CALLED_TYPE.sub(CONSTRUCTOR + r"\1", code)):
        if isinstance(node, c_ast.FuncDef):
            out.function(node, f"@compute @workgroup_size({group})\nfn {entry}({given})" * (node.decl.name == "main"))
        elif isinstance(node, c_ast.Decl):
            out.variable(node, "<workgroup>")
    return "\n".join(out.lines) + "\n"

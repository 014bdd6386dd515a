"""nnbench's own declarations of Khronos's APIs, held to Khronos's headers on machines of 32 and 64 bits.

Nothing here runs on those machines. Zig compiles assertions for each, and lays structs out in object files.
"""

import ctypes
import importlib.util
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from pycparser import c_ast, c_generator, c_parser
from support import ROOT, missing

from nnbench.backends.remote.devices.base import NATIVE
from nnbench.backends.remote.transport import toolchain, wire

pytestmark = pytest.mark.slow

BACKENDS = ROOT / "nnbench/backends"
TARGETS = ["x86_64-linux-gnu", "aarch64-linux-gnu", "x86-linux-gnu", "arm-linux-gnueabihf"]
"""A field of 64 bits is aligned to 8 bytes on 32-bit Arm, and to 4 on i386."""
HEADERS = {
    "vulkan": ["vulkan/vulkan_core.h"],
    "opencl": ["CL/cl.h"],
    "gles": ["EGL/egl.h", "EGL/eglext.h", "GLES3/gl31.h", "GLES2/gl2ext.h"],
}
SOURCES = {"vulkan": ["vulkan_devices.c"], "opencl": ["opencl.c"], "gles": ["egl.c", "gles.c"]}
SWITCHES = ["CL_TARGET_OPENCL_VERSION=120", "EGL_NO_X11", "EGL_EGLEXT_PROTOTYPES", "GL_GLEXT_PROTOTYPES"]

CONSTANT = re.compile(r"(VK|CL|EGL|GL|TYPE)_\w+")
STRUCT = re.compile(r"(Vk|cl_)\w+")
FUNCTION = re.compile(r"(vk|cl|egl|gl)[A-Z]\w+")
INTEGERS = ["size_t", "intptr_t", "uintptr_t", "int32_t", "uint32_t", "int64_t", "uint64_t"]

ALIKE = """
#include <stddef.h>
#include <stdint.h>

// Two types are passed and stored alike. A `void*` of ours may stand for any pointer.
template <class Ours, class Theirs>
constexpr bool alike = sizeof(Ours) == sizeof(Theirs) && alignof(Ours) == alignof(Theirs) &&
                       __is_floating_point(Ours) == __is_floating_point(Theirs);
template <> constexpr bool alike<void, void> = true;
template <class Ours, class Theirs>
constexpr bool alike<Ours*, Theirs*> = [] {
    if constexpr (__is_void(Ours)) return true;
    else return alike<__remove_cv(Ours), __remove_cv(Theirs)>;
}();
template <class Result, class... Ours, class Other, class... Theirs>
constexpr bool alike<Result(Ours...), Other(Theirs...)> = alike<Result, Other> && (alike<Ours, Theirs> && ...);
"""


@pytest.fixture
def compile_with():
    """Gives a function that compiles C or C++ after an API's headers, and returns the object file."""
    if not (zig := importlib.util.find_spec("ziglang")):
        missing("ziglang")

    def compile_with(api, target, text, language="c++"):
        link_headers(api)
        Path("probe").write_text("".join(f"#include <{each}>\n" for each in HEADERS[api]) + text)
        command = [Path(zig.origin).with_name("zig"), "cc", "-target", target, "-g0", "-w", "-Iinclude"]
        command += [f"-D{each}" for each in SWITCHES] + ["-std=c++17"] * (language == "c++")
        done = subprocess.run(
            [*command, "-c", "-x", language, "probe", "-o", "probe.o"], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return Path("probe.o").read_bytes()

    return compile_with


def link_headers(api):
    """Only Khronos's folders are offered, since the rest of /usr/include is for this machine alone."""
    # Debian's Vulkan headers are older than cooperative matrices or bfloat16.
    root = ROOT / ".venv/khronos/include" if api == "vulkan" else Path("/usr/include")
    if not all((root / each).exists() for each in HEADERS[api]):
        unobtainable = api == "vulkan" and not shutil.which("micromamba")
        (pytest.skip if unobtainable else missing)(f"Khronos's headers for {api}, which scripts/test installs")
    Path("include").mkdir(exist_ok=True)
    for folder in ("vulkan", "vk_video", "CL", "EGL", "GLES2", "GLES3", "KHR"):
        if (root / folder).exists() and not Path("include", folder).exists():
            Path("include", folder).symlink_to(root / folder)


def parsed(source):
    """Parses one of the agent's files, with empty stand-ins for the C library's headers."""
    Path("libc").mkdir(exist_ok=True)
    for name in ("stddef", "stdint", "stdlib", "string"):
        Path(f"libc/{name}.h").touch()
    command = ["cc", "-E", "-P", "-nostdinc", "-Ilibc", f"-I{toolchain.CORE}", "-D__attribute__(x)="]
    text = subprocess.check_output([*command, NATIVE.folder / source], text=True)
    return c_parser.CParser().parse(f"typedef int {', '.join(INTEGERS)};\n{text}").ext[len(INTEGERS) :]


def nodes(tree):
    for node in tree:
        yield node
        yield from nodes(node)


def ours(node):
    """Returns a declaration as C, in which each of Khronos's names has a prefix."""
    text = c_generator.CGenerator().visit(node)
    return re.sub(rf"\b({CONSTANT.pattern}|{STRUCT.pattern}|{FUNCTION.pattern})", r"our_\g<0>", text) + ";"


def theirs(constant):
    """`TYPE_VkSubmitInfo` is the agent's name for `VK_STRUCTURE_TYPE_SUBMIT_INFO`."""
    if not constant.startswith("TYPE_Vk"):
        return constant
    return "VK_STRUCTURE_TYPE_" + "_".join(re.findall(r"KHR|[A-Z][a-z]+|\d+", constant[7:])).upper()


def same_member(ours, theirs, member):
    offsets = f"offsetof({ours}, {member}) == offsetof({theirs}, {member})"
    return f"{offsets} && alike<decltype({ours}::{member}), decltype({theirs}::{member})>"


def assertions(claims):
    return "".join(f"static_assert({claim});\n" for claim in claims)


def declarations_and_claims(source):
    """Returns the file's types, constants and prototypes as C++, and what must hold of each that is Khronos's."""
    tree, declared, claims = parsed(source), [], []
    for node in tree:
        is_enum = isinstance(node, c_ast.Decl) and isinstance(node.type, c_ast.Enum)
        if is_enum or isinstance(node, c_ast.Typedef):
            declared.append(ours(node))
    for node in nodes(tree):
        if not isinstance(node, c_ast.Enumerator | c_ast.Typedef | c_ast.Decl) or not (name := node.name):
            continue
        if isinstance(node, c_ast.Decl) and (CONSTANT.fullmatch(name) or FUNCTION.fullmatch(name)):
            node.init = node.init if CONSTANT.fullmatch(name) else None
            declared.append(ours(node))
        if CONSTANT.fullmatch(name):
            claims.append(f"(int64_t)our_{name} == (int64_t){theirs(name)}")
        elif FUNCTION.fullmatch(name):
            claims.append(f"alike<decltype(our_{name}), decltype(&{name})>")
        elif STRUCT.fullmatch(name):
            claims.append(f"alike<our_{name}, {name}>")
            claims += [same_member(f"our_{name}", name, member.name) for member in node.type.type.decls]
    return "\n".join(declared), claims


def used_names(api):
    """Lists Khronos's names in the API's files by their spelling alone, as a check on the parsing."""
    files = [file for source in SOURCES[api] for file in NATIVE.folder.glob(re.match("[a-z]+", source)[0] + "*")]
    code = re.sub(r'(?s)/\*.*?\*/|"[^"\n]*"|\w+##\w+', "", "".join(each.read_text() for each in files))
    return {x for x in re.findall(r"\w+", code) if any(each.fullmatch(x) for each in (CONSTANT, STRUCT, FUNCTION))}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("api", HEADERS)
def test_the_agents_structs_constants_and_prototypes_are_khronoss(api, target, compile_with):
    checked = set()
    for source in SOURCES[api]:
        declared, claims = declarations_and_claims(source)
        if api == "vulkan":
            claims += [same_member("Chained", "VkBaseInStructure", member) for member in ("sType", "pNext")]
            claims.append("offsetof(Chained, body) == sizeof(VkBaseInStructure)")
            claims += [
                f"sizeof(Chained::body) >= sizeof({name})" for name in [*CROSSING, "VkPhysicalDeviceProperties2"]
            ]
        compile_with(api, target, f"{ALIKE}\n{declared}\n{assertions(claims)}")
        checked |= set(re.findall(r"our_(\w+)", " ".join(claims)))
    assert checked >= used_names(api) != set()


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("our_VK_QUERY_TYPE_TIMESTAMP = 2", "our_VK_QUERY_TYPE_TIMESTAMP = 1"),
        ("U32 sType;\n  const void *pNext;", "const void *pNext;\n  U32 sType;"),
        ("size_t codeSize", "U64 codeSize"),
        ("our_vkCmdDispatch)(Object, U32, U32, U32)", "our_vkCmdDispatch)(Object, U32, U32)"),
        ("our_vkResetFences)(Object, U32, const Handle *)", "our_vkResetFences)(Object, U32, const Object *)"),
    ],
)
def test_a_wrong_declaration_would_be_found(right, wrong, compile_with):
    declared, claims = declarations_and_claims("vulkan_devices.c")
    assert right in declared
    with pytest.raises(AssertionError, match=r"static assertion|pack expansion"):
        compile_with("vulkan", TARGETS[-1], f"{ALIKE}\n{declared.replace(right, wrong)}\n{assertions(claims)}")


VULKAN_PYTHON = "".join(each.read_text() for each in sorted((BACKENDS / "compute/vulkan").glob("*.py*")))
CHAINED = sorted(set(re.findall(r"vk\.(VkPhysicalDevice\w+(?:Properties|Features)[A-Z]*)\(", VULKAN_PYTHON)))
CROSSING = [
    "VkPhysicalDeviceProperties",
    "VkPhysicalDeviceMemoryProperties",
    "VkQueueFamilyProperties",
    "VkCooperativeMatrixPropertiesKHR",
    *CHAINED,
]
"""The structs that an agent sends as they lie in its memory, and that this machine's bindings must then hold."""


def scalars(kind, path=""):
    """Lists the designators of a cffi type's numbers, such as `.limits.maxComputeWorkGroupCount[2]`."""
    if kind.kind == "struct":
        return [each for name, field in kind.fields for each in scalars(field.type, f"{path}.{name}")]
    if kind.kind == "array":
        return [each for index in range(kind.length) for each in scalars(kind.item, f"{path}[{index}]")]
    return [] if kind.kind == "pointer" else [path]


def value_at(held, path):
    for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", path):
        held = getattr(held, name) if name else held[int(index)]
    return ord(held) if isinstance(held, bytes) else held


class LaidOutAgent:
    """It answers with structs that a compiler has laid out for another machine. Neighbouring numbers all differ."""

    def __init__(self, ffi, compile_c):
        self.numbers = {
            name: {path: 1 + at % 31 for at, path in enumerate(scalars(ffi.typeof(name)))} for name in CROSSING
        }
        values = {"abi": ("struct { uint32_t each[2]; }", "{sizeof(void*), _Alignof(uint64_t)}")}
        for name, numbers in self.numbers.items():
            values[name] = name, ", ".join(f"{path} = {number}" for path, number in numbers.items())
        self.memory = compile_c(
            "".join(
                f"const struct {{ char mark[128]; uint64_t size; {kind} value; }} "
                f'x{name} = {{"<{name}>", sizeof x{name}.value, {{{members}}}}};\n'
                for name, (kind, members) in values.items()
            )
        )

    def bytes_of(self, name):
        start = self.memory.index(f"<{name}>".encode()) + 128
        return self.memory[start + 8 :][: struct.unpack_from("<Q", self.memory, start)[0]]

    def call(self, command, *_):
        if command == "vulkan describe":
            fields = [*struct.unpack("<II", self.bytes_of("abi")), *map(self.bytes_of, CROSSING[:3])]
        else:
            fields = [self.bytes_of("VkCooperativeMatrixPropertiesKHR" if command == "vulkan matrices" else self.asked)]
        return wire.AgentReply(wire.request(0, *fields)[4:])


@pytest.mark.parametrize("target", TARGETS)
def test_every_member_of_a_remote_devices_structs_is_read_from_its_place(target, compile_with, require):
    require("vulkan")
    import vulkan as vk

    from nnbench.backends.remote.devices.vulkan import RemotePhysicalDeviceQueries

    agent = LaidOutAgent(vk.ffi, lambda text: compile_with("vulkan", target, text, "c"))
    queries = RemotePhysicalDeviceQueries(agent, 0)
    read = [queries.properties.obj, queries.memory, *queries.families, *queries.matrices()]
    for agent.asked in CHAINED:
        read.append(queries.extended(getattr(vk, agent.asked)()))
    for name, held in zip(CROSSING, read, strict=True):
        assert {path: value_at(held, path) for path in agent.numbers[name]} == agent.numbers[name], name


@pytest.mark.parametrize("target", TARGETS)
def test_the_features_that_are_sent_to_a_device_lie_the_same_there(target, compile_with, require):
    require("vulkan")
    from vulkan import ffi

    header, claims = ffi.sizeof("VkBaseOutStructure"), []
    for name in (each for each in CHAINED if "Features" in each):
        for member, field in ffi.typeof(name).fields[2:]:
            claims.append(f"offsetof({name}, {member}) - sizeof(VkBaseOutStructure) == {field.offset - header}")
            claims.append(f"sizeof({name}::{member}) == {ffi.sizeof(field.type)}")
    assert claims
    compile_with("vulkan", target, ALIKE + assertions(claims))


@pytest.mark.parametrize("target", TARGETS)
def test_what_the_vulkan_bindings_lack_is_khronoss(target, compile_with):
    """The backend and its reproducers give bfloat16's number themselves, and borrow another struct for its features."""
    (number,) = {int(each) for each in re.findall(r"\b1_?000_?\d{3}_?\d{3}\b", VULKAN_PYTHON)}
    real, borrowed = "VkPhysicalDeviceShaderBfloat16FeaturesKHR", "VkPhysicalDeviceMultiviewFeatures"
    members = {
        "shaderBFloat16Type": "multiview",
        "shaderBFloat16DotProduct": "multiviewGeometryShader",
        "shaderBFloat16CooperativeMatrix": "multiviewTessellationShader",
    }
    claims = [f"offsetof({real}, {own}) == offsetof({borrowed}, {other})" for own, other in members.items()]
    claims += [f"alike<{borrowed}, {real}>", f"VK_COMPONENT_TYPE_BFLOAT16_KHR == {number}"]
    claims.append(f"VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR == {number}")
    extensions = set(re.findall(r'"(VK_(?:KHR|EXT|NV)_\w+)"', VULKAN_PYTHON))
    claims += [f'!__builtin_strcmp({each.upper()}_EXTENSION_NAME, "{each}")' for each in extensions]
    compile_with("vulkan", target, f"#include <vulkan/vulkan_beta.h>\n{ALIKE}{assertions(claims)}")


@pytest.mark.parametrize("target", TARGETS)
def test_the_opencl_call_that_is_made_through_ctypes_is_khronoss(target, compile_with):
    from nnbench.backends.compute.opencl import loader

    names = {ctypes.c_void_p: "void*", ctypes.c_uint: "unsigned"}
    prototype = f"int({', '.join(names[each] for each in loader.ENQUEUE_ARGUMENTS)})"
    compile_with("opencl", target, ALIKE + assertions([f"alike<{prototype}, decltype(clEnqueueNDRangeKernel)>"]))

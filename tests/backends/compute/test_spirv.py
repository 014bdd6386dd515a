"""What a shader needs is read from its SPIR-V, whatever its source seems to say."""

import os
import shutil

import pytest
from support import ROOT, missing

from nnbench.backends.compute.vulkan import cooperative, spirv

SHADER_CAPABILITY = 1
USES_MATRICES = """#version 450
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
layout(local_size_x = 32) in;
layout(binding = 0) buffer Y { float y[]; };
void main() {
    coopMatStore(coopmat<float, gl_ScopeSubgroup, 8, 8, gl_MatrixUseAccumulator>(1.0), y, 0, 8, 0);
}
"""


@pytest.fixture
def recent_glslang(monkeypatch):
    folder = ROOT / ".venv/mesa/bin"
    if not (folder / "glslang").exists():
        (missing if shutil.which("micromamba") else pytest.skip)("conda-forge's glslang, which scripts/test installs")
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    spirv.compiler.cache_clear()
    yield
    spirv.compiler.cache_clear()


def test_naming_cooperative_matrices_in_a_comment_is_not_using_them(require):
    require("vulkan")
    binary, _ = spirv.compile_glsl("#version 450\n// no GL_KHR_cooperative_matrix\nvoid main() {}", "vulkan1.1")
    assert spirv.capabilities(binary) == {SHADER_CAPABILITY}


@pytest.mark.usefixtures("recent_glslang")
def test_a_shader_with_cooperative_matrices_declares_them():
    binary, _ = spirv.compile_glsl(USES_MATRICES, "vulkan1.2")
    assert cooperative.CAPABILITY in spirv.capabilities(binary)

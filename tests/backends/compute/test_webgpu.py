"""What is particular to WebGPU: the translation into WGSL, the user's WGSL, and copies of whole words."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import failures

import nnbench
from nnbench.kernels.wgsl import from_glsl

HEAD = """#version 310 es
layout(local_size_x = 8) in;
layout(std430, binding = 0) restrict buffer Buffer0 { uint y[]; };
"""
MINE = """enable f16;
// Neither this @binding(0) nor the next is read_write.
@binding(0) @group(0) var<storage> x: array<f16>;
@group(0) @binding(2)
var<storage, read_write> y: array<f16>;
@compute @workgroup_size(NN_LOCAL_X) fn twice(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < NN_Y_SIZE + SPILL && NN_FN_RELU == 1 && NN_FN_ADD == 0 { y[id.x] = max(x[min(id.x, NN_Y_SIZE - 1)], 0); }
}
"""


@pytest.mark.parametrize(
    ("glsl", "wgsl"),
    [
        ("ivec4 v; v = v << 2;", "v_ = v_ << vec4<u32>(u32(2i));"),
        ("vec4 v; v = max(v, 0.0f);", "v_ = max(v_, vec4<f32>(0.0f));"),
        ("int a, b; a -= b - 1;", "a_ = a_ - (b_ - 1i);"),
        ("int a; a = - -a;", "a_ = -(-a_);"),
        ("int filter = true ? 1 : 2;", "var filter_: i32 = select(2i, 1i, true);"),
        ("atomicOr(y[0], 1u); y[1] = y[2];", "atomicStore(&y_[1i], atomicLoad(&y_[2i]));"),
        ("uvec4 v; v.zw = v.xy;", "v_.w = lanes[1];"),
    ],
)
def test_what_wgsl_says_in_another_way(glsl, wgsl):
    assert wgsl in from_glsl(f"{HEAD}void main() {{ {glsl} }}", "k")


def test_an_expression_with_a_side_effect_is_refused_and_not_mistranslated():
    with pytest.raises(NotImplementedError):
        from_glsl(HEAD + "void main() { int i; y[i++] = 1u; }", "k")


@pytest.mark.slow
def test_the_users_wgsl(require, workload):
    Path("mine.wgsl").write_text(MINE)
    keys = "backend: webgpu\nop: elementwise\ndtypes: [float16]\nsource: mine.wgsl\nglobal: [y_size]\nlocal: [64]\n"
    keys += "scratch: {unused: 1}\nbuffers: [x, unused, y]\n"
    more = ["entry: twice\noptions: -DSPILL=0", "entry: twice\noptions: -DSPILL", "entry: twice", "options: -DSPILL=0"]
    files = [workload(keys + each, f"k{number}.yaml") for number, each in enumerate(more)]
    sizes = {"fn": "relu", "dtype": "float16", "channels": 3, "height": 5, "width": 7}
    frame = nnbench.run("elementwise", backend=require("webgpu"), set=sizes, kernel_file=files, check_only=True)
    assert list(frame["status"]) == ["ok", "ok", "wrong", "compile_error", "compile_error"], failures(frame)
    assert "wrote past the end of y, from 0 bytes" in frame["message"][2]
    assert frame["message"][3].startswith("kernel.wgsl:7:27: error: no definition in scope for identifier: `SPILL`")
    assert "main" in frame["message"][4]


BOUND = """
import wgpu
import wgpu.backends.wgpu_native as native
from nnbench.backends import registry
from nnbench.problems.ops import Elementwise

backend, dispatches, held, encoder = registry.load("webgpu"), [], {}, native.GPUComputePassEncoder
create, bind, dispatch = native.GPUDevice.create_bind_group, encoder.set_bind_group, encoder.dispatch_workgroups

def create_noting(device, **keys):
    group = create(device, **keys)
    buffers = (each["resource"]["buffer"] for each in keys["entries"])
    group.storage = {each for each in buffers if each.usage & wgpu.BufferUsage.STORAGE}
    return group

native.GPUDevice.create_bind_group = create_noting
encoder.set_bind_group = lambda self, at, group: held.update({at: group.storage}) or bind(self, at, group)
encoder.dispatch_workgroups = lambda *given: dispatches.append(set().union(*held.values())) or dispatch(*given)
program = backend(backend.devices()[0]).build(Elementwise(channels=8, fn="relu"), None)
program.run_in_turn([program.clone()], cold=False)
print(len(dispatches), len(set.intersection(*dispatches)))
"""


def test_the_copies_of_a_rotation_share_one_storage_buffer(require):
    """Nothing else makes wgpu put a barrier between them. A software driver runs them in turn in any case."""
    require("webgpu")
    done = subprocess.run([sys.executable, "-c", BOUND], capture_output=True, text=True)
    assert done.stdout == "2 1\n", done.stderr

"""A kernel that outlives its program must bind the next program's buffers, though the driver reuses handles."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys
from contextlib import closing

import numpy as np

from nnbench.backends import registry
from nnbench.problems.ops import Elementwise
from nnbench.options import Config

name, remote = sys.argv[1:]
if name == "vulkan" and not remote:
    import vulkan as vk

    # NVIDIA's driver hands out the handles of destroyed buffers again. lavapipe seldom does, so these names do it.
    create, real = vk.vkCreateBuffer, {}

    def create_buffer(*arguments):
        handle = next(each for number in range(99) if (each := f"buffer {number}") not in real)
        real[handle] = create(*arguments)
        return handle

    def translating(call):
        return lambda *arguments: call(*(real[each] if isinstance(each, str) else each for each in arguments))

    for call in ("vkGetBufferMemoryRequirements", "vkBindBufferMemory", "vkCmdCopyBuffer", "VkDescriptorBufferInfo"):
        setattr(vk, call, translating(getattr(vk, call)))
    vk.vkCreateBuffer, vk.vkFreeMemory = create_buffer, lambda *_: None
    vk.vkDestroyBuffer = lambda device, handle, _: real.pop(handle)

backend = registry.load(name, remote)
backend.configure(Config(remote=remote, threads=1))
device, op = backend(backend.devices()[-1]), Elementwise(fn="relu", channels=4096)
first = device.build(op, None)
for seed in range(6):
    x = np.random.default_rng(seed).standard_normal(op.output().shape, np.float32)
    with closing(first.clone()) as program:
        program.upload({"x": x})
        program.run(2)
        print(np.array_equal(program.download()["y"], np.maximum(x, 0)), np.array_equal(program.read_inputs()["x"], x))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "remote"),
    [("webgpu", ""), *((api, url) for api in ("opencl", "vulkan", "gles") for url in ("", "local://"))],
)
def test_a_kept_kernel_computes_on_the_buffers_of_each_new_program(name, remote, require):
    done = subprocess.run([sys.executable, "-c", PROGRAM, require(name), remote], capture_output=True, text=True)
    assert done.stdout.split() == ["True"] * 12, done.stderr

"""The CUDA backend, as far as it goes without a GPU: NVRTC's work, and the prelude as plain C++."""

import random
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from fast_paths import core_attention_cases, core_cases, with_any_tile
from gpus import AMPERE, HOPPER_CUDA, ON_A_GPU, drive
from own_kernels import KEYS, SCALE, written
from shapes import every_further_kind, every_kind, random_settings, variant_cases, wanted_by
from support import cases_of, missing

from nnbench import InputError
from nnbench.kernels.builtin import planner as builtin
from nnbench.kernels.builtin.probes.evict import eviction_launch
from nnbench.kernels.builtin.probes.hold import hold_launch
from nnbench.kernels.language import CUDA
from nnbench.kernels.launch import Feature
from nnbench.kernels.user import planner as user
from nnbench.kernels.user.file import read_kernel_file
from nnbench.problems.ops import Elementwise, Matmul
from nnbench.support.errors import CompileError

TARGETS = {"sm_90a": HOPPER_CUDA, "sm_80": replace(AMPERE, language=CUDA)}


@pytest.fixture(scope="module")
def compile_cuda():
    try:
        from nnbench.backends.compute.cuda.compiler import compile_cuda
    except ImportError:
        missing("NVIDIA's Python bindings")
    return compile_cuda


def launch_of(source=SCALE, keys=KEYS):
    Path("k.cu").write_text(source)
    Path("k.yaml").write_text(keys)
    return user.plan(
        read_kernel_file(Path("k.yaml"), {"cuda": CUDA}), Elementwise(channels=9, dtype="float16")
    ).launches[0]


@pytest.mark.slow
def test_the_edge_cases_compile_without_a_word(compile_cuda, sampled):
    limits = TARGETS["sm_90a"]
    plans = [
        builtin.plan(case.op, limits) for case in sampled(cases_of("edge-cases", "edge-cases-2", "edge-cases-3"), 8)
    ]
    launches = [
        hold_launch(limits),
        eviction_launch(2**20, limits),
        *(each for plan in plans for each in plan.launches),
    ]
    for launch in launches:
        compiled = compile_cuda(launch, "sm_90a")
        assert compiled.log == "", launch.entry
        assert compiled.resources.registers > 0


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_matrix_cores_compile_with_any_settings(target, compile_cuda, workload, sampled):
    limits, rng = TARGETS[target], random.Random(3)
    squares = [Matmul(m=1024, n=1024, k=1024, dtype=dtype) for dtype in ("float16", "bfloat16", "int8", "uint8")]
    plans = [builtin.plan(op, limits) for op in sampled(squares, 2, len(target))]
    cases = list(with_any_tile(core_cases(target, ("float16", "float32", "float8_e4m3", "uint8"), 8), limits, target))
    for case in sampled(cases_of(workload(cases + core_attention_cases(target, 3 * (target == "sm_90a")))), 3):
        plans.append(builtin.plan(case.op, limits, random_settings(case.op, limits, rng, wanted_by(case.name))))
    for launch in (each for plan in plans for each in plan.prepare):
        assert compile_cuda(launch, target).log == ""
    launches = [each for plan in plans for each in plan.launches if each.shared_bytes]
    assert any(Feature.WGMMA in each.needs for each in launches) == (target == "sm_90a")
    for launch in launches:
        compiled = compile_cuda(launch, target)
        assert compiled.resources.shared_bytes == launch.shared_bytes
        assert compiled.log == "", "the assembler says so if it must wait for each wgmma"


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_a_large_product_of_odd_sizes_is_fetched_in_whole_tiles_and_does_not_spill(dtype, compile_cuda):
    plan = builtin.plan(Matmul(m=4095, n=4097, k=4099, dtype=dtype), TARGETS["sm_90a"])
    assert plan.launches[-1].source.count("cp.async.bulk.tensor") > 2
    assert not any(compile_cuda(each, "sm_90a").resources.spill_bytes for each in plan.launches)


@pytest.mark.slow
def test_packed_dot_products_compile_without_a_spill(compile_cuda):
    op, limits = Matmul(m=4096, n=4096, k=4096, dtype="uint8"), replace(TARGETS["sm_90a"], packed_dot=True)
    launch = builtin.plan(op, limits, {"variant": "packed_dot"}).launches[-1]
    compiled = compile_cuda(launch, "sm_90a")
    assert "dp4a" in launch.source
    assert compiled.log == ""
    assert compiled.resources.spill_bytes == 0


@pytest.mark.slow
def test_the_prelude_computes_rightly_as_plain_cpp(workload, sampled):
    if not shutil.which("g++"):
        missing("g++")
    cases = [*every_kind("cuda")[::2], *every_further_kind("cuda")[::2], *variant_cases("cuda", ON_A_GPU, each=1)]
    cases = sampled(cases, 10)
    assert drive("cuda-on-host", "", workload(cases), {}).stdout == f"{len(cases)} cases\n"


def test_a_users_kernel_has_headers_dynamic_shared_memory_and_a_mangled_name(compile_cuda):
    compiled = compile_cuda(launch_of(), "sm_90a")
    assert compiled.symbol.startswith("_Z5twice")
    assert compiled.resources.shared_bytes == 80_000
    assert compiled.resources.spill_bytes == 0
    assert compile_cuda(launch_of("#include <mma.h>\n#include <cuda/std/limits>\n" + SCALE), "sm_80").cubin


def test_spills_are_counted(compile_cuda):
    values = range(60)
    loads = "".join(f"float v{i} = x[{i} + threadIdx.x];" for i in values)
    turn = "".join(f"v{i} += v{(i + 7) % 60} * x2[i];" for i in values)
    body = f"{loads} for (int i = 0; i < x2[0]; ++i) {{ {turn} }}" + "".join(f"y[{i}] = v{i};" for i in values)
    source = f"__global__ void twice(const float* x, const float* x2, float* y) {{ {body} }}"
    free, capped = (
        compile_cuda(launch_of(source, KEYS + more), "sm_80").resources for more in ("", "options: -maxrregcount=32")
    )
    assert free.registers > 60
    assert free.spill_bytes == 0
    assert capped.registers <= 32
    assert capped.spill_bytes > 0


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("__syncthreads();", "nonsense;", 'kernel.cu(8): error: identifier "nonsense" is undefined'),
        ("void twice", "void thrice", "the source has no kernel named twice"),
        ("__half* y)", "__half* y, int size)", "twice takes 4 arguments, but is given x, x2, y"),
    ],
)
def test_a_users_mistake_is_named(old, new, words, compile_cuda):
    with pytest.raises(CompileError, match=re.escape(words)):
        compile_cuda(launch_of(SCALE.replace(old, new)), "sm_80")


def test_a_launch_needs_its_block():
    with pytest.raises(InputError, match="local is missing"):
        launch_of(keys=KEYS.replace("local: [128]", ""))


def test_the_starters_compile(compile_cuda):
    for file in written("cuda"):
        kernel = read_kernel_file(Path(file), {"cuda": CUDA})
        (launch,) = user.plan(kernel, cases_of(kernel.header.op)[0].op).launches
        assert compile_cuda(launch, "sm_75").log == ""

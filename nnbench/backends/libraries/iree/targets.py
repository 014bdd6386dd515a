"""The flags that tell IREE's compiler what a device has. Without them, it compiles for the least that any may have."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nnbench.support.errors import Unavailable

if TYPE_CHECKING:
    from nnbench.backends.compute.vulkan.physical import Physical

CPU_DRIVER = "local-task"
_FOR_A_CPU = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-opt-data-tiling",
    "--iree-global-opt-use-im2col-for-convs=true",
)
_TRIPLES = {"aarch64": "aarch64-none-elf", "arm": "armv7a-none-eabihf", "x86_64": "x86_64-none-elf"}
_SCALABLE = ("sve", "sme", "f32mm", "f64mm")
"""IREE's code for Arm's scalable vectors is experimental."""
_CUDA_TARGETS = (60, 70, 75, 80, 86, 89, 120)
"""IREE knows these architectures. It writes PTX, which any later chip runs too."""
_FAMILIES = {0x10DE: "sm_80", 0x1002: "gfx1100", 0x13B5: "valhall", 0x5143: "adreno", 0x106B: "apple"}
"""IREE has rules for tiles by these vendors, and tells them by how the name of an architecture begins."""
_SPIRV = {1: "v1.3", 2: "v1.5", 3: "v1.6"}
"""Each minor version of Vulkan takes this one."""
_MATRICES = {0x10DE: "NV_WMMA_F32_16x16x16_F16", 0x1002: "WMMAR3_F32_16x16x16_F16"}


def this_cpu() -> list[str]:
    return [*_FOR_A_CPU, "--iree-llvmcpu-target-cpu=host"]


def other_cpu(architecture: str, features: Iterable[str]) -> list[str]:
    listed = ",".join(f"+{each}" for each in features if not each.startswith(_SCALABLE))
    target = {"triple": _TRIPLES[architecture], "cpu": "generic", "cpu-features": listed}
    return [*_FOR_A_CPU, *(f"--iree-llvmcpu-target-{key}={value}" for key, value in target.items() if value)]


def cuda(major: int, minor: int) -> list[str]:
    known = max((each for each in _CUDA_TARGETS if each <= 10 * major + minor), default=_CUDA_TARGETS[0])
    return ["--iree-hal-target-device=cuda", f"--iree-cuda-target=sm_{known}"]


def vulkan(name: str, physicals: Iterable["Physical"]) -> list[str]:
    """IREE's named targets are too few, and claim limits that Vulkan may not allow, so the device's own are given."""
    import vulkan as vk

    if not (physical := next((each for each in physicals if name.startswith(each.name)), None)):
        raise Unavailable(f"Vulkan lists no usable device by the name {name}")
    queries, limits, vendor = physical.queries, physical.limits, physical.queries.properties.vendorID
    types = vk.VkPhysicalDeviceShaderFloat16Int8Features()
    halves = vk.VkPhysicalDevice16BitStorageFeatures(pNext=types)
    bytes_ = vk.VkPhysicalDevice8BitStorageFeatures(pNext=halves)
    queries.fill_features([types, halves, bytes_])
    subgroups = queries.extended(vk.VkPhysicalDeviceSubgroupProperties())
    operations = {"shuffle": vk.VK_SUBGROUP_FEATURE_SHUFFLE_BIT, "arithmetic": vk.VK_SUBGROUP_FEATURE_ARITHMETIC_BIT}
    matrices = _MATRICES.get(vendor) if limits.matrix_cores and limits.matrix_cores[:3] == (16, 16, 16) else None
    minor = min(3, vk.VK_VERSION_MINOR(queries.properties.apiVersion))
    facts = {
        "compute": _any_of(fp32=True, int32=True, fp16=types.shaderFloat16, int8=types.shaderInt8),
        "storage": _any_of(b32=True, b16=halves.storageBuffer16BitAccess, b8=bytes_.storageBuffer8BitAccess),
        "subgroup": _any_of(**{key: subgroups.supportedOperations & bit for key, bit in operations.items()}),
        "dot": _any_of(dp4xi8toi32=minor == 3),  # without it, IREE's tiled int8 product is wrong
        "mma": f"[<{matrices}>]" if matrices and minor == 3 else "[]",
        "subgroup_size_choices": [subgroups.subgroupSize],
        "max_workgroup_sizes": list(limits.group_shape),
        "max_thread_count_per_workgroup": limits.group_size,
        "max_workgroup_memory_bytes": limits.shared_bytes,
        "max_workgroup_counts": [min(each, 2**31 - 1) for each in limits.group_counts],
    }
    chip = f'arch = "{_FAMILIES.get(vendor, "other")}", features = "spirv:{_SPIRV[minor]},cap:Shader"'
    gpu = f"#iree_gpu.target<{chip}, wgp = <{', '.join(f'{key} = {value}' for key, value in facts.items())}>>"
    executable = f'#hal.executable.target<"vulkan-spirv", "vulkan-spirv-fb", {{iree_codegen.target_info = {gpu}}}>'
    return [f'--iree-hal-target-device=#hal.device.target<"vulkan", [{executable}]>']


def _any_of(**offered: object) -> str:
    return "|".join(name for name, there in offered.items() if there) or "none"

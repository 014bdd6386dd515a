"""The limits of GPUs, and a way to run their kernels on a software driver."""

import json
import os
import subprocess
import sys
from dataclasses import replace

from support import ROOT

from nnbench.backends.common import nvidia
from nnbench.kernels.language import CUDA, OPENCL_C, VULKAN_GLSL
from nnbench.kernels.launch import Limits, MatrixCores
from nnbench.tensors.dtypes import BFLOAT16, FLOAT16, INT8, UINT8

GPU = {"cpu": False, "lanes": 4, "units": 4}
"""Makes a software driver run the kernels meant for GPUs."""
SMALLEST_GPU = GPU | {"group_size": 128, "shared_bytes": 16384, "group_counts": [3, 65535, 65535]}
"""Vulkan's minimum, and so few groups along x that most grids fold."""
ON_A_CPU = ("direct", "implicit_gemm", "winograd", "split_k", "gemv", "window_tile", "window_rows", "window_shared")
ON_A_GPU = (*ON_A_CPU, "gemm", "one_pass", "three_pass")


def drive(backend, device, workload, limits, env=None):
    command = [sys.executable, ROOT / "tests/helpers/drive.py", backend, device, workload, json.dumps(limits)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=1800)
    assert done.returncode == 0, done.stderr
    return done


AMPERE = Limits(OPENCL_C, False, 1024, (1024, 1024, 64), (2**31 - 1,) * 3, 49152, 2**34, None, 108, nvidia=True)
NARROW = (FLOAT16, BFLOAT16, INT8, UINT8)
AMPERE = replace(AMPERE, matrix_cores=nvidia.matrix_cores(8, 49152))
HOPPER = replace(AMPERE, units=132, matrix_cores=nvidia.matrix_cores(9, 227 * 1024))
HOPPER_CUDA = replace(HOPPER, language=CUDA)
HOPPER_VULKAN = replace(HOPPER, language=VULKAN_GLSL, matrix_cores=MatrixCores(16, 16, 16, 32, 49152, operands=NARROW))
PHONE = Limits(VULKAN_GLSL, False, 128, (128, 128, 64), (65535,) * 3, 16384, 2**27, None, 4)

"""Chooses where a case's references are computed: on the GPU under test if that is quicker, and else on the host."""

import random
import sys
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec

import pynvml

from nnbench.checking.expected import needed_bytes
from nnbench.measure.meters.clock import gpus_like
from nnbench.options import Config
from nnbench.problems.base import Problem
from nnbench.problems.blocks import is_large, small_block, whole
from nnbench.problems.case import Case
from nnbench.problems.pytorch.problem import BACKEND, TorchProblem
from nnbench.problems.tensor_problem import TensorProblem
from nnbench.support.device import Device
from nnbench.tensors import gpu_memory
from nnbench.tensors.array_api import HOST

_LARGEST_SAMPLE = 1 / 4
"""The host confirms a sample, so the GPU saves little on a case that cannot be cut down to this share."""


def device_for(problem: Problem, devices: Sequence[Device], config: Config) -> str:
    """`devices` are those that the case runs on."""
    if isinstance(problem, TorchProblem):
        return problem.interface.device if problem.device else HOST
    if not (_may_use_gpu(config) and _gains(problem)):
        return HOST
    assert isinstance(problem, TensorProblem)
    with suppress(RuntimeError):  # the GPU may have no room for one more context
        for device in filter(None, map(_cuda_name, devices)):
            if needed_bytes(problem, device) <= gpu_memory.free(device):
                return device
    return HOST


def placed(cases: Sequence[Case], devices: Sequence[Device], config: Config) -> list[Case]:
    """Tells each PyTorch problem of its GPU. It has its own way back to the host, and is not loaded yet."""
    if not (_may_use_gpu(config) and any(isinstance(each.problem, TorchProblem) for each in cases)):
        return list(cases)
    device = next(filter(None, map(_cuda_name, dict.fromkeys(devices))), HOST)
    return [replace(x, problem=x.problem.model_copy(update={"device": device})) if device else x for x in cases]


@contextmanager
def importing(cases: Sequence[Case], backends: Collection[str]) -> Iterator[None]:
    """If a reference may need PyTorch, this process imports it meanwhile, while the workers do."""
    wanted = BACKEND in backends and "torch" not in sys.modules and find_spec("torch")
    with ThreadPoolExecutor(1) as thread:
        problems = (each.problem for each in cases)
        if wanted and any(isinstance(x, TorchProblem) or (_gains(x) and _has_nvidia_gpu()) for x in problems):
            thread.submit(import_module, "torch")
        yield


def _may_use_gpu(config: Config) -> bool:
    """A worker that has other variables or is being watched may not see the GPU as this process does."""
    return not (config.remote or config.device_env or config.sanitize)


def _gains(problem: Problem) -> bool:
    if not (isinstance(problem, TensorProblem) and problem.uses_array_api) or problem.unsupported_reason():
        return False
    if not is_large(problem):
        return False
    return small_block(problem, random.Random(0)).nbytes() <= _LARGEST_SAMPLE * whole(problem).nbytes()


def _cuda_name(device: Device) -> str:
    """Returns PyTorch's name for an NVIDIA GPU, if it admits one more process."""
    if not (find_spec("torch") and _admits_processes(device)):
        return HOST
    import torch

    with suppress(RuntimeError):  # this process may be a fork of one that has opened CUDA
        alike = [at for at in range(torch.cuda.device_count()) if torch.cuda.get_device_name(at) in device.name]
        numbers = [device.index - 1] if device.backend == BACKEND else alike  # its first device is the CPU
        return f"cuda:{numbers[0]}" if len(numbers) == 1 else HOST
    return HOST


def _has_nvidia_gpu() -> bool:
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return bool(pynvml.nvmlDeviceGetCount())
    return False


def _admits_processes(device: Device) -> bool:
    with suppress(pynvml.NVMLError):
        alike = gpus_like(device)
        return bool(alike) and all(pynvml.nvmlDeviceGetComputeMode(x) == pynvml.NVML_COMPUTEMODE_DEFAULT for x in alike)
    return False

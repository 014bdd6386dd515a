"""Loads a PyTorch model, runs it for reference, and exports it to ONNX."""

import logging
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from nnbench.problems.arithmetic import STRICT
from nnbench.problems.models import exports, pt2
from nnbench.problems.models.model import Model
from nnbench.problems.models.noise import FLOAT32_NOISE, RoundingNoise
from nnbench.support import host
from nnbench.support.errors import Unsupported
from nnbench.tensors.array_api import tensor
from nnbench.tensors.tensor import Arrays

_LEAST_PROMPT, _PROMPT_FLOPS = 64, 4 * 10**12
_PRODUCTS = ("mm", "conv", "attention", "linear", "fft")


def loader(model: Model, device: str = "cpu", exporting: bool = False) -> Callable[[], torch.nn.Module]:
    """The module that it loads takes the model's feeds in order, and returns a tuple of tensors."""
    if model.format == "pt2":
        return partial(pt2.load, Path(model.file), device)
    try:
        from nnbench.problems.models import hugging_face
    except ImportError as error:
        raise Unsupported(f"running it needs {error.name}; install nnbench's transformers extra") from None
    return hugging_face.loader(model, device, exporting)


def outputs(results: Sequence[torch.Tensor]) -> Arrays:
    widened = (each.float() if each.dtype == torch.bfloat16 else each for each in results)
    return {f"output {number}": np.array(each.cpu().numpy()) for number, each in enumerate(widened)}


class _Float64Mode(TorchDispatchMode):
    """Computes each operator in float64, whose kernels are not those under test, and rounds its result once."""

    def __init__(self, noise: float, strict: bool) -> None:
        """With `strict`, a 16-bit model's steps in float32, such as its rotary angles, get only float32's noise.

        A 16-bit result is rounded anyway, so it needs just enough noise to round differently now and then.
        """
        super().__init__()  # type: ignore[no-untyped-call]
        narrow, wide = (noise / 4, min(noise, FLOAT32_NOISE)) if strict else (noise, noise)
        self._noises = {True: RoundingNoise(narrow), False: RoundingNoise(wide)} if noise else {}

    def __torch_dispatch__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        leaves, schema = tree_leaves((args, kwargs := kwargs or {})), func._schema  # type: ignore[attr-defined]
        floats = [each for each in leaves if isinstance(each, torch.Tensor) and each.is_floating_point()]
        aliases = schema.is_mutable or any(each.alias_info for each in schema.returns)
        typed = any(isinstance(each, torch.dtype) for each in leaves) or len({each.dtype for each in floats}) != 1
        if aliases or typed or "embedding" in schema.name:
            return func(*args, **kwargs)

        def computed(wide: torch.dtype) -> Any:
            plain, named = tree_map_only(
                torch.Tensor, lambda x: x.to(wide) if x.is_floating_point() else x, (args, kwargs)
            )
            return func(*plain, **named)

        def rounded(y: torch.Tensor) -> torch.Tensor:
            if not y.is_floating_point():
                return y
            if noise := self._noises.get(floats[0].itemsize < 4):
                y.copy_(torch.from_numpy(noise.added(y.numpy(), any(x in schema.name for x in _PRODUCTS))))
            return y.to(floats[0].dtype)

        try:
            results = computed(torch.float64)
        except RuntimeError:  # a few have no such kernel, as the experts' grouped product
            results = computed(torch.float32)
        return tree_map_only(torch.Tensor, rounded, results)


def reference_run(model: Model, inputs: Arrays, noise: float) -> Arrays:
    module = loader(model)()
    torch.manual_seed(bool(noise))
    given = [tensor(each).clone() for each in inputs.values()]
    state = [*given, *module.buffers(), *module.parameters()]
    versions = [each._version for each in state]
    with torch.no_grad(), _Float64Mode(noise, model.math == STRICT):
        results = module(*given)
    if versions != [each._version for each in state]:
        raise Unsupported("the model changes its inputs or its own state, so each run differs")
    return outputs(results)


def prime(model: Model, path: Path) -> None:
    """Saves the cache of a prompt as long as the model's depth, or of as much of it as takes no long time."""
    module: Any = loader(model)()
    weights = sum(each.numel() for each in module.parameters())
    if 4 * weights < host.spare_memory():  # many processors are slow in 16 bits
        module.float()
    length = min(model.inputs()[1].shape[2], max(_LEAST_PROMPT, _PROMPT_FLOPS // (2 * weights)))
    tokens = model.feeds[0]._replace(shape=(1, max(2, length))).generate(np.random.default_rng(0))
    with torch.no_grad():
        arrays = outputs(module.primed(tensor(tokens))).values()
    with exports.making(path) as scratch:
        np.savez(scratch, *arrays)


def export(model: Model, file: Path) -> None:
    target = model.as_onnx()
    module = loader(model.model_copy(update={"dtype": target.dtype}), exporting=True)()
    inputs = {name: tensor(each) for name, each in target.own_inputs(0).items()}
    logging.disable(logging.WARNING)
    try:
        with exports.making(file) as path, torch.no_grad(), warnings.catch_warnings(action="ignore"):
            torch.onnx.export(module, tuple(inputs.values()), path, input_names=[*inputs], dynamo=True, verbose=False)
    except ImportError as error:
        raise Unsupported(f"exporting it to ONNX needs {error.name}; install nnbench's transformers extra") from None
    except Exception as error:  # the exporter's own error wraps the one that says why
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise Unsupported(f"PyTorch cannot export it to ONNX: {reason}") from None

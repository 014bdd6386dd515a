"""A whole model in PyTorch, eager or compiled."""

import os
from functools import partial

import platformdirs
import torch

from nnbench.backends.libraries.base import Library
from nnbench.backends.libraries.model import WholeModel
from nnbench.problems.models import pytorch
from nnbench.problems.models.model import Model, refusal
from nnbench.tensors.array_api import tensor
from nnbench.tensors.tensor import Arrays


class WholeTorchModel(WholeModel[Library]):
    """Its inputs lie on the device, and each run is waited for. Compiling is part of the first run."""

    def __init__(self, model: Model, runtime: Library, place: torch.device, compiled: bool) -> None:
        super().__init__(model, runtime, "compiled" if compiled else "eager")
        self._place, self._compiled, self._ran = place, compiled, False
        try:
            self._load = pytorch.loader(model, str(place))
        except Exception as error:  # transformers refuses a config with exceptions of every kind
            raise refusal(error) from None

    def load(self, inputs: Arrays) -> None:
        self._module = self._load()

    def feed(self, inputs: Arrays) -> None:
        step = getattr(self._module, "step", self._module)
        if self._compiled:
            os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(platformdirs.user_cache_path("nnbench") / "inductor"))
            step = torch.compile(step, mode="reduce-overhead" if self._place.type == "cuda" else None, dynamic=False)
        in_place = self.model.format == "pt2"  # such a model may rightly write to its inputs
        tensors = [tensor(each).to(self._place, copy=in_place) for each in inputs.values()]
        call = getattr(self._module, "bound", partial)(step, *tensors)
        wait = getattr(torch, self._place.type).synchronize

        def invoke() -> None:
            self._results = ()  # a CUDA graph writes its results where the last ones lay
            self._results = call()
            wait()

        self.invoke = invoke

    def run_plainly(self) -> float | None:
        try:
            super().run_plainly()
        except Exception as error:  # the compiler may lack a tool, or the device a kernel
            raise error if self._ran else refusal(error) from None
        self._ran = True
        return None

    def download(self) -> Arrays:
        return pytorch.outputs(self._results)

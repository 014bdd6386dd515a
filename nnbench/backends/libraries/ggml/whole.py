"""One step of a GGUF model in llama.cpp, with the library's own defaults."""

import ctypes
import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

import numpy as np

from nnbench.backends.libraries.ggml.signatures import LlamaBatch
from nnbench.backends.libraries.model import WholeModel
from nnbench.measure.sampling import Span
from nnbench.problems.models.model import Model
from nnbench.support.errors import Unsupported
from nnbench.tensors.tensor import Array, Arrays

if TYPE_CHECKING:
    from nnbench.backends.libraries.ggml.device import Ggml

_ALL_LAYERS, _CACHE_MULTIPLE = 10_000, 256


class WholeGgufModel(WholeModel["Ggml"]):
    """The past tokens are decoded once. Before each run, and outside its time, the cache is taken back to them."""

    def __init__(self, model: Model, runtime: "Ggml") -> None:
        super().__init__(model, runtime, "llama.cpp")
        self._llama, self._held, self.note = runtime.ggml, ExitStack(), runtime.note
        (self._sequences, self._steps), *earlier = (each.shape for each in model.inputs())
        self._past = earlier[0][1] if earlier else 0
        self._llama.llama_backend_init()

    def load(self, inputs: Arrays) -> None:
        llama, runtime = self._llama, self.runtime
        self._held.close()
        params = llama.llama_model_default_params()
        params.devices = (ctypes.c_void_p * 2)(None if runtime.is_host else runtime.handle)
        params.n_gpu_layers = 0 if runtime.is_host else _ALL_LAYERS
        model = self._kept(
            llama.llama_model_load_from_file(os.fsencode(self.model.file), params), llama.llama_model_free
        )
        params, tokens = llama.llama_context_default_params(), self._past + self._steps
        params.n_ctx = self._sequences * (tokens + -tokens % _CACHE_MULTIPLE)
        params.n_batch, params.n_seq_max = self._sequences * max(self._past, self._steps), self._sequences
        self._context = self._kept(llama.llama_init_from_model(model, params), llama.llama_free)
        llama.llama_set_n_threads(self._context, runtime.threads, runtime.threads)
        llama.llama_attach_threadpool(self._context, runtime.threadpool, None)
        self._recurs = llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model)

    def _kept(self, handle: int | None, free: Callable[[int], None]) -> int:
        if not handle:
            raise Unsupported(f"llama.cpp cannot load the model: {next(iter(self._llama.errors), 'it gave no reason')}")
        self._held.callback(free, handle)
        return handle

    def feed(self, inputs: Arrays) -> None:
        llama, (tokens, *earlier) = self._llama, inputs.values()
        llama.llama_memory_clear(llama.llama_get_memory(self._context), True)
        if earlier:
            self._decoding(earlier[0], 0)()
        if self._recurs:  # a state cannot be taken back by a few tokens
            self._state = ctypes.create_string_buffer(llama.llama_state_get_size(self._context))
            llama.llama_state_get_data(self._context, self._state, len(self._state))
        self.invoke = self._decoding(tokens, self._past)

    def _decoding(self, tokens: Array, first: int) -> Callable[[], None]:
        """Only each sequence's last token has logits."""
        sequences, steps = (np.ascontiguousarray(each, np.int32) for each in np.indices(tokens.shape))
        addresses = np.uintp(sequences.ctypes.data) + np.arange(0, sequences.nbytes, 4, dtype=np.uintp)
        held = {"token": np.ascontiguousarray(tokens, np.int32), "pos": steps + np.int32(first), "seq_id": addresses}
        held |= {"n_seq_id": np.ones_like(steps), "logits": steps == tokens.shape[1] - 1}
        batch = LlamaBatch(tokens.size, **{name: each.ctypes.data for name, each in held.items()})
        batch.arrays, llama, context = (held, sequences), self._llama, self._context

        def decode() -> None:
            if status := llama.llama_decode(context, batch):
                raise RuntimeError(f"llama.cpp could not decode the tokens: {' '.join(llama.errors) or status}")
            llama.llama_synchronize(context)

        return decode

    def run(self, count: int) -> Span:
        llama, memory = self._llama, self._llama.llama_get_memory(self._context)
        if self._recurs:
            llama.llama_memory_clear(memory, False)
            llama.llama_state_set_data(self._context, self._state, len(self._state))
        for sequence in () if self._recurs else range(self._sequences):
            llama.llama_memory_seq_rm(memory, sequence, self._past, -1)
        return super().run(count)

    def download(self) -> Arrays:
        places = range(self._steps - 1, self._sequences * self._steps, self._steps)
        rows = (self._llama.llama_get_logits_ith(self._context, at) for at in places)
        return {"logits": np.stack([np.ctypeslib.as_array(each, (self.model.feeds[0].table,)) for each in rows])}

    def close(self) -> None:
        self._held.close()

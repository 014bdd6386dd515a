"""PyTorch's lowerings of attention and rotary embeddings."""

import warnings
from contextlib import suppress

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from nnbench.backends.libraries.torch.products import Call, lowerings
from nnbench.problems.ops import Attention, Rope
from nnbench.support.errors import Unsupported

_FUSED = (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION)
_TRIAL_RUNS = 8


class _FusedAttention:
    """On CUDA it takes the fastest of the fused backends that run the case, as cuDNN's autotuning would."""

    def __init__(self, op: Attention, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> None:
        seen = op.seen(0, op.queries)
        self._op, self._q, self._k, self._v = op, q, k[:, :, seen], v[:, :, seen]
        self._mask = None if mask is None else mask[..., seen]
        # PyTorch's own causal mask starts at the first key, and its kernels put the scale on after the peak is found.
        self._causal = op.causal and not op.window and mask is None and op.queries == op.key_count and op.factor > 0
        self._hidden = None
        if not self._causal and (op.causal or op.window) and (hidden := op.hidden(slice(0, op.queries), seen)).any():
            self._hidden = torch.zeros(hidden.shape, dtype=q.dtype).masked_fill_(torch.from_numpy(hidden), -torch.inf)
            self._hidden = self._hidden.to(q.device)
        self._backend = self._fastest() if q.is_cuda else None
        self.variant = self._backend.name.lower() if self._backend else "sdpa"

    def __call__(self) -> Tensor:
        if not self._backend:
            return self._attend()
        with sdpa_kernel(self._backend):
            return self._attend()

    def _attend(self) -> Tensor:
        op, masks = self._op, [each for each in (self._mask, self._hidden) if each is not None]
        mask = masks[0] + masks[1] if masks[1:] else next(iter(masks), None)
        options = {"is_causal": self._causal, "enable_gqa": op.heads != op.kv_count}
        return functional.scaled_dot_product_attention(self._q, self._k, self._v, mask, scale=op.factor, **options)

    def _fastest(self) -> SDPBackend:
        seconds = {}
        for self._backend in _FUSED:
            with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):  # it does not take this case
                self()
                seconds[self._backend] = self._seconds()
        if seconds:
            return min(seconds, key=seconds.__getitem__)
        op = self._op
        if 12 * op.batch * op.heads * op.queries * op.key_count > torch.cuda.mem_get_info()[0]:
            raise Unsupported("no fused backend of PyTorch takes this case, and its scores do not fit in memory")
        return SDPBackend.MATH

    def _seconds(self) -> float:
        """It times the runs behind a hold, so that Python's share stays out."""
        first, last = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(_TRIAL_RUNS * 1_000_000)
        first.record()
        for _ in range(_TRIAL_RUNS):
            self()
        last.record()
        last.synchronize()
        return float(first.elapsed_time(last))


@lowerings.register
def _attention(op: Attention, y: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Call:
    return _FusedAttention(op, q, k, v, mask)


@lowerings.register
def _rope(op: Rope, y: Tensor, x: Tensor, cos: Tensor, sin: Tensor) -> Call:
    (first, second), cos, sin = op.halves(), cos[:, None], sin[:, None]

    def call() -> Tensor:
        torch.addcmul(x[..., first] * cos, x[..., second], sin, value=-1, out=y[..., first])
        torch.addcmul(x[..., second] * cos, x[..., first], sin, out=y[..., second])
        return y

    return call

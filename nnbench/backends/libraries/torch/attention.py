"""PyTorch's lowerings of attention and rotary embeddings."""

import warnings
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from nnbench.backends.libraries.torch.products import Call, Result, lowerings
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


@lowerings.register_with(*Attention.features)
def _attention(op: Attention, y: Tensor, q: Tensor, k: Tensor, v: Tensor, **more: Tensor) -> Call:
    """No kernel of PyTorch's reads small pages or another type, so such a cache is copied first."""
    copied = op.page_size or op.kv_dtype
    cache = [q.new_zeros(op.batch, op.kv_count, op.key_count, x.shape[3]) if copied else x for x in (k, v)]
    if _takes_lengths(op, q):
        attend, variant = _with_lengths(op, q, cache[0], cache[1], more["lengths"]), "flash_varlen"
    elif op.ragged or op.sinks or op.softcap:
        attend, variant = partial(_unfused, op, q, cache[0], cache[1], more), "unfused"
    else:
        attend = _FusedAttention(op, q, cache[0], cache[1], more.get("mask"))
        variant = attend.variant

    def call() -> Result:
        for source, target in zip((k, v), cache, strict=True) if copied else ():
            if op.page_size:
                source = source[more["pages"]].transpose(1, 2).flatten(2, 3)[:, :, : op.key_count]
            target.copy_(source)
        return attend()

    vars(call)["variant"] = variant
    return call


def _takes_lengths(op: Attention, q: Tensor) -> bool:
    plain = not (op.mask or op.sinks or op.softcap or op.value_size) and op.factor > 0
    fits = q.is_cuda and torch.cuda.get_device_capability(q.device)[0] >= 8 and q.itemsize == 2
    return bool(op.ragged) and plain and fits and op.head_size % 8 == 0 and op.head_size <= 256


def _with_lengths(op: Attention, q: Tensor, k: Tensor, v: Tensor, lengths: Tensor) -> Call:
    """Flash attention wants the heads of a key together, so each head of k is given as a sequence of its own."""
    count, reach = op.batch * op.kv_count, op.window - 1 if op.window else None
    k, v = (each.view(-1, 1, op.head_size) for each in (k, v))
    firsts = [torch.arange(count + 1, dtype=torch.int32, device=q.device) * n for n in (op.queries, op.key_count)]
    options = {"scale": op.factor, "window_size_left": reach, "window_size_right": 0 if op.causal else reach}

    def call() -> Tensor:
        rows = q.view(count, -1, op.queries, op.head_size).transpose(1, 2).flatten(0, 1)
        used = lengths[:, None].expand(-1, op.kv_count).flatten()
        sizes = op.queries, op.key_count, 0.0, op.causal, False
        y = torch.ops.aten._flash_attention_forward(rows, k, v, *firsts, *sizes, seqused_k=used, **options)[0]
        return torch.reshape(y.unflatten(0, (count, -1)).transpose(1, 2), q.shape)

    return call


def _unfused(op: Attention, q: Tensor, k: Tensor, v: Tensor, more: dict[str, Tensor]) -> Tensor:
    """It is written out in float32, as in transformers' eager attention."""
    keys, (low, high) = torch.arange(op.key_count, device=q.device), op.reach(0)
    ends = more["lengths"].view(-1, 1, 1, 1, 1) if op.ragged else op.key_count
    distance = keys - ends - torch.arange(op.queries, device=q.device)[:, None]
    hidden = (distance < low) | (distance >= high) | (keys >= ends)
    logits = q.float().unflatten(1, (op.kv_count, -1)) @ k.float()[:, :, None].mT * op.factor
    if op.softcap:
        logits = torch.tanh(logits / op.softcap) * op.softcap
    logits = (logits + more["mask"][:, None] if op.mask else logits).masked_fill_(hidden, -torch.inf)
    if op.sinks:
        logits = torch.cat([logits, more["sinks"].view(op.kv_count, -1, 1, 1).expand(*logits.shape[:-1], 1)], -1)
    weights = logits.softmax(-1)[..., : op.key_count].nan_to_num_()
    values = v.float()[:, :, None].masked_fill(hidden.all(-2)[..., None], 0)
    return torch.matmul(weights, values).flatten(1, 2).to(q.dtype)


@lowerings.register_with("rotary_size")
def _rope(op: Rope, y: Tensor, x: Tensor, cos: Tensor, sin: Tensor) -> Call:
    (first, second), cos, sin = op.halves(), cos[:, None], sin[:, None]

    def call() -> Tensor:
        torch.addcmul(x[..., first] * cos, x[..., second], sin, value=-1, out=y[..., first])
        torch.addcmul(x[..., second] * cos, x[..., first], sin, out=y[..., second])
        if op.rotary_size:
            y[..., op.turned :] = x[..., op.turned :]
        return y

    return call

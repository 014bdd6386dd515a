description: A server's step of Llama 3 8B for 32 sequences of mixed lengths, with a paged cache and sampling
network: true
defaults: {dtype: bfloat16, batch: 32, bias: false}
cases:
  - {name: embedding, op: gather, shape: 128256x4096, lookups: 32}
  - {name: rms_norm, op: norm, form: rms, channels: 4096, count: 65}
  - {name: query_key_value, op: dense, channels: 4096, out_channels: 6144, count: 32}
  - {name: rope, op: rope, heads: 40, steps: 1, head_size: 128, count: 32}
  - {name: attention, op: attention, heads: 32, kv_heads: 8, queries: 1, keys: 2048, head_size: 128, causal: true, ragged: true, page_size: 16, count: 32}
  - {name: output, op: dense, channels: 4096, out_channels: 4096, count: 32}
  - {name: gate_and_up, op: dense, channels: 4096, out_channels: 28672, count: 32}
  - {name: swiglu, op: elementwise, fn: swiglu, channels: 14336, count: 32}
  - {name: down, op: dense, channels: 14336, out_channels: 4096, count: 32}
  - {name: residual, op: elementwise, fn: add, channels: 4096, count: 64}
  - {name: logits, op: dense, channels: 4096, out_channels: 128256}
  - {name: top_k, op: topk, dtype: float32, shape: 32x128256, k: 50}
  - {name: probabilities, op: softmax, dtype: float32, channels: 50}
  - {name: top_p, op: cumsum, dtype: float32, shape: 32x50}

description: Llama 3 8B decoding one token against a cache of 2048, in GGUF's Q4_K_M
network: true
# That mixture gives Q6_K to the logits, and to the values and the last product of half of the blocks.
defaults: {dtype: float16, bias: false}
cases:
  - {name: embedding, op: gather, shape: 128256x4096, lookups: 1}
  - {name: rms_norm, op: norm, form: rms, channels: 4096, count: 65}
  - {name: query_and_output, op: dense, w_dtype: q4_k, channels: 4096, out_channels: 4096, count: 64}
  - {name: key_and_value, op: dense, w_dtype: q4_k, channels: 4096, out_channels: 1024, count: 48}
  - {name: finer_value, op: dense, w_dtype: q6_k, channels: 4096, out_channels: 1024, count: 16}
  - {name: rope_query, op: rope, heads: 32, steps: 1, head_size: 128, interleaved: true, count: 32}
  - {name: rope_key, op: rope, heads: 8, steps: 1, head_size: 128, interleaved: true, count: 32}
  - {name: attention, op: attention, heads: 32, kv_heads: 8, queries: 1, keys: 2048, head_size: 128, causal: true, count: 32}
  - {name: gate_and_up, op: dense, w_dtype: q4_k, channels: 4096, out_channels: 14336, count: 64}
  - {name: swiglu, op: elementwise, fn: swiglu, channels: 14336, count: 32}
  - {name: down, op: dense, w_dtype: q4_k, channels: 14336, out_channels: 4096, count: 16}
  - {name: finer_down, op: dense, w_dtype: q6_k, channels: 14336, out_channels: 4096, count: 16}
  - {name: residual, op: elementwise, fn: add, channels: 4096, count: 64}
  - {name: logits, op: dense, w_dtype: q6_k, channels: 4096, out_channels: 128256}

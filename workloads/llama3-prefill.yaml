description: Llama 3 8B reading a prompt of 2048 tokens, in bfloat16
network: true
# The logits are of the last token alone.
defaults: {dtype: bfloat16, bias: false}
cases:
  - {name: embedding, op: gather, shape: 128256x4096, lookups: 2048}
  - {name: rms_norm, op: norm, form: rms, batch: 2048, channels: 4096, count: 65}
  - {name: query_and_output, op: dense, batch: 2048, channels: 4096, out_channels: 4096, count: 64}
  - {name: key_and_value, op: dense, batch: 2048, channels: 4096, out_channels: 1024, count: 64}
  - {name: rope_query, op: rope, heads: 32, steps: 2048, head_size: 128, count: 32}
  - {name: rope_key, op: rope, heads: 8, steps: 2048, head_size: 128, count: 32}
  - {name: attention, op: attention, heads: 32, kv_heads: 8, queries: 2048, keys: 2048, head_size: 128, causal: true, count: 32}
  - {name: gate_and_up, op: dense, batch: 2048, channels: 4096, out_channels: 14336, count: 64}
  - {name: swiglu, op: elementwise, fn: swiglu, batch: 2048, channels: 14336, count: 32}
  - {name: down, op: dense, batch: 2048, channels: 14336, out_channels: 4096, count: 32}
  - {name: residual, op: elementwise, fn: add, batch: 2048, channels: 4096, count: 64}
  - {name: logits, op: dense, channels: 4096, out_channels: 128256}

description: gpt-oss-20b, a mixture of experts in MXFP4, decoding one token against a cache of 2048
network: true
# The experts have no biases here, and the gate is a plain SwiGLU.
defaults: {dtype: bfloat16}
cases:
  - {name: embedding, op: gather, shape: 201088x2880, lookups: 1}
  - {name: norm, op: norm, form: rms, channels: 2880, count: 49}
  - {name: query, op: dense, channels: 2880, out_channels: 4096, count: 24}
  - {name: key_and_value, op: dense, channels: 2880, out_channels: 512, count: 48}
  - {name: rope_query, op: rope, heads: 64, steps: 1, head_size: 64, count: 24}
  - {name: rope_key, op: rope, heads: 8, steps: 1, head_size: 64, count: 24}
  - {name: local_attention, op: attention, heads: 64, kv_heads: 8, queries: 1, keys: 2048, head_size: 64, causal: true, window: 128, sinks: true, count: 12}
  - {name: attention, op: attention, heads: 64, kv_heads: 8, queries: 1, keys: 2048, head_size: 64, causal: true, sinks: true, count: 12}
  - {name: output, op: dense, channels: 4096, out_channels: 2880, count: 24}
  - {name: router, op: dense, channels: 2880, out_channels: 32, count: 24}
  - {name: route, op: topk, shape: 1x32, k: 4, count: 24}
  - {name: experts_gate_and_up, op: moe_dense, channels: 2880, out_channels: 5760, w_dtype: mxfp4, tokens: 1, experts: 32, top_k: 4, count: 24}
  - {name: swiglu, op: elementwise, fn: swiglu, batch: 4, channels: 2880, count: 24}
  - {name: experts_down, op: moe_dense, channels: 2880, out_channels: 2880, w_dtype: mxfp4, tokens: 4, experts: 32, top_k: 1, count: 24}
  - {name: sum_experts, op: reduce, fn: sum, shape: 1x4x2880, axes: 1, count: 24}
  - {name: residual, op: elementwise, fn: add, channels: 2880, count: 48}
  - {name: logits, op: dense, channels: 2880, out_channels: 201088, bias: false}

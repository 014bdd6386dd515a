description: Moonlight 16B, which has DeepSeek-V3's latent attention, decoding one token against a cache of 2048
network: true
# Each head's two absorbed products are run as those of an expert. The values lie apart from the keys.
defaults: {dtype: bfloat16}
cases:
  - {name: embedding, op: gather, shape: 163840x2048, lookups: 1}
  - {name: norm, op: norm, form: rms, channels: 2048, count: 55}
  - {name: query, op: dense, channels: 2048, out_channels: 3072, bias: false, count: 27}
  - {name: latent, op: dense, channels: 2048, out_channels: 576, bias: false, count: 27}
  - {name: latent_norm, op: norm, form: rms, channels: 512, count: 27}
  - {name: absorb_key, op: moe_dense, channels: 128, out_channels: 512, tokens: 16, experts: 16, top_k: 1, count: 27}
  - {name: rope_query, op: rope, heads: 16, steps: 1, head_size: 64, count: 27}
  - {name: rope_key, op: rope, heads: 1, steps: 1, head_size: 64, count: 27}
  - {name: attention, op: attention, heads: 16, kv_heads: 1, queries: 1, keys: 2048, head_size: 576, causal: true, value_size: 512, logit_scale: 0.07216878, count: 27}
  - {name: absorb_value, op: moe_dense, channels: 512, out_channels: 128, tokens: 16, experts: 16, top_k: 1, count: 27}
  - {name: output, op: dense, channels: 2048, out_channels: 2048, bias: false, count: 27}
  - {name: router, op: dense, channels: 2048, out_channels: 64, bias: false, count: 26}
  - {name: route, op: topk, shape: 1x64, k: 6, count: 26}
  - {name: experts_gate_and_up, op: moe_dense, channels: 2048, out_channels: 2816, tokens: 1, experts: 64, top_k: 6, count: 26}
  - {name: experts_swiglu, op: elementwise, fn: swiglu, batch: 6, channels: 1408, count: 26}
  - {name: experts_down, op: moe_dense, channels: 1408, out_channels: 2048, tokens: 6, experts: 64, top_k: 1, count: 26}
  - {name: sum_experts, op: reduce, fn: sum, shape: 1x6x2048, axes: 1, count: 26}
  - {name: shared_gate_and_up, op: dense, channels: 2048, out_channels: 2816, bias: false, count: 52}
  - {name: shared_swiglu, op: elementwise, fn: swiglu, channels: 2816, count: 26}
  - {name: shared_down, op: dense, channels: 2816, out_channels: 2048, bias: false, count: 26}
  - {name: gate_and_up, op: dense, channels: 2048, out_channels: 11264, bias: false, count: 2}
  - {name: swiglu, op: elementwise, fn: swiglu, channels: 11264}
  - {name: down, op: dense, channels: 11264, out_channels: 2048, bias: false}
  - {name: residual, op: elementwise, fn: add, channels: 2048, count: 54}
  - {name: logits, op: dense, channels: 2048, out_channels: 163840, bias: false}

description: Llama 3 8B decoding one token after 2048, the distinct layers of its 32 blocks
network: true
# Each of 8 key-value heads serves 4 query heads. Rotary embedding and the embedding look-up are left out.
defaults: {bias: false, layout: NHWC}
cases:
  - {name: rms_norm, op: norm, form: rms, channels: 4096, count: 65}
  - {name: query_and_output, op: dense, channels: 4096, out_channels: 4096, count: 64}
  - {name: key_and_value, op: dense, channels: 4096, out_channels: 1024, count: 64}
  - {name: scores, op: matmul, heads: 8, m: 4, n: 2048, k: 128, transpose_b: true, alpha: 0.08838835, count: 32}
  - {name: softmax, op: softmax, channels: 2048, height: 32, count: 32}
  - {name: context, op: matmul, heads: 8, m: 4, n: 128, k: 2048, count: 32}
  - {name: gate_and_up, op: dense, channels: 4096, out_channels: 14336, count: 64}
  - {name: silu, op: elementwise, fn: silu, channels: 14336, count: 32}
  - {name: gating, op: elementwise, fn: mul, channels: 14336, count: 32}
  - {name: down, op: dense, channels: 14336, out_channels: 4096, count: 32}
  - {name: residual, op: elementwise, fn: add, channels: 4096, count: 64}
  - {name: logits, op: dense, channels: 4096, out_channels: 128256}
  - {name: sampling_softmax, op: softmax, channels: 128256}

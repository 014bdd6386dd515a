description: BERT-base on 128 tokens, the distinct layers of its 12 blocks
network: true
# In dense and norm, batch is the tokens. For 8 sequences: -s batch=8 -s dense.batch=1024 -s norm.batch=1024
defaults: {layout: NHWC}
cases:
  - {name: qkv_and_output, op: dense, batch: 128, channels: 768, out_channels: 768, count: 48}
  - {name: scores, op: matmul, heads: 12, m: 128, n: 128, k: 64, transpose_b: true, alpha: 0.125, count: 12}
  - {name: softmax, op: softmax, channels: 128, height: 12, width: 128, count: 12}
  - {name: context, op: matmul, heads: 12, m: 128, n: 64, k: 128, count: 12}
  - {name: feed_forward_up, op: dense, batch: 128, channels: 768, out_channels: 3072, count: 12}
  - {name: gelu, op: elementwise, fn: gelu, channels: 3072, height: 128, count: 12}
  - {name: feed_forward_down, op: dense, batch: 128, channels: 3072, out_channels: 768, count: 12}
  - {name: residual, op: elementwise, fn: add, channels: 768, height: 128, count: 24}
  - {name: layer_norm, op: norm, batch: 128, channels: 768, epsilon: 1e-12, count: 25}

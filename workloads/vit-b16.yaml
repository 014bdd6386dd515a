description: ViT-B/16 at 224x224, the distinct layers of its 12 blocks
network: true
cases:
  - {name: patches, op: conv, channels: 3, height: 224, width: 224, out_channels: 768, kernel: 16, stride: 16}
  - {name: to_tokens, op: transpose, shape: 768x196, order: 1x0}
  - {name: class_token, op: concat, shape: 1x768, others: 196}
  - {name: layer_norm, op: norm, batch: 197, channels: 768, epsilon: 1.0e-6, count: 25}
  - {name: projection, op: dense, batch: 197, channels: 768, out_channels: 768, count: 48}
  - {name: split_heads, op: transpose, shape: 197x12x64, order: 1x0x2, count: 36}
  - {name: attention, op: attention, heads: 12, queries: 197, head_size: 64, count: 12}
  - {name: merge_heads, op: transpose, shape: 12x197x64, order: 1x0x2, count: 12}
  - {name: expand, op: dense, batch: 197, channels: 768, out_channels: 3072, activation: gelu, count: 12}
  - {name: contract, op: dense, batch: 197, channels: 3072, out_channels: 768, count: 12}
  - {name: add, op: elementwise, fn: add, batch: 197, channels: 768, count: 25}
  - {name: first_token, op: slice, shape: 197x768, ends: 1x768}
  - {name: head, op: dense, channels: 768, out_channels: 1000}

description: The encoder of Whisper base on 30 seconds of sound, the distinct layers of its 6 blocks
network: true
# The key's projection has no bias in the model, and is counted with those that have one.
cases:
  - {name: conv1, op: conv, channels: 80, height: 1, width: 3000, out_channels: 512, kernel: 1x3, pad: 0x1x0x1, activation: gelu}
  - {name: conv2, op: conv, channels: 512, height: 1, width: 3000, out_channels: 512, kernel: 1x3, stride: 1x2, pad: 0x1x0x1, activation: gelu}
  - {name: to_tokens, op: transpose, shape: 512x1500, order: 1x0}
  - {name: layer_norm, op: norm, batch: 1500, channels: 512, count: 13}
  - {name: projection, op: dense, batch: 1500, channels: 512, out_channels: 512, count: 24}
  - {name: split_heads, op: transpose, shape: 1500x8x64, order: 1x0x2, count: 18}
  - {name: attention, op: attention, heads: 8, queries: 1500, head_size: 64, count: 6}
  - {name: merge_heads, op: transpose, shape: 8x1500x64, order: 1x0x2, count: 6}
  - {name: expand, op: dense, batch: 1500, channels: 512, out_channels: 2048, activation: gelu, count: 6}
  - {name: contract, op: dense, batch: 1500, channels: 2048, out_channels: 512, count: 6}
  - {name: add, op: elementwise, fn: add, batch: 1500, channels: 512, count: 13}

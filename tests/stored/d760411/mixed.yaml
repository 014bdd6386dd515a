cases:
  - {name: small_conv, op: conv, channels: 4, height: 8, width: 8, out_channels: 8, kernel: 3, pad: 1}
  - {name: bytes, op: dense, channels: 32, out_channels: 8, dtype: uint8}
  - {name: product, op: matmul, m: 16, n: 16, k: 16, sweep: {dtype: [float32, float16]}}
  - {name: rectify, op: elementwise, fn: relu, channels: 256, height: 1, width: 1}

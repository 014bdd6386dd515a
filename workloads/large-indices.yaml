description: The smallest cases with a tensor of more than 2^31 elements, for kernels with 32-bit indices
cases:
  - {name: relu, op: elementwise, fn: relu, dtype: float16, batch: 32769, channels: 65536}
  - {name: softmax, op: softmax, dtype: float16, batch: 32769, channels: 65536}
  - {name: norm, op: norm, form: rms, dtype: float16, batch: 524289, channels: 4096}
  - {name: reduce, op: reduce, fn: max, dtype: float16, shape: 524289x4096, axes: 1}
  - {name: transpose, op: transpose, dtype: uint8, shape: 32769x65536, order: 1x0}
  - {name: gather, op: gather, dtype: uint8, shape: 524289x4096, lookups: 16}
  - {name: matmul_output, op: matmul, dtype: float16, m: 32769, n: 65536, k: 8}
  - {name: dense_input, op: dense, dtype: float16, batch: 524289, channels: 4096, out_channels: 8}
  - {name: attention_cache, op: attention, dtype: float16, batch: 129, heads: 32, queries: 1, keys: 4096, head_size: 128}

cases:
- bias: false
  channels: 4096
  dtype: bfloat16
  group_size: 32
  name: int4 weights by one row
  op: dense
  out_channels: 14336
  w_dtype: int4
- channels: 128256
  dtype: float16
  name: softmax of one row of 128,256
  op: softmax

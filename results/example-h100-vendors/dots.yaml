cases:
- a_zero_point: 0
  b_zero_point: 0
  dtype: int8
  k: 4096
  m: 4096
  n: 4096
  name: int8
  op: matmul
  transpose_b: true

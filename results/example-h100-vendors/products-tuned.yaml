cases:
- dtype: float16
  k: 4096
  m: 4096
  n: 4096
  name: float16
  op: matmul
- dtype: bfloat16
  k: 4096
  m: 4096
  n: 4096
  name: bfloat16
  op: matmul
- a_zero_point: 0
  b_zero_point: 0
  dtype: int8
  k: 4096
  m: 4096
  n: 4096
  name: int8
  op: matmul
  transpose_b: true
- dtype: float8_e4m3
  k: 4096
  m: 4096
  n: 4096
  name: float8
  op: matmul
  transpose_b: true
  y_dtype: bfloat16
- k: 4096
  m: 4096
  math: tf32
  n: 4096
  name: tf32
  op: matmul
- k: 4096
  m: 4096
  n: 4096
  name: float32
  op: matmul

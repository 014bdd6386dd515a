# The cases on which every mutant of a kernel is tried. A kernel is named after its op, unless its cases name one.
matmul:
  - {batch: 2, m: 11, n: 5, k: 19, alpha: 0.5, beta: -2}
  - {m: 9, n: 6, k: 17, transpose_a: true, transpose_b: true}
dense:
  - {batch: 3, channels: 21, out_channels: 10, activation: relu}
  - {channels: 24, out_channels: 7, w_dtype: int8, group_size: 8}
conv:
  - {channels: 4, height: 7, width: 6, out_channels: 6, groups: 2, kernel: 3x2, stride: 2x1, dilation: 1x2, pad: 1x2x2x1, activation: relu6}
depthwise:
  - {batch: 2, channels: 3, multiplier: 2, height: 6, width: 7, kernel: 2x3, stride: 1x2, pad: 1}
deconv:
  - {channels: 3, height: 4, width: 5, out_channels: 4, kernel: 3x4, stride: 2x3, dilation: 2x1, pad: 1x2x2x1}
pool:
  - {channels: 5, height: 7, width: 6, kernel: 3x2, stride: 2x1, pad: 1, mode: max}
  - {channels: 5, height: 7, width: 6, kernel: 3x2, stride: 2x1, pad: 1, mode: avg}
  - {channels: 5, height: 5, width: 6, kernel: 3x2, pad: 1, mode: avg, count_pad: true}
softmax:
  - {batch: 5, channels: 29, logit_scale: 1}
  - {batch: 5, channels: 29, logit_scale: 0.3}
norm:
  - {batch: 4, channels: 27, form: layer}
  - {batch: 4, channels: 27, form: rms}
  - {form: group, groups: 2, channels: 6, height: 3, width: 5}
attention:
  - {heads: 4, kv_heads: 2, queries: 7, keys: 19, head_size: 8, mask: true}
  - {heads: 2, queries: 11, keys: 27, head_size: 8, causal: true, window: 10}
rope:
  - {batch: 2, heads: 2, steps: 3, head_size: 6, interleaved: false}
  - {batch: 2, heads: 2, steps: 3, head_size: 6, interleaved: true}
  - {heads: 2, steps: 3, head_size: 10, rotary_size: 4}
lstm:
  - {batch: 2, steps: 4, input_size: 5, hidden_size: 3, layers: 2}
elementwise:
  - {channels: 7, height: 5, width: 9, fn: add}
  - {channels: 7, height: 5, width: 9, fn: div}
  - {channels: 7, height: 5, width: 9, fn: swiglu}
  - {channels: 7, height: 5, width: 9, fn: scale_shift}
  - {channels: 7, height: 5, width: 9, fn: relu}
  - {channels: 7, height: 5, width: 9, fn: relu6}
  - {channels: 7, height: 5, width: 9, fn: leaky_relu}
  - {channels: 7, height: 5, width: 9, fn: sigmoid}
  - {channels: 7, height: 5, width: 9, fn: tanh}
  - {channels: 7, height: 5, width: 9, fn: silu}
  - {channels: 7, height: 5, width: 9, fn: hard_swish}
  - {channels: 7, height: 5, width: 9, fn: gelu}
  - {channels: 7, height: 5, width: 9, fn: gelu_tanh}
  - {channels: 315, fn: clip, low: -2.5, high: 0.75}
resize:
  - {channels: 3, height: 4, width: 7, out_height: 9, out_width: 5, interpolation: bilinear, coords: half_pixel}
  - {channels: 3, height: 4, width: 7, out_height: 9, out_width: 5, interpolation: bilinear, coords: align_corners}
  - {channels: 3, height: 4, width: 7, out_height: 9, out_width: 5, interpolation: nearest, coords: half_pixel}
  - {channels: 3, height: 4, width: 7, out_height: 9, out_width: 5, interpolation: nearest, coords: align_corners}
reduce:
  - {shape: 3x21x4, axes: 1, fn: sum}
  - {shape: 3x21x4, axes: 1, fn: mean}
  - {shape: 3x21x4, axes: 1, fn: max}
reshape:
  - {batch: 2, channels: 4, height: 3, width: 5, out_channels: 2, out_height: 10, out_width: 3}
transpose:
  - {shape: 3x4x5, order: 2x0x1}
concat:
  - {shape: 2x3x5, axis: 1, others: 1x4}
slice:
  - {shape: 5x9x11, starts: 1x2x3, ends: 5x9x10, every: 2x3x2}
pad:
  - {shape: 4x5, pads: 2x1x3x2, pad_mode: zeros}
  - {shape: 4x5, pads: 2x1x3x2, pad_mode: edge}
  - {shape: 4x5, pads: 2x1x3x2, pad_mode: reflect}
gather:
  - {shape: 3x300x2, axis: 1, lookups: 9}
cast:
  - {shape: 500, y_dtype: int8}
  - {shape: 500, dtype: int8}
blocked_dense:
  - {op: dense, batch: 2, channels: 64, out_channels: 3, bias: false, w_dtype: q4_0}
  - {op: dense, batch: 2, channels: 64, out_channels: 3, bias: false, w_dtype: q8_0}
  - {op: dense, batch: 2, channels: 512, out_channels: 3, bias: false, w_dtype: q4_k}
  - {op: dense, batch: 2, channels: 256, out_channels: 3, bias: false, w_dtype: q5_k}
  - {op: dense, batch: 2, channels: 256, out_channels: 3, bias: false, w_dtype: q6_k}
  - {op: dense, batch: 2, channels: 64, out_channels: 3, bias: false, w_dtype: mxfp4}
  - {op: dense, batch: 2, channels: 128, out_channels: 3, bias: false, w_dtype: nvfp4}
scaled_dense:
  - {op: dense, dtype: float8_e4m3, y_dtype: float32, batch: 3, channels: 12, out_channels: 10, bias: false, scale_block: 4}
moe_dense:
  - {tokens: 13, experts: 5, top_k: 2, channels: 7, out_channels: 3, skew: 1}
paged_attention:
  - {op: attention, batch: 3, heads: 4, kv_heads: 2, queries: 3, keys: 14, head_size: 8, value_size: 5, causal: true, ragged: true, page_size: 4, sinks: true, softcap: 5}
  - {op: attention, batch: 2, heads: 1, queries: 1, keys: 6, head_size: 8, kv_dtype: float16, causal: true, ragged: true, page_size: 4, sinks: true, softcap: 5}
topk:
  - {shape: 3x29, k: 6}
cumsum:
  - {shape: 3x29}
gated_delta:
  - {batch: 2, steps: 5, heads: 4, key_heads: 2, head_size: 6, value_size: 3}
selective_scan:
  - {batch: 2, steps: 5, channels: 3, d_state: 4}
  - {steps: 5, channels: 8, head_size: 2, groups: 2, d_state: 3}
volume_conv:
  - {op: conv, channels: 2, depth: 5, height: 4, width: 6, out_channels: 3, bias: false, kernel: 2x3x2, stride: 2x1x1, dilation: 1x1x2, pad: 1x2x0x0x1x2}
volume_pool:
  - {op: pool, mode: max, channels: 2, depth: 5, height: 4, width: 6, kernel: 3x2x2, stride: 2x1x2, pad: 1}

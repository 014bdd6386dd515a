cases:
- channels: 67108864
  height: 1
  name: copy
  op: reshape
  out_channels: 67108864
  out_height: 1
  out_width: 1
  width: 1
- batch: 12800
  channels: 4096
  name: norm
  op: norm
- batch: 128
  channels: 128
  height: 56
  name: depthwise
  op: depthwise
  sweep:
    layout:
    - NCHW
    - NHWC
  width: 56
- batch: 64
  channels: 64
  height: 112
  name: pool
  op: pool
  stride: 2
  sweep:
    layout:
    - NCHW
    - NHWC
  width: 112
- batch: 21
  channels: 150
  height: 128
  name: softmax
  op: softmax
  sweep:
    layout:
    - NCHW
    - NHWC
  width: 128
- batch: 128
  channels: 128
  fn: gelu
  height: 56
  name: elementwise
  op: elementwise
  sweep:
    layout:
    - NCHW
    - NHWC
  width: 56
defaults:
  kernel: 3
  pad: 1

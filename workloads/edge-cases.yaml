description: Shapes and options that libraries have got wrong
cases:
  - name: conv_one_pixel
    op: conv
    <<: &pixel {channels: 1, height: 1, width: 1}
    out_channels: 1
    kernel: 3
    pad: 1
  - name: conv_even_kernel
    op: conv
    <<: &odd {batch: 2, channels: 5, height: 11, width: 13}
    out_channels: 7
    kernel: [2, 4]
    sweep: {pad: [same, same_lower], layout: [NCHW, NHWC]}
  - {name: conv_dilated, op: conv, <<: *odd, out_channels: 17, kernel: 3, dilation: [2, 3], stride: [2, 1], pad: same, sweep: {layout: [NCHW, NHWC]}}
  - {name: conv_uneven_pad, op: conv, <<: *odd, out_channels: 4, kernel: 3, pad: [0, 4, 2, 1], activation: relu6, sweep: {layout: [NCHW, NHWC]}}
  - {name: conv_stride_past_kernel, op: conv, <<: *odd, out_channels: 3, kernel: 1, stride: 3, pad: 3, bias: false}
  - {name: conv_groups, op: conv, channels: 12, height: 9, width: 9, out_channels: 15, groups: 3, kernel: 3, activation: relu, sweep: {layout: [NCHW, NHWC]}}
  - {name: conv_whole_image, op: conv, <<: *odd, out_channels: 9, kernel: [11, 13]}
  - {name: depthwise_multiplier, op: depthwise, <<: *odd, multiplier: 3, kernel: 3, stride: 2, pad: same, sweep: {layout: [NCHW, NHWC]}}
  - {name: depthwise_dilated, op: depthwise, channels: 8, height: 12, width: 21, kernel: 5, dilation: 2, pad: 4, sweep: {layout: [NCHW, NHWC]}}
  - name: pool_ceil
    op: pool
    <<: *odd
    kernel: [3, 2]
    stride: 2
    pad: 1
    ceil: true
    sweep:
      mode,count_pad: [[max, false], [avg, false], [avg, true]]
      layout: [NCHW, NHWC]
  - {name: pool_dilated, op: pool, <<: *odd, kernel: 3, dilation: 2, pad: 2, sweep: {mode: [max, avg]}}
  - {name: pool_wide_pad, op: pool, <<: *odd, kernel: 4, pad: [3, 0, 1, 3], sweep: {mode: [max, avg]}}
  - {name: pool_one_pixel, op: pool, <<: *pixel, kernel: 2, pad: 1}
  - {name: pool_global, op: pool, mode: avg, channels: 3, height: 256, width: 256, kernel: global, sweep: {layout: [NCHW, NHWC]}}
  - name: matmul_around_tiles
    op: matmul
    sweep:
      m,n,k: [[1, 1, 1], [17, 17, 17], [127, 129, 15], [129, 127, 17], [1, 65, 129], [65, 1, 127]]
  - {name: matmul_transposed, op: matmul, batch: 2, heads: 3, m: 19, n: 36, k: 28, sweep: {transpose_a: [false, true], transpose_b: [false, true]}}
  - {name: matmul_scaled, op: matmul, m: 33, n: 20, k: 40, sweep: {"alpha,beta": [[2, -1], [0.3, 0.7]]}}
  - {name: matmul_long_sum, op: matmul, m: 3, n: 2, k: 200003}
  - {name: matmul_many_groups, op: matmul, batch: 70001, m: 2, n: 3, k: 2}
  - {name: dense_odd, op: dense, channels: 131, out_channels: 67, activation: relu, sweep: {batch: [1, 19]}}
  - {name: dense_no_bias, op: dense, batch: 4, channels: 1, out_channels: 16, bias: false}
  - {name: softmax_one_class, op: softmax, channels: 1}
  - {name: softmax_pixels, op: softmax, <<: *odd, sweep: {layout: [NCHW, NHWC]}}
  - {name: softmax_scaled, op: softmax, batch: 3, channels: 24, height: 2, width: 4, sweep: {logit_scale: [-0.7, 40]}}
  - {name: softmax_long, op: softmax, channels: 100003}
  - name: elementwise_odd
    op: elementwise
    <<: *odd
    sweep: {fn: [add, mul, relu, relu6, sigmoid, tanh, silu, gelu, gelu_tanh]}
  - {name: reshape_channels, op: reshape, batch: 2, channels: 12, height: 3, width: 17, out_channels: 17, out_height: 4, out_width: 9, sweep: {layout: [NCHW, NHWC]}}
  - name: resize_ties
    op: resize
    <<: *odd
    out_height: 22
    out_width: 4
    sweep: {interpolation: [bilinear, nearest], coords: [half_pixel, align_corners, asymmetric]}
  - {name: resize_to_one_pixel, op: resize, channels: 8, height: 4, width: 6, out_height: 1, out_width: 1, layout: NHWC, sweep: {coords: [half_pixel, align_corners]}}
  - {name: resize_from_one_pixel, op: resize, <<: *pixel, out_height: 3, out_width: 5}
  - {name: norm_odd, op: norm, batch: 3, sweep: {channels: [1, 1001], form: [layer, rms]}}
  - {name: lstm_one_step, op: lstm, steps: 1, input_size: 1, hidden_size: 1}
  - {name: lstm_stacked, op: lstm, batch: 5, steps: 9, input_size: 7, layers: 2, sweep: {hidden_size: [11, 24]}}

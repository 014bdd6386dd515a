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

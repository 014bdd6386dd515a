description: ResNet-50 v1.5 at 224x224, the distinct layers
network: true
# Batch normalisation is folded into each convolution's weights and bias.
defaults: {batch: 1, layout: NCHW}
cases:
  - {name: conv1, op: conv, channels: 3, height: 224, width: 224, out_channels: 64, kernel: 7, stride: 2, pad: 3}
  - {name: pool1, op: pool, mode: max, channels: 64, height: 112, width: 112, kernel: 3, stride: 2, pad: 1}
  - {name: res2_first_reduce, op: conv, channels: 64, height: 56, width: 56, out_channels: 64, kernel: 1}
  - {name: res2_3x3, op: conv, channels: 64, height: 56, width: 56, out_channels: 64, kernel: 3, pad: 1, count: 3}
  - {name: res2_expand, op: conv, channels: 64, height: 56, width: 56, out_channels: 256, kernel: 1, count: 4}
  - {name: res2_reduce, op: conv, channels: 256, height: 56, width: 56, out_channels: 64, kernel: 1, count: 2}
  - {name: res3_shortcut, op: conv, channels: 256, height: 56, width: 56, out_channels: 512, kernel: 1, stride: 2}
  - {name: res3_first_reduce, op: conv, channels: 256, height: 56, width: 56, out_channels: 128, kernel: 1}
  - {name: res3_first_3x3, op: conv, channels: 128, height: 56, width: 56, out_channels: 128, kernel: 3, stride: 2, pad: 1}
  - {name: res3_expand, op: conv, channels: 128, height: 28, width: 28, out_channels: 512, kernel: 1, count: 4}
  - {name: res3_reduce, op: conv, channels: 512, height: 28, width: 28, out_channels: 128, kernel: 1, count: 3}
  - {name: res3_3x3, op: conv, channels: 128, height: 28, width: 28, out_channels: 128, kernel: 3, pad: 1, count: 3}
  - {name: res4_shortcut, op: conv, channels: 512, height: 28, width: 28, out_channels: 1024, kernel: 1, stride: 2}
  - {name: res4_first_reduce, op: conv, channels: 512, height: 28, width: 28, out_channels: 256, kernel: 1}
  - {name: res4_first_3x3, op: conv, channels: 256, height: 28, width: 28, out_channels: 256, kernel: 3, stride: 2, pad: 1}
  - {name: res4_expand, op: conv, channels: 256, height: 14, width: 14, out_channels: 1024, kernel: 1, count: 6}
  - {name: res4_reduce, op: conv, channels: 1024, height: 14, width: 14, out_channels: 256, kernel: 1, count: 5}
  - {name: res4_3x3, op: conv, channels: 256, height: 14, width: 14, out_channels: 256, kernel: 3, pad: 1, count: 5}
  - {name: res5_shortcut, op: conv, channels: 1024, height: 14, width: 14, out_channels: 2048, kernel: 1, stride: 2}
  - {name: res5_first_reduce, op: conv, channels: 1024, height: 14, width: 14, out_channels: 512, kernel: 1}
  - {name: res5_first_3x3, op: conv, channels: 512, height: 14, width: 14, out_channels: 512, kernel: 3, stride: 2, pad: 1}
  - {name: res5_expand, op: conv, channels: 512, height: 7, width: 7, out_channels: 2048, kernel: 1, count: 3}
  - {name: res5_reduce, op: conv, channels: 2048, height: 7, width: 7, out_channels: 512, kernel: 1, count: 2}
  - {name: res5_3x3, op: conv, channels: 512, height: 7, width: 7, out_channels: 512, kernel: 3, pad: 1, count: 2}
  - {name: pool5, op: pool, mode: avg, channels: 2048, height: 7, width: 7, kernel: global}
  - {name: fc, op: dense, channels: 2048, out_channels: 1000}
  - {name: softmax, op: softmax, channels: 1000}
  # The residual sums, and the activations as the layers of their own that the model's graph has.
  - {name: res2_add, op: elementwise, fn: add, channels: 256, height: 56, width: 56, count: 3}
  - {name: res3_add, op: elementwise, fn: add, channels: 512, height: 28, width: 28, count: 4}
  - {name: res4_add, op: elementwise, fn: add, channels: 1024, height: 14, width: 14, count: 6}
  - {name: res5_add, op: elementwise, fn: add, channels: 2048, height: 7, width: 7, count: 3}
  - {name: conv1_relu, op: elementwise, fn: relu, channels: 64, height: 112, width: 112}
  - {name: res2_inner_relu, op: elementwise, fn: relu, channels: 64, height: 56, width: 56, count: 6}
  - {name: res2_relu, op: elementwise, fn: relu, channels: 256, height: 56, width: 56, count: 3}
  - {name: res3_first_relu, op: elementwise, fn: relu, channels: 128, height: 56, width: 56}
  - {name: res3_inner_relu, op: elementwise, fn: relu, channels: 128, height: 28, width: 28, count: 7}
  - {name: res3_relu, op: elementwise, fn: relu, channels: 512, height: 28, width: 28, count: 4}
  - {name: res4_first_relu, op: elementwise, fn: relu, channels: 256, height: 28, width: 28}
  - {name: res4_inner_relu, op: elementwise, fn: relu, channels: 256, height: 14, width: 14, count: 11}
  - {name: res4_relu, op: elementwise, fn: relu, channels: 1024, height: 14, width: 14, count: 6}
  - {name: res5_first_relu, op: elementwise, fn: relu, channels: 512, height: 14, width: 14}
  - {name: res5_inner_relu, op: elementwise, fn: relu, channels: 512, height: 7, width: 7, count: 5}
  - {name: res5_relu, op: elementwise, fn: relu, channels: 2048, height: 7, width: 7, count: 3}

description: MobileNet v2 1.0 at 224x224, the distinct layers
network: true
# Batch normalisation is folded in. A layer that recurs is named after its first block.
defaults: {batch: 1, layout: NCHW}
cases:
  - {name: conv1, op: conv, channels: 3, height: 224, width: 224, out_channels: 32, kernel: 3, stride: 2, pad: 1, activation: relu6}
  - {name: block1_dw, op: depthwise, channels: 32, height: 112, width: 112, kernel: 3, pad: 1, activation: relu6}
  - {name: block1_project, op: conv, channels: 32, height: 112, width: 112, out_channels: 16, kernel: 1}
  - {name: block2_expand, op: conv, channels: 16, height: 112, width: 112, out_channels: 96, kernel: 1, activation: relu6}
  - {name: block2_dw, op: depthwise, channels: 96, height: 112, width: 112, kernel: 3, stride: 2, pad: 1, activation: relu6}
  - {name: block2_project, op: conv, channels: 96, height: 56, width: 56, out_channels: 24, kernel: 1}
  - {name: block3_expand, op: conv, channels: 24, height: 56, width: 56, out_channels: 144, kernel: 1, activation: relu6, count: 2}
  - {name: block3_dw, op: depthwise, channels: 144, height: 56, width: 56, kernel: 3, pad: 1, activation: relu6}
  - {name: block3_project, op: conv, channels: 144, height: 56, width: 56, out_channels: 24, kernel: 1}
  - {name: block3_add, op: elementwise, fn: add, channels: 24, height: 56, width: 56}
  - {name: block4_dw, op: depthwise, channels: 144, height: 56, width: 56, kernel: 3, stride: 2, pad: 1, activation: relu6}
  - {name: block4_project, op: conv, channels: 144, height: 28, width: 28, out_channels: 32, kernel: 1}
  - {name: block5_expand, op: conv, channels: 32, height: 28, width: 28, out_channels: 192, kernel: 1, activation: relu6, count: 3}
  - {name: block5_dw, op: depthwise, channels: 192, height: 28, width: 28, kernel: 3, pad: 1, activation: relu6, count: 2}
  - {name: block5_project, op: conv, channels: 192, height: 28, width: 28, out_channels: 32, kernel: 1, count: 2}
  - {name: block5_add, op: elementwise, fn: add, channels: 32, height: 28, width: 28, count: 2}
  - {name: block7_dw, op: depthwise, channels: 192, height: 28, width: 28, kernel: 3, stride: 2, pad: 1, activation: relu6}
  - {name: block7_project, op: conv, channels: 192, height: 14, width: 14, out_channels: 64, kernel: 1}
  - {name: block8_expand, op: conv, channels: 64, height: 14, width: 14, out_channels: 384, kernel: 1, activation: relu6, count: 4}
  - {name: block8_dw, op: depthwise, channels: 384, height: 14, width: 14, kernel: 3, pad: 1, activation: relu6, count: 4}
  - {name: block8_project, op: conv, channels: 384, height: 14, width: 14, out_channels: 64, kernel: 1, count: 3}
  - {name: block8_add, op: elementwise, fn: add, channels: 64, height: 14, width: 14, count: 3}
  - {name: block11_project, op: conv, channels: 384, height: 14, width: 14, out_channels: 96, kernel: 1}
  - {name: block12_expand, op: conv, channels: 96, height: 14, width: 14, out_channels: 576, kernel: 1, activation: relu6, count: 3}
  - {name: block12_dw, op: depthwise, channels: 576, height: 14, width: 14, kernel: 3, pad: 1, activation: relu6, count: 2}
  - {name: block12_project, op: conv, channels: 576, height: 14, width: 14, out_channels: 96, kernel: 1, count: 2}
  - {name: block12_add, op: elementwise, fn: add, channels: 96, height: 14, width: 14, count: 2}
  - {name: block14_dw, op: depthwise, channels: 576, height: 14, width: 14, kernel: 3, stride: 2, pad: 1, activation: relu6}
  - {name: block14_project, op: conv, channels: 576, height: 7, width: 7, out_channels: 160, kernel: 1}
  - {name: block15_expand, op: conv, channels: 160, height: 7, width: 7, out_channels: 960, kernel: 1, activation: relu6, count: 3}
  - {name: block15_dw, op: depthwise, channels: 960, height: 7, width: 7, kernel: 3, pad: 1, activation: relu6, count: 3}
  - {name: block15_project, op: conv, channels: 960, height: 7, width: 7, out_channels: 160, kernel: 1, count: 2}
  - {name: block15_add, op: elementwise, fn: add, channels: 160, height: 7, width: 7, count: 2}
  - {name: block17_project, op: conv, channels: 960, height: 7, width: 7, out_channels: 320, kernel: 1}
  - {name: conv_last, op: conv, channels: 320, height: 7, width: 7, out_channels: 1280, kernel: 1, activation: relu6}
  - {name: pool, op: pool, mode: avg, channels: 1280, height: 7, width: 7, kernel: global}
  - {name: fc, op: dense, channels: 1280, out_channels: 1000}
  - {name: softmax, op: softmax, channels: 1000}

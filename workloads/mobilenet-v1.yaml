description: MobileNet v1 1.0 at 224x224, the distinct layers
network: true
# Batch normalisation is folded in and padding is TensorFlow's, as in the LiteRT model.
defaults: {batch: 1, layout: NCHW}
cases:
  - {name: conv0, op: conv, channels: 3, height: 224, width: 224, out_channels: 32, kernel: 3, stride: 2, pad: same, activation: relu6}
  - {name: dw1, op: depthwise, channels: 32, height: 112, width: 112, kernel: 3, pad: same, activation: relu6}
  - {name: pw1, op: conv, channels: 32, height: 112, width: 112, out_channels: 64, kernel: 1, activation: relu6}
  - {name: dw2, op: depthwise, channels: 64, height: 112, width: 112, kernel: 3, stride: 2, pad: same, activation: relu6}
  - {name: pw2, op: conv, channels: 64, height: 56, width: 56, out_channels: 128, kernel: 1, activation: relu6}
  - {name: dw3, op: depthwise, channels: 128, height: 56, width: 56, kernel: 3, pad: same, activation: relu6}
  - {name: pw3, op: conv, channels: 128, height: 56, width: 56, out_channels: 128, kernel: 1, activation: relu6}
  - {name: dw4, op: depthwise, channels: 128, height: 56, width: 56, kernel: 3, stride: 2, pad: same, activation: relu6}
  - {name: pw4, op: conv, channels: 128, height: 28, width: 28, out_channels: 256, kernel: 1, activation: relu6}
  - {name: dw5, op: depthwise, channels: 256, height: 28, width: 28, kernel: 3, pad: same, activation: relu6}
  - {name: pw5, op: conv, channels: 256, height: 28, width: 28, out_channels: 256, kernel: 1, activation: relu6}
  - {name: dw6, op: depthwise, channels: 256, height: 28, width: 28, kernel: 3, stride: 2, pad: same, activation: relu6}
  - {name: pw6, op: conv, channels: 256, height: 14, width: 14, out_channels: 512, kernel: 1, activation: relu6}
  - {name: dw7, op: depthwise, channels: 512, height: 14, width: 14, kernel: 3, pad: same, activation: relu6, count: 5}
  - {name: pw7, op: conv, channels: 512, height: 14, width: 14, out_channels: 512, kernel: 1, activation: relu6, count: 5}
  - {name: dw12, op: depthwise, channels: 512, height: 14, width: 14, kernel: 3, stride: 2, pad: same, activation: relu6}
  - {name: pw12, op: conv, channels: 512, height: 7, width: 7, out_channels: 1024, kernel: 1, activation: relu6}
  - {name: dw13, op: depthwise, channels: 1024, height: 7, width: 7, kernel: 3, pad: same, activation: relu6}
  - {name: pw13, op: conv, channels: 1024, height: 7, width: 7, out_channels: 1024, kernel: 1, activation: relu6}
  - {name: pool, op: pool, mode: avg, channels: 1024, height: 7, width: 7, kernel: global}
  - {name: logits, op: conv, channels: 1024, height: 1, width: 1, out_channels: 1001, kernel: 1}
  - {name: squeeze, op: reshape, channels: 1001, height: 1, width: 1, out_channels: 1001, out_height: 1, out_width: 1}
  - {name: softmax, op: softmax, channels: 1001}

description: A few real layers from ResNet-50, MobileNet and BERT
cases:
  - {name: resnet_3x3, op: conv, channels: 64, height: 56, width: 56, out_channels: 64, kernel: 3, pad: 1}
  - {name: resnet_1x1, op: conv, channels: 256, height: 14, width: 14, out_channels: 1024, kernel: 1}
  - {name: resnet_pool, op: pool, mode: max, channels: 64, height: 112, width: 112, kernel: 3, stride: 2, pad: 1}
  - {name: mobilenet_dw, op: depthwise, channels: 128, height: 56, width: 56, kernel: 3, pad: 1, activation: relu6}
  - {name: bert_matmul, op: matmul, m: 128, n: 768, k: 768}

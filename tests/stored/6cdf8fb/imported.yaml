description: The distinct layers of the ONNX model net.onnx
# left out: Flatten (y3): a view, which need not move any data
# left out: Hardmax (choice): nnbench has no such op
# folded into the cases: Relu x1
defaults: {dtype: float32, layout: NCHW, batch: 1}
cases:
  - {name: stem, op: conv, channels: 3, height: 16, width: 16, out_channels: 8, kernel: 3, pad: 1, activation: relu}
  - {name: pool, op: pool, mode: max, channels: 8, height: 16, width: 16, kernel: 2, stride: 2}
  - {name: head, op: dense, channels: 512, out_channels: 10}
  - {name: scores, op: softmax, channels: 10}

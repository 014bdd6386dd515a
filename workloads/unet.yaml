description: A U-Net of five levels at 256x256, with padded convolutions, the distinct layers
network: true
cases:
  - {name: down1_in, op: conv, channels: 3, height: 256, width: 256, out_channels: 64, kernel: 3, pad: 1, activation: relu}
  - {name: level1, op: conv, channels: 64, height: 256, width: 256, out_channels: 64, kernel: 3, pad: 1, activation: relu, count: 2}
  - {name: pool1, op: pool, mode: max, channels: 64, height: 256, width: 256, kernel: 2, stride: 2}
  - {name: down2_in, op: conv, channels: 64, height: 128, width: 128, out_channels: 128, kernel: 3, pad: 1, activation: relu}
  - {name: level2, op: conv, channels: 128, height: 128, width: 128, out_channels: 128, kernel: 3, pad: 1, activation: relu, count: 2}
  - {name: pool2, op: pool, mode: max, channels: 128, height: 128, width: 128, kernel: 2, stride: 2}
  - {name: down3_in, op: conv, channels: 128, height: 64, width: 64, out_channels: 256, kernel: 3, pad: 1, activation: relu}
  - {name: level3, op: conv, channels: 256, height: 64, width: 64, out_channels: 256, kernel: 3, pad: 1, activation: relu, count: 2}
  - {name: pool3, op: pool, mode: max, channels: 256, height: 64, width: 64, kernel: 2, stride: 2}
  - {name: down4_in, op: conv, channels: 256, height: 32, width: 32, out_channels: 512, kernel: 3, pad: 1, activation: relu}
  - {name: level4, op: conv, channels: 512, height: 32, width: 32, out_channels: 512, kernel: 3, pad: 1, activation: relu, count: 2}
  - {name: pool4, op: pool, mode: max, channels: 512, height: 32, width: 32, kernel: 2, stride: 2}
  - {name: down5_in, op: conv, channels: 512, height: 16, width: 16, out_channels: 1024, kernel: 3, pad: 1, activation: relu}
  - {name: level5, op: conv, channels: 1024, height: 16, width: 16, out_channels: 1024, kernel: 3, pad: 1, activation: relu}
  - {name: up4, op: deconv, channels: 1024, height: 16, width: 16, out_channels: 512, kernel: 2, stride: 2}
  - {name: skip4, op: concat, shape: 1x512x32x32, axis: 1}
  - {name: up4_in, op: conv, channels: 1024, height: 32, width: 32, out_channels: 512, kernel: 3, pad: 1, activation: relu}
  - {name: up3, op: deconv, channels: 512, height: 32, width: 32, out_channels: 256, kernel: 2, stride: 2}
  - {name: skip3, op: concat, shape: 1x256x64x64, axis: 1}
  - {name: up3_in, op: conv, channels: 512, height: 64, width: 64, out_channels: 256, kernel: 3, pad: 1, activation: relu}
  - {name: up2, op: deconv, channels: 256, height: 64, width: 64, out_channels: 128, kernel: 2, stride: 2}
  - {name: skip2, op: concat, shape: 1x128x128x128, axis: 1}
  - {name: up2_in, op: conv, channels: 256, height: 128, width: 128, out_channels: 128, kernel: 3, pad: 1, activation: relu}
  - {name: up1, op: deconv, channels: 128, height: 128, width: 128, out_channels: 64, kernel: 2, stride: 2}
  - {name: skip1, op: concat, shape: 1x64x256x256, axis: 1}
  - {name: up1_in, op: conv, channels: 128, height: 256, width: 256, out_channels: 64, kernel: 3, pad: 1, activation: relu}
  - {name: classes, op: conv, channels: 64, height: 256, width: 256, out_channels: 2, kernel: 1}

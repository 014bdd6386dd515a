description: The LSTM stacks of MLPerf's RNN-T speech recogniser, over 128 steps each
network: true
# Sizes as ck-nntest runs them (github.com/ctuning/ck-nntest, BSD-3-Clause).
defaults: {batch: 1, steps: 128}
cases:
  - {name: encoder_pre, op: lstm, input_size: 240, hidden_size: 1024, layers: 2}
  - {name: encoder_post, op: lstm, input_size: 2048, hidden_size: 1024, layers: 3}
  - {name: decoder, op: lstm, input_size: 320, hidden_size: 320, layers: 2}

description: A first look, with two short rounds
rounds: 2
warmup: 0.01
min_time: 0.01
max_time: 0.03
min_samples: 3
precision: 0.03
model_time: 10

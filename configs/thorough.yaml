description: Seven long rounds, for figures to publish or small differences
rounds: 7
timeout: 600
warmup: 0.25
min_time: 0.5
max_time: 2
min_samples: 10
precision: 0.005

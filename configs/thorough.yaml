description: Seven long rounds, and more until the interval is tight, for figures to publish or small differences
rounds: 7
max_rounds: 20
interval: 0.02    # half the width of a row's 95% interval, over its median
timeout: 600
warmup: 0.25
min_time: 0.5
max_time: 2
min_samples: 10
precision: 0.005
model_time: 300

description: Three rounds, each sampled for as long as that narrows the interval
rounds: 3
timeout: 120      # seconds that one compilation or one launch may take
warmup: 0.01      # seconds of launches before the first sample
min_time: 0.01    # seconds of samples in a round, at least
max_time: 0.03    # and at most, once min_samples are in
min_samples: 5
precision: 0.01   # half the width of the median's 95% interval, over the median

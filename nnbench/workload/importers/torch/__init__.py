"""Programs that `torch.export` made, and traces that `torch.profiler` wrote."""

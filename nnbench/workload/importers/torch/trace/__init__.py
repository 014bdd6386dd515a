"""Traces that `torch.profiler` wrote. They are JSON, so PyTorch is not needed."""

"""Programs that `torch.export` made."""

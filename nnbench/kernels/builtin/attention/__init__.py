"""Attention, with an online softmax, so that no matrix of scores is ever stored."""

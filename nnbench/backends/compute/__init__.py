"""Thin devices, which compile and launch nnbench's kernels and the user's, and know nothing about ops."""

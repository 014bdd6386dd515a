"""Kernels in which each output stands alone."""

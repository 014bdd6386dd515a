"""The user's own kernels."""

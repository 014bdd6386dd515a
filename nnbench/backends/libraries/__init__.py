"""Adapters for libraries and runtimes that bring their own kernels."""

"""Kernels that measure or steer a device, and compute no op."""

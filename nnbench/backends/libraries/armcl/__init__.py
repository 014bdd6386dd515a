"""Arm Compute Library, through a harness that is built against the user's copy. Its devices are NEON and OpenCL."""

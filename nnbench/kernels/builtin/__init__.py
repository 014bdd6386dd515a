"""nnbench's own kernels, with one folder for each family of ops."""

"""The processes in which drivers and kernels run, and the pool that starts and calls them."""

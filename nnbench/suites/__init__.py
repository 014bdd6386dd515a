"""The files in which suites of kernels write their problems and solutions."""

"""Variables that threading libraries read once, as they load."""

SHORT_SPIN = {"OPENBLAS_THREAD_TIMEOUT": "24"}
"""OpenBLAS's idle threads spin for 2^24 cycles instead of 2^28: past the gap between two calls, but not long."""

COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def variables(threads: int) -> dict[str, str]:
    return SHORT_SPIN | dict.fromkeys(COUNTS, str(threads))

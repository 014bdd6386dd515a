"""Rounding sizes."""


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def round_up(size: int, step: int) -> int:
    return ceil_div(size, step) * step


def power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()

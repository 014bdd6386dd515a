"""Says and shows where in an output the wrong elements lie."""

from collections.abc import Sequence

import numpy as np

from nnbench.tensors.tensor import Array

_MOST_LISTED = 4
_MAP_ROWS, _MAP_COLUMNS = 24, 72


def where(wrong: Array, names: Sequence[str]) -> str:
    """Describes where the wrong elements lie, as in `only the last column`, if they show a pattern."""
    names = _named(wrong, names)
    axes = range(wrong.ndim)
    found = [_along(np.asarray(wrong.any(tuple(set(axes) - {axis}))), names[axis]) for axis in axes]
    if wrong.ndim > 1 and not any(found[-2:]) and min(wrong.shape[-2:]) > 3 and not wrong[..., 1:-1, 1:-1].any():
        found.append(f"only the outermost {_plural(names[-2])} and {_plural(names[-1])}")
    return ", ".join(filter(None, found))


def error_map(wrong: Array, names: Sequence[str]) -> list[str]:
    """Returns a picture over the last two axes that are longer than 1, in which `#` is wrong and `.` is right."""
    names = _named(wrong, names)
    shown = sorted(sorted(range(wrong.ndim), key=lambda axis: (wrong.shape[axis] > 1, axis))[-2:])
    grid = np.atleast_2d(wrong.any(tuple(axis for axis in range(wrong.ndim) if axis not in shown)))
    high, wide = -(-grid.shape[0] // _MAP_ROWS), -(-grid.shape[1] // _MAP_COLUMNS)
    for axis, step in enumerate((high, wide)):
        grid = np.logical_or.reduceat(grid, range(0, grid.shape[axis], step), axis)
    sides = " by ".join(f"{wrong.shape[axis]:,} {_plural(names[axis])}" for axis in shown)
    scale = f", {high} by {wide} to a mark" if high * wide > 1 else ""
    lines = (f"{index * high:>6}  " + "".join(np.where(line, "#", ".")) for index, line in enumerate(grid))
    return [f"{sides}{scale}; # holds a wrong element", *lines]


def _along(hit: Array, name: str) -> str:
    at, last, plural = np.flatnonzero(hit).tolist(), len(hit) - 1, _plural(name)
    if hit.all():
        return ""
    if len(at) == 1:
        return f"only the {'last' if at[0] else 'first'} {name}" if at[0] in (0, last) else f"only {name} {at[0]}"
    steps = set(np.diff(at).tolist())
    if steps == {1}:
        return f"{plural} from {at[0]}" if at[-1] == last else f"{plural} {at[0]} to {at[-1]}"
    if len(at) <= _MOST_LISTED:
        return f"only {plural} {', '.join(map(str, at[:-1]))} and {at[-1]}"
    if len(steps) == 1 and at[-1] + min(steps) > last:
        return f"one {name} in {min(steps)}, from {at[0]}"
    if at[0] > max(steps) * 2:
        return f"some {plural} from {at[0]}"
    return f"some {plural} up to {at[-1]}" if last - at[-1] > max(steps) * 2 else ""


def _named(wrong: Array, names: Sequence[str]) -> Sequence[str]:
    return names if len(names) == wrong.ndim else [f"axis-{axis} position" for axis in range(wrong.ndim)]


def _plural(name: str) -> str:
    return "matrices" if name == "matrix" else f"{name}s"

"""Finds the first wrong layer of a problem, as `git bisect` finds a commit."""

from collections.abc import Callable, Sequence

from nnbench.problems.base import Part


def first_differing(parts: Sequence[Part], differs: Callable[[Part], bool]) -> Part | None:
    """Returns a part whose output differs though its inputs agree."""
    suspects, found = list(range(len(parts))), None
    while suspects:
        middle = suspects[len(suspects) // 2]
        behind, waiting = set[int](), list(parts[middle].sources)
        while waiting:
            if (index := waiting.pop()) not in behind:
                behind.add(index)
                waiting += parts[index].sources
        if differs(parts[middle]):
            found, suspects = parts[middle], [each for each in suspects if each in behind]
        else:
            suspects = [each for each in suspects if each != middle and each not in behind]
    return found

"""Tries mutants and sound rewrites on the checker."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import yaml

from benchmarks.mutation import search
from benchmarks.mutation.mutants import Mutant, sound
from benchmarks.mutation.rewrites import rewrites
from benchmarks.mutation.verdict import fault
from nnbench.checking.oracle import Oracle
from nnbench.problems.case import Case
from nnbench.problems.ops import OPS, Op
from nnbench.tensors.dtypes import FLOATS


class Outcome(NamedTuple):
    mutant: Mutant
    differs: bool
    """It says whether the search told it from the sound kernel."""
    caught: bool
    caught_by_assert_close: bool


@cache
def _listed() -> dict[str, list[dict[str, Any]]]:
    return dict(yaml.safe_load(Path(__file__).with_name("cases.yaml").read_text("utf-8")))


@cache
def cases(name: str) -> list[Op]:
    return [OPS[each.pop("op", name)].model_validate(each) for each in map(dict, _listed()[name])]


@cache
def _oracle(op: Op, seed: int) -> Oracle:
    return Oracle(Case("mutation", op.name, op), seed)


@cache
def _samples(name: str, op: Op) -> list[search.Sample]:
    return list(search.samples(sound(name), op))


def outcomes(mutants: Iterable[Mutant], seed: int) -> Iterator[Outcome]:
    """A mutant that raises on usual inputs is left out, as one that does not compile would be."""
    for mutant in mutants:
        with np.errstate(all="ignore"):
            ops = cases(mutant.name)
            try:
                close = [_is_close(mutant, op) for op in ops]
            except Exception:
                continue
            differs = any(search.differs(mutant.kernel, op, _samples(mutant.name, op)) for op in ops)
            caught = differs and any(fault(mutant.kernel, _oracle(op, seed)) for op in ops)
        yield Outcome(mutant, differs, caught, not all(close))


def false_alarms(seed: int) -> Iterator[str]:
    """Yields, for each sound kernel, why it was refused, or nothing if it passed."""
    tried = [("as written", op, sound(name)) for name in _listed() for op in cases(name)]
    for name, op, kernel in (*tried, *(each for dtype in FLOATS for each in rewrites(dtype))):
        found = fault(kernel, _oracle(op, seed))
        yield found and f"{op.name} in {op.dtype}, {name}: {found}"


def _is_close(mutant: Mutant, op: Op) -> bool:
    inputs = search.normal(op)
    got, wanted = (search.result(each, op, inputs) for each in (mutant.kernel, sound(mutant.name)))
    try:
        torch.testing.assert_close(got, wanted)
    except AssertionError:
        return False
    return True

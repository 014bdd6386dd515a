"""Hard but legal inputs. Each pass gives its families of values to different rows, so a few passes cover them all."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nnbench.checking.families import FLOATS, OperandDomain, RowBand, ValueFamily, families_of
from nnbench.problems.case import Case
from nnbench.tensors import generate
from nnbench.tensors.array_api import DEVICE_PIECE, beside, device_of, namespace, rounded, side_by_side
from nnbench.tensors.dtypes import FLOAT16
from nnbench.tensors.tensor import Array, Arrays, Tensor

_ORDINARY = "ordinary"
_FEWEST_ALONE, _MOST_TOGETHER = 3, 3
"""The passes of one operand go from small values to large, since a transform spreads the errors of the largest."""
_FOR_PRODUCTS = ("zero", "tiny", "large", "offset", "negative", "extreme")
"""The other families are for ops that compare or exponentiate. A product meets them in the pass of all its operands."""
_BLOCK = 2**18


class PackedMask(NamedTuple):
    """Elements of one input that the op must not read, as the bits of a mask that is broadcast to it."""

    name: str
    shape: tuple[int, ...]
    bits: bytes

    @property
    def mask(self) -> Array:
        return np.unpackbits(np.frombuffer(self.bits, np.uint8), count=math.prod(self.shape)).reshape(self.shape) > 0


@dataclass(frozen=True)
class HardPass:
    """One pass, from which any process makes the same inputs. What it does not name keeps the real pass's values."""

    families: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """It pairs the name of an input with the families that share its rows."""
    together: bool = False
    """It says whether the sizes leave room for every input to be large at once."""
    seed: int = 0
    unread: tuple[PackedMask, ...] = ()
    indices: str = ""
    """It names one set of the problem's `hard_indices`."""

    def of_constants(self, case: Case) -> tuple[object, ...]:
        """Returns what it does to the constants. A pass that does the same need not upload them again."""
        names = {each.name for each in case.problem.inputs() if each.constant}
        return tuple((self.together, self.seed, each) for each in (*self.families, *self.unread) if each[0] in names)

    def simpler(self) -> Iterator["HardPass"]:
        """Yields the pass without its NaNs or one of its inputs, or with half the families of one, the milder first."""
        if self.indices and self.unread:
            yield replace(self, unread=())
        for at, (name, families) in enumerate(self.families):
            others, half = (*self.families[:at], *self.families[at + 1 :]), len(families) // 2
            if others:
                yield replace(self, families=others)
            ordered = tuple(each for each in (_ORDINARY, *FLOATS) if each in families)
            for kept in (ordered[:half], ordered[half:]) if half else ():
                yield replace(self, families=(*others[:at], (name, kept), *others[at:]))


def hard_passes(case: Case, seed: int) -> tuple[HardPass, ...]:
    """Returns the passes in order. The case and the seed draw which rows get which family."""
    if not case.problem.takes_any_inputs:
        return ()
    chance = random.Random(f"{seed} {case.id}")
    values = *_alone(case, chance), *_alike(case, chance), *_largest_sums(case, chance), *_together(case, chance)
    return *_other_indices(case), *values


def unread_pass(case: Case, real: Arrays) -> tuple[HardPass, ...]:
    """Returns the pass that has NaN wherever the op must not read, if there is such a place."""
    unread = _unread(case, real, case.problem.inputs())
    return (HardPass(unread=unread),) if unread else ()


def _unread(case: Case, values: Arrays, among: Sequence[Tensor]) -> tuple[PackedMask, ...]:
    floats = {each.name for each in among if each.dtype.is_float}
    found = [(name, mask) for name, mask in case.tensor_problem.unread_parts(values) if name in floats and mask.any()]
    return tuple(PackedMask(name, mask.shape, np.packbits(mask).tobytes()) for name, mask in found)


def _other_indices(case: Case) -> Iterator[HardPass]:
    """What these indices leave unread holds NaN, unless it is a constant, which is slow to load again."""
    operands = [each for each in case.problem.inputs() if not each.constant]
    for text, indices in case.tensor_problem.hard_indices().items():
        yield HardPass(unread=_unread(case, indices, operands), indices=text)


def hardened(case: Case, which: HardPass, real: Arrays) -> Arrays:
    inputs, operands = dict(real), _operands(case, which.together)
    if which.indices:
        inputs |= {name: beside(x, real[name]) for name, x in case.tensor_problem.hard_indices()[which.indices].items()}
    for name, families in which.families:
        inputs[name] = _filled(operands[name], real[name], families, which.seed, list(operands).index(name) % 2 == 1)
    for each in which.unread:
        values = inputs[each.name]
        nan = rounded(beside(np.nan, values), operands[each.name].tensor.dtype)
        inputs[each.name] = namespace(values).where(beside(each.mask, values), nan, values)
    return inputs


def describe(case: Case, which: HardPass) -> str:
    operands, texts = _operands(case, which.together), [which.indices]
    if names := " and ".join(dict.fromkeys(each.name for each in which.unread)):
        texts.append(f"NaN in the parts of {names} that it must not read")
    for name, families in which.families:
        known = families_of(operands[name])
        texts.append(" or ".join(each.text(operands[name]) for key, each in known.items() if key in families))
    return ", with ".join(filter(None, texts))


def _operands(case: Case, together: bool) -> dict[str, OperandDomain]:
    """The first is the first input that is no index, and has no structure."""
    op, limit = case.tensor_problem, case.input_limit or math.inf
    first = next((each for each in op.inputs() if not (each.bounds or each.structured)), None)
    underflows = op.sum_type == FLOAT16
    return {x.name: OperandDomain(x, op.legal_values(x, together), x == first, limit, underflows) for x in op.inputs()}


def _alone(case: Case, chance: random.Random) -> list[HardPass]:
    """The first input takes each of its families at their full size, while masks and indices take theirs."""
    wanted: dict[OperandDomain, list[str]] = {}
    for operand in _operands(case, together=False).values():
        names, tensor = list(families_of(operand)), operand.tensor
        if operand.first:
            wanted[operand] = [x for x in names if x in _FOR_PRODUCTS or not case.tensor_problem.multiplies]
        elif operand.legal.masks and not tensor.constant:
            wanted[operand] = [*(each for each in names if "mask" in each), _ORDINARY]
        elif tensor.bounds and not tensor.constant:
            wanted[operand] = names
    count = max([_FEWEST_ALONE, *(math.ceil(len(names) / each.rows) for each, names in wanted.items())])
    return _shared_out(wanted, count, chance, together=False)


def _alike(case: Case, chance: random.Random) -> Iterator[HardPass]:
    """Several inputs take the same family in every row, which bands of different families might never bring about."""
    varied = {x: families_of(x) for x in _operands(case, together=True).values() if not x.tensor.constant}
    # An op that nothing is known of may add its inputs up before an epsilon.
    for family in ("outliers", "tiny") if case.tensor_problem.estimated else ("outliers",):
        if sum(family in each for each in varied.values()) > 1:
            # The other inputs have one sign, so that nothing cancels.
            chosen = {x: family if family in known else "one sign" for x, known in varied.items()}
            wanted = {x: [name] for x, name in chosen.items() if name in varied[x]}
            yield from _shared_out(wanted, 1, chance, together=True)


def _largest_sums(case: Case, chance: random.Random) -> list[HardPass]:
    """A quantised product's operands lie at their ends, the first at the one that is further from its zero point."""
    operands = [each for each in _operands(case, together=True).values() if "offset" in families_of(each)]
    if not (case.tensor_problem.multiplies and len(operands) > 1 and (quant := operands[0].tensor.quant)):
        return []
    further = "offset" if quant.zero_point < sum(operands[0].ends) / 2 else "negative"
    return _shared_out({operands[0]: [further], operands[1]: ["offset", "negative"]}, 1, chance, together=True)


def _together(case: Case, chance: random.Random) -> list[HardPass]:
    """Every input takes all of its families, and ordinary values too, so each also meets the others' ordinary ones."""
    operands = _operands(case, together=True).values()
    wanted = {each: [_ORDINARY, *names] for each in operands if (names := families_of(each))}
    if len(wanted) < 2:
        return []
    needed = (math.ceil(len(names) / x.rows) for x, names in wanted.items() if not (x.first or x.tensor.constant))
    return _shared_out(wanted, min(_MOST_TOGETHER, max(needed, default=1)), chance, together=True)


def _shared_out(
    wanted: dict[OperandDomain, list[str]], count: int, chance: random.Random, together: bool
) -> list[HardPass]:
    """Each pass takes the next few families of each input. A constant is the same in all of them."""
    seed, passes = chance.randrange(2**31), list[list[tuple[str, tuple[str, ...]]]]([] for _ in range(count))
    for operand, names in wanted.items():
        same = together and operand.tensor.constant
        shares = [names] if same else [each.tolist() for each in np.array_split(np.array(names), count)]
        drawn = [tuple(chance.sample(each, min(len(each), operand.rows))) for each in shares]
        for families, chosen in zip(passes, drawn * count if same else drawn, strict=True):
            families += [(operand.tensor.name, chosen)] * (chosen not in ((), (_ORDINARY,)))
    return [HardPass(tuple(families), together, seed) for families in passes if families]


def _filled(operand: OperandDomain, real: Array, names: Sequence[str], seed: int, interleaved: bool) -> Array:
    """Each family takes a band of neighbouring rows. Every other input interleaves them, so that all pairs meet."""
    axes, known, count = operand.legal.row_axes, families_of(operand), len(names)
    xp, device, last = namespace(real), device_of(real), tuple(range(-len(axes), 0))
    moved = xp.moveaxis(real, axes, last)
    given = moved.reshape(operand.rows, operand.row_length)
    values, step = xp.empty_like(given), max(1, (DEVICE_PIECE if device else _BLOCK) // operand.row_length)
    bands = [
        range(at, operand.rows, count)
        if interleaved
        else range(*(each * operand.rows // count for each in (at, at + 1)))
        for at in range(count)
    ]

    def fill(piece: tuple[str, range, int]) -> None:
        name, band, start = piece
        rows = band[start : start + step]
        place, numbers = slice(rows.start, rows.stop, rows.step), np.arange(start, start + len(rows))[:, None]
        ordinary = name == _ORDINARY
        values[place] = given[place] if ordinary else _made(known[name], RowBand(operand, given[place], numbers, seed))

    pieces = [(name, band, at) for name, band in zip(names, bands, strict=True) for at in range(0, len(band), step)]
    if operand.tensor.size > _BLOCK:
        side_by_side(fill, pieces, device)
    else:  # threads would take longer to start than the work does
        for piece in pieces:
            fill(piece)
    return xp.moveaxis(values.reshape(moved.shape), last, axes).reshape(-1).reshape(real.shape)  # in logical order


def _made(family: ValueFamily, band: RowBand) -> Array:
    """Returns the values within the op's domain, and within the kernel's limit even once they are rounded."""
    xp, operand, tensor = band.xp, band.of, band.of.tensor
    made = family.values(band)
    values = xp.broadcast_to(beside(made, band.given) if isinstance(made, float) else made, band.given.shape)
    if not tensor.dtype.is_float:
        return values
    values = generate.in_domain(tensor, values * operand.unit)
    if operand.limit > tensor.dtype.largest:
        return values
    limit = operand.limit * (1 - 2 * tensor.dtype.unit_roundoff)
    return xp.where(xp.isinf(values), values, xp.clip(values, -limit, limit))

"""Applies overrides to a workload's entries and multiplies out their sweeps."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from pydantic import ValidationError

from nnbench.problems.arithmetic import MATHS
from nnbench.problems.base import Problem
from nnbench.problems.case import Case
from nnbench.problems.coverage import Coverage, covered, is_unknown, summary, work_of
from nnbench.problems.models.language import LanguageStep
from nnbench.problems.models.model import Model
from nnbench.problems.ops import Op
from nnbench.support import schema
from nnbench.support.errors import InputError, shown, suggest
from nnbench.workload.overrides import Override, Overrides
from nnbench.workload.reader import MAX_CASES, Entry, SweepAxis, Value, Workload, too_many_cases
from nnbench.workload.tensors import TensorReader


@dataclass
class Rerun(Entry):
    """A case from a results file. Those that share a name were one sweep."""

    workload: str = ""
    case_id: str = ""
    """It is what its parameters must hash to, if the file still says."""


@dataclass(frozen=True)
class Expansion:
    cases: list[Case]
    overrides: list[str]
    """These overrides are in force, as the user typed them."""


def expand(workloads: Sequence[Workload], overrides: Overrides, only: Sequence[str] = ()) -> Expansion:
    selected = _with_selected_coverage(_select(list(map(_with_work_shares, workloads)), only))
    in_force = {op: overrides.for_op(op) for op in dict.fromkeys(entry.op for _, entry in selected)}
    overrides.require_matches(in_force)
    by_name = {each.name: each for each in workloads}
    tensors = TensorReader()
    entries, total = [], 0
    altered: dict[str, dict[str, None]] = {}
    for workload, written in selected:
        before = _as_first_written(written, tensors) if isinstance(written, Rerun) else written
        entry = _overridden(before, in_force[before.op])
        entries.append((workload, entry))
        if (total := total + entry.size) > MAX_CASES:
            raise too_many_cases(entry.place)
        model = by_name[workload].model if workload in by_name else None
        if entry.coverage and (sources := overrides_that_alter(before, in_force[entry.op], model)):
            altered.setdefault(workload, {}).update(dict.fromkeys(sources))

    cases: list[Case] = []
    sweeps: dict[tuple[str, str, str], list[int]] = {}
    places: dict[tuple[str, str, str], str] = {}
    for workload, entry in entries:
        if entry.coverage and workload in altered:
            why = f"the model's own layers, which {' and '.join(altered[workload])} changed"
            entry = replace(entry, coverage=Coverage.unknown(why))
        for case in _cases(workload, entry, tensors):
            if (key := (workload, case.name, case.id)) in places:
                if isinstance(entry, Rerun):
                    continue
                raise InputError(
                    f"{entry.place}: case {shown(case.name)} repeats the one at {places[key]}; "
                    "rename it, or keep one and give it a count"
                )
            places[key] = entry.place
            if isinstance(entry, Rerun):
                sweeps.setdefault((workload, case.name, case.op.name), []).append(len(cases))
            source = None if workload in altered else by_name.get(workload)
            cases.append(replace(case, step=_step(source, case.problem)) if source and source.step else case)
    for members in sweeps.values():
        _name_points(cases, members)
    typed = (override.source for chosen in in_force.values() for override in chosen.values())
    return Expansion(cases, list(dict.fromkeys(typed)))


def _step(workload: Workload, problem: Problem) -> LanguageStep | None:
    """A model that is loaded in another type takes another amount of memory."""
    step, model = workload.step, workload.model
    if not (step and model and model.takes_any_dtype):
        return step
    weights, cache = (
        each * problem.dtype.bits // model.dtype.bits for each in (step.weights_bytes, step.kv_cache_bytes)
    )
    return replace(step, weights_bytes=weights, kv_cache_bytes=cache)


def _with_work_shares(workload: Workload) -> Workload:
    """Gives each entry of a model its share of the work, by its sizes as they were imported."""
    if workload.omissions is None or not workload.entries:
        return workload
    if is_unknown(workload.omissions):
        unknown = Coverage.unknown(summary(workload.omissions))
        return replace(workload, entries=[replace(entry, coverage=unknown) for entry in workload.entries])
    works = [entry.count * work_of(_build(entry, next(_points(entry)))) for entry in workload.entries]
    kept = covered(workload.omissions)
    whole, unit = Coverage(kept, 0.0, summary(workload.omissions), False), kept / (sum(works) or 1)
    shares = (replace(whole, work_share=each * unit) for each in works)
    return replace(workload, entries=[replace(e, coverage=x) for e, x in zip(workload.entries, shares, strict=True)])


def _with_selected_coverage(selected: list[tuple[str, Entry]]) -> list[tuple[str, Entry]]:
    """Lowers the coverage of each model by the entries that were not selected."""
    shares: dict[str, dict[str, float]] = {}
    for workload, entry in selected:
        if entry.coverage:
            shares.setdefault(workload, {})[entry.name] = entry.coverage.work_share or 0.0
    sums = {workload: round(sum(each.values()), 4) for workload, each in shares.items()}
    for workload, entry in selected:
        if (own := entry.coverage) and own.coverage and sums[workload] < own.coverage - 1e-3:
            left_out = ", ".join(filter(None, ("the cases that were not selected", own.left_out)))
            entry.coverage = replace(own, coverage=sums[workload], left_out=left_out)
    return selected


def _select(workloads: Sequence[Workload], only: Sequence[str]) -> list[tuple[str, Entry]]:
    entries = [
        (entry.workload if isinstance(entry, Rerun) else workload.name, entry)
        for workload in workloads
        for entry in workload.entries
    ]
    names = {entry.name for _, entry in entries}
    wanted = set() if only else names
    for pattern in only:
        matched = {name for name in names if selects(pattern, name)}
        if not matched:
            hint = suggest(pattern, itertools.islice(names, 1000), "`nnbench list WORKLOAD` shows the names")
            raise InputError(f"--only {shown(pattern)} matches no case; {hint}")
        wanted |= matched
    return [(workload, entry) for workload, entry in entries if entry.name in wanted or entry.op is Model]


def selects(pattern: str, name: str) -> bool:
    return name == pattern or fnmatchcase(name.lower(), pattern.lower())


def _as_first_written(entry: Rerun, tensors: TensorReader) -> Rerun:
    """Results spell out default scales and zero points, which must follow an override of a type or a size."""
    (case,) = _cases(entry.workload, entry, tensors)
    # A kernel file's `math` shows in its own rows, and is no part of their case.
    stricter = (
        replace(case, problem=case.op.model_copy(update={"math": each})) for each in MATHS[: MATHS.index(case.op.math)]
    )
    case = next((each for each in stricter if each.id == entry.case_id), case)
    if entry.case_id not in ("", case.id):
        raise InputError(
            f"{entry.place}: the parameters{' and tensors' if entry.tensors else ''} of {shown(entry.name)} give "
            f"case_id {case.id}, not {entry.case_id}; restore them, or clear case_id if you meant to change them"
        )
    own = case.op.identity()
    values = {key: value for key, value in entry.values.items() if key in own or "_range" in key}
    return replace(entry, values=values | ({"math": Value(case.op.math, entry.place)} if "math" in own else {}))


def _name_points(cases: list[Case], members: list[int]) -> None:
    if len(members) > 1:
        ops = [vars(cases[index].problem) for index in members]
        varied = [key for key in ops[0] if len({op[key] for op in ops}) > 1]
        for index, op in zip(members, ops, strict=True):
            point = " ".join(f"{key}={schema.spell(op[key])}" for key in varied if op[key] is not None)
            cases[index] = replace(cases[index], point=point)


def _overridden(entry: Entry, overrides: dict[str, Override]) -> Entry:
    if not overrides:
        return entry
    axes = []
    for axis in entry.axes:
        if kept := [index for index, key in enumerate(axis.keys) if key not in overrides]:
            points = (tuple(point[index] for index in kept) for point in axis.points)
            distinct = {repr([value.raw for value in point]): point for point in points}
            axes.append(SweepAxis(tuple(axis.keys[index] for index in kept), list(distinct.values())))
    for key, override in overrides.items():
        axes.append(SweepAxis((key,), [(Value(text, override.source),) for text in override.values]))
    # A range and a scale are two ways to say one thing, so an override of either displaces the other.
    displaced = {other for key in overrides for other in _alternatives(key)}
    values = {key: value for key, value in entry.values.items() if key not in displaced}
    return replace(entry, values=values, axes=axes)


def overrides_that_alter(entry: Entry, overrides: dict[str, Override], model: Model | None) -> list[str]:
    """Lists the overrides if they make other layers of the entry. `math` only says how a layer may be computed.

    A type for every op changes nothing either, if the model itself can be loaded in that type.
    """
    retyped = model and model.takes_any_dtype and "dtype" in overrides and not overrides["dtype"].op
    harmless = ("math", "dtype") if retyped else ("math",)
    if not (others := {key: each for key, each in overrides.items() if key not in harmless}):
        return []
    changed = _overridden(entry, others)
    pairs = itertools.zip_longest(_points(entry), _points(changed))
    same = all(old and new and _build(entry, old).identity() == _build(changed, new).identity() for old, new in pairs)
    return [] if same else [each.source for each in others.values()]


def _points(entry: Entry) -> Iterator[dict[str, Value]]:
    keys = [key for axis in entry.axes for key in axis.keys]
    for points in itertools.product(*(axis.points for axis in entry.axes)):
        yield entry.values | dict(zip(keys, itertools.chain.from_iterable(points), strict=True))


def _alternatives(key: str) -> tuple[str, ...]:
    tensor, _, suffix = key.partition("_")
    if suffix == "range":
        return f"{tensor}_scale", f"{tensor}_zero_point"
    return (f"{tensor}_range",) if suffix == "scale" else ()


def _cases(workload: str, entry: Entry, tensors: TensorReader) -> Iterator[Case]:
    keys = [key for axis in entry.axes for key in axis.keys]
    distinct: dict[Problem, dict[str, Value]] = {}
    for values in _points(entry):
        distinct.setdefault(_build(entry, values), values)
    varied = [key for key in keys if len({repr(values[key].raw) for values in distinct.values()}) > 1]
    seen, network = set(), entry.network or bool(entry.coverage)
    for op, values in distinct.items():
        point = " ".join(f"{key}={'x'.join(map(str, schema.listed(values[key].raw)))}" for key in varied)
        given = tensors.read(entry.tensors, op) if entry.tensors and isinstance(op, Op) else None
        case = Case(workload, entry.name, op, entry.count, given, point, entry.coverage, network=network)
        if case.id not in seen:
            seen.add(case.id)
            yield case


def _build(entry: Entry, values: dict[str, Value]) -> Problem:
    try:
        return entry.op.model_validate({key: value.raw for key, value in values.items()})
    except ValidationError as error:
        first = error.errors()[0]
    message, keys = schema.explain(first, entry.op)
    places = {key: values[key].place for key in keys if key in values}
    if first["loc"] and places:
        raise InputError(f"{places[keys[0]]}: {message} (case {shown(entry.name)})")
    elsewhere = "; ".join(f"{key} is from {place}" for key, place in places.items() if place != entry.place)
    raise InputError(f"{entry.place}: case {shown(entry.name)}: {message}" + (elsewhere and f" ({elsewhere})"))

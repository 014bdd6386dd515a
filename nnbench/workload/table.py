"""Reads a CSV as a workload: a run's results, or shapes kept in a spreadsheet."""

import os
import re
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path

from nnbench.problems.coverage import Coverage
from nnbench.problems.models.model import Model
from nnbench.problems.ops import Catalogue
from nnbench.problems.pytorch.problem import TorchProblem
from nnbench.results.columns import COLUMNS
from nnbench.results.sheet import Cells, Sheet, read_sheet
from nnbench.support import schema
from nnbench.support.columns import REAL, column_type
from nnbench.support.errors import InputError, shown
from nnbench.workload.expand import Rerun
from nnbench.workload.faults import reported_at
from nnbench.workload.reader import MAX_CASES, Entry, Value, Workload, too_many_cases

_KEYS = ("op", "name", "case", "count", "tensors")
_RESULT_KEYS = ("workload", "case_id", "coverage", "work_share", "left_out", "work_unknown", "cache")
_CASE_ID = re.compile("c[0-9a-f]{12}")
_FROM_FILES = (Model.name, TorchProblem.name)
"""The results do not hold what these ops are made from."""


def read_table(path: Path, ops: Catalogue, lines: Collection[int] | None = None) -> Workload:
    """With `lines`, the other rows are passed over."""
    sheet = read_sheet(path, "op", "add one, and a column for each parameter")
    results = not sheet.columns.keys().isdisjoint(("case_id", "backend"))
    if "case_id" in sheet.columns:
        sheet.require_format()
    columns = _columns(sheet, results, ops)
    rows = list(zip(sheet.lines, zip(*columns.values(), strict=True), strict=True))
    rows = [(line, cells) for line, cells in rows if lines is None or line in lines]
    if results:  # a case has a row for each backend
        first: dict[tuple[str, ...], int] = {}
        rows = [(line, cells) for line, cells in rows if first.setdefault(cells, line) == line]
        at = list(columns).index("op")
        if rows and not (rows := [(line, cells) for line, cells in rows if cells[at] not in _FROM_FILES]):
            raise InputError(f"{path}: its rows are of a model or a problem, which it does not hold; run that again")
    if not rows:
        raise InputError(f"{path}: no cases; add a row under the header")
    if len(rows) > MAX_CASES:
        raise too_many_cases(str(path))
    entries = [
        _entry({key: cell for key, cell in zip(columns, cells, strict=True) if cell}, ops, path, line, index, results)
        for index, (line, cells) in enumerate(rows, 1)
    ]
    return Workload(path.stem, "", entries, _ignored(sheet, columns, results))


def _ignored(sheet: Sheet, read: Collection[str], results: bool) -> list[str]:
    known = {*read, *(COLUMNS if results else ())}
    names = [
        name
        for name, cells in sheet.columns.items()
        if schema.word(name) not in known and not name.lstrip().startswith("#") and any(map(str.strip, cells))
    ]
    listed = ", ".join(map(shown, names[:20])) + " and more" * (len(names) > 20)
    fix = "`nnbench ops OP` lists the parameters; to mark a column as a note, start its name with #"
    return [f"warning: {sheet.path}:{sheet.header}: these columns are ignored: {listed}. {fix}"] if names else []


def _columns(sheet: Sheet, results: bool, known: Catalogue) -> dict[str, list[str]]:
    """Only a parameter of the sheet's own ops takes a column, and an optional one only by its exact name."""
    named = (known.get(schema.word(cell)) for cell in set(sheet.columns["op"]))
    ops = [op for op in named if op] or list(known.values())
    keys = {*_KEYS, *(known.parameters if results else (key for op in ops for key in op.model_fields))}
    usual = list(dict.fromkeys(key for op in ops for key in op.model_fields if key not in op.optional()))
    columns: dict[str, list[str]] = {}
    for typed, cells in sheet.columns.items():
        key = schema.word(typed)
        if key in columns:
            raise InputError(f"{sheet.path}:{sheet.header}: two columns are named {shown(key)}; remove one")
        if key in keys or (results and key in _RESULT_KEYS):
            columns[key] = _cleaned(sheet, key, cells, results, known)
        elif not results and key not in COLUMNS and (meant := _misspelt(key, usual)):
            raise InputError(
                f"{sheet.path}:{sheet.header}: unknown column {shown(typed)}; did you mean {meant}? "
                "To keep it as a note, start its name with #"
            )
    return columns


def _misspelt(key: str, parameters: list[str]) -> str | None:
    """Other columns are the user's notes, but to pass over `strides` would time another case than was meant."""
    if key.startswith("#"):
        return None
    close = get_close_matches(key[:100], [*_KEYS, *parameters], n=1, cutoff=0.8)
    return next(iter(close or [known for known in parameters if len(known) > 2 and key.startswith(known)]), None)


def _cleaned(sheet: Sheet, key: str, cells: Cells, results: bool, ops: Catalogue) -> list[str]:
    exact = results and key in ("workload", "case", "tensors")
    clean = {cell: (cell if exact else cell.strip()).removeprefix("'") for cell in set(cells)}
    if (_is_real(key, ops) or key == "w_scale") and sheet.decimal_commas(clean):
        clean = {cell: text if "." in text else text.replace(",", ".") for cell, text in clean.items()}
    return [clean[cell] for cell in cells]


def _is_real(key: str, ops: Catalogue) -> bool:
    return any(column_type(op.model_fields[key].annotation) == REAL for op in ops.values() if key in op.model_fields)


def _entry(cells: dict[str, str], ops: Catalogue, path: Path, line: int, index: int, results: bool) -> Entry:
    place = f"{path}:{line}"
    if "op" not in cells:
        raise InputError(f"{place}: the row has no op; give one of {', '.join(ops)}")
    op = ops.find(cells["op"], place)
    values = {key: Value(cell, place) for key, cell in cells.items() if key in ops.parameters}
    if foreign := values.keys() - op.model_fields:
        raise InputError(f"{place}: {op.name} has no parameter {min(foreign)}; clear that cell")
    with reported_at(f"{place}: count"):
        count = schema.integer(cells.get("count", 1), 1)
    name = cells.get("case") or cells.get("name") or f"{op.name}-{index}"
    tensors = Value(_tensor_file(path.parent, cells["tensors"]), place) if "tensors" in cells else None
    if not results:
        return Entry(name, op, place, values, [], count, tensors)
    recorded = _CASE_ID.fullmatch(cells.get("case_id", "").lower())
    workload, network = cells.get("workload", path.stem), cells.get("cache", "").lower() == "weights"
    case_id = recorded[0] if recorded else ""
    return Rerun(name, op, place, values, [], count, tensors, _coverage(cells, place), network, workload, case_id)


def _coverage(cells: dict[str, str], place: str) -> Coverage | None:
    with reported_at(f"{place}: coverage"):
        if schema.boolean(cells.get("work_unknown", False)):  # older results hold a guess beside it
            return Coverage.unknown(cells.get("left_out", ""))
        if not {"coverage", "work_share"} <= cells.keys():
            return None
        whole, own = (schema.number(cells[key].replace(",", "."), 0, 1) for key in ("coverage", "work_share"))
        return Coverage(whole, own, cells.get("left_out", ""), False)


def _tensor_file(folder: Path, text: str) -> Path:
    """Results record where it lay; on another machine it may lie beside them."""
    named, beside = folder / text, folder / Path(text).name
    return beside if not os.path.exists(named) and os.path.exists(beside) else named

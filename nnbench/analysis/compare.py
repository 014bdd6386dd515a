import logging

import pandas as pd

from nnbench.analysis.changes import Changes, changes
from nnbench.analysis.labels import labelled
from nnbench.analysis.load import Source, load, unfinished
from nnbench.analysis.ranking import Ranking, rankings, table
from nnbench.analysis.verdicts import THRESHOLD_PERCENT
from nnbench.support import schema
from nnbench.support.errors import InputError


def compare(
    results: Source,
    after: Source | None = None,
    *,
    baseline: str | None = None,
    threshold: float | None = None,
    drift: float | None = None,
) -> pd.DataFrame:
    """The rows that `nnbench compare` writes as CSV, from files or from what `run` and `read_results` return.

    One run's targets are set against `baseline`. Two runs get a `verdict` for each row and each total;
    `threshold` and `drift` are in per cent.
    """
    found = analyse(results, after, baseline, threshold, drift)
    for line in unfinished_in(found):
        logging.getLogger("nnbench").warning(line)
    return found.rows if isinstance(found, Changes) else table(found)


def unfinished_in(found: list[Ranking] | Changes) -> list[str]:
    if isinstance(found, Changes):
        return found.unfinished
    return list(dict.fromkeys(line for each in found for line in unfinished(each.rows)))


def analyse(
    results: Source, after: Source | None, baseline: str | None, threshold: object, drift: object
) -> list[Ranking] | Changes:
    if after is None:
        if threshold is not None or drift is not None:
            raise InputError("--threshold and --drift are for two runs; give the file before and the file after")
        return rankings(labelled(load(results)), baseline)
    if baseline is not None:
        raise InputError("--baseline is for the backends of one file; with two, the first file is the baseline")
    return changes(results, after, *margins(threshold, drift))


def margins(threshold: object, drift: object) -> tuple[float, float | None]:
    least = THRESHOLD_PERCENT if threshold is None else per_cent("threshold", threshold)
    return least, None if drift is None else per_cent("drift", drift)


def per_cent(name: str, value: object) -> float:
    try:
        return schema.number(str(value).strip().removesuffix("%"), 0, 10_000)
    except ValueError as error:
        raise InputError(f"--{name}: {error}; it is in per cent") from None

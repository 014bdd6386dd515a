"""A run's rows and verdict as JSON, for a program to read."""

import json

import pandas as pd

from nnbench.analysis.labels import labelled
from nnbench.analysis.load import load
from nnbench.analysis.ranking import rankings
from nnbench.analysis.suite import attempts, scores
from nnbench.cli.render.ranking import answer
from nnbench.results.records import PASSING
from nnbench.results.saving import Finished

_FAILURE = ["workload", "case", "backend", "implementation", "status", "message"]


def as_json(finished: Finished) -> str:
    frame = finished.frame
    ranked = rankings(labelled(load(frame)), None) if len(frame) else []
    verdict = {
        "passed": finished.exit_status == 0,
        "answers": [{"workload": x.workload, "winner": x.leader.winner or None, "text": answer(x)} for x in ranked],
        "scores": scores(attempts(frame)) or None,
        "failures": _records(frame.loc[~frame["status"].isin(PASSING), _FAILURE]),
        "results": str(finished.csv),
        "rows": _records(frame),
    }
    return json.dumps(verdict, indent=1)


def _records(rows: pd.DataFrame) -> list[dict[str, object]]:
    """An empty cell is left out, and so is an infinite error, which JSON cannot hold."""
    return [
        {key: value for key, value in row.items() if not pd.isna(value) and value != float("inf")}  # type: ignore[misc]
        for row in rows.to_dict("records")
    ]

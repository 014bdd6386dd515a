"""What the end of a run shows: the winner, the totals, the costliest layers and what went wrong, on one screen."""

import io
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd
from rich.console import Console

from nnbench.analysis.suite import attempts
from nnbench.analysis.warnings import RESULT_ADVICE, noise_note
from nnbench.cli.render import ranking as words
from nnbench.cli.render import reasons, suite
from nnbench.cli.render.models import model_blocks, token_blocks
from nnbench.cli.render.table import Row, Workload, is_small, legend, show_blocks, show_table, workloads_of
from nnbench.cli.render.text import counted, printable
from nnbench.measure.summary import ADVICE
from nnbench.problems.case import Case
from nnbench.results.records import COMPLETED, PASSING

SCREEN_LINES = 38
"""The answer's share of a screen of 40, which also has the results' path and the prompt."""


@dataclass(frozen=True)
class _Detail:
    every_row: bool = False
    """Whether each case has its line in the table, and each message its own below."""
    costliest: int = words.COSTLIEST
    failures: int = 10
    """The most kinds of failure that are quoted."""
    remarks: int = 3
    """The most kinds of note that are quoted, and of reasons for `unsupported`."""
    advice: bool = True
    """Whether warnings about times are explained, and not only counted."""


_EVERYTHING = _Detail(every_row=True)
_SUMMARIES = (
    _Detail(),
    _Detail(failures=6, remarks=1),
    _Detail(failures=6, remarks=1, advice=False),
    _Detail(costliest=3, failures=4, remarks=1, advice=False),
)


def show_results(frame: pd.DataFrame, cases: Sequence[Case], verbose: bool = False) -> None:
    """Shows the most detail that fits on a screen, or the least if none does."""
    console, errors = (Console(stderr=each, highlight=False, markup=False, emoji=False) for each in (False, True))
    workloads, noise = workloads_of(frame, cases), noise_note(frame) if len(frame) else ""

    tried = attempts(frame) if len(workloads) > 1 and cases[0].problem.has_examples else frame[:0]

    def fits(detail: _Detail) -> bool:
        trial = Console(file=(text := io.StringIO()), width=console.width, color_system=None, markup=False)
        _show(trial, trial, workloads, tried, noise, detail)
        return sum(math.ceil(len(line) / console.width) or 1 for line in text.getvalue().splitlines()) <= SCREEN_LINES

    *fuller, least = [_EVERYTHING] if verbose else _details(workloads)
    errors.width = console.width
    _show(console, errors, workloads, tried, noise, next(filter(fits, fuller), least))


def _details(workloads: list[Workload]) -> list[_Detail]:
    if is_small(workloads):
        return [_EVERYTHING, replace(_EVERYTHING, costliest=0)]
    return [*_SUMMARIES, *[replace(_SUMMARIES[-1], costliest=0)] * (len(workloads) > 1)]


def _show(
    console: Console, errors: Console, workloads: list[Workload], tried: pd.DataFrame, noise: str, detail: _Detail
) -> None:
    """`tried` has the candidates of a suite of problems, whose scores then take the place of each one's answer."""
    if len(tried):
        console.print(suite.headline(tried), style="bold")
        show_blocks(console, suite.attempt_blocks(tried, None if detail.every_row else 2 * detail.costliest))
    for workload in workloads if tried.empty else ():
        _show_workload(console, workload, detail, named=len(workloads) > 1)
    if tokens := token_blocks([each.ranking for each in workloads]):
        show_blocks(console, tokens)
    rows = [row for each in workloads for row in each.rows]
    if noise:
        console.print(f"{noise} For steadier times, stop other work or add --rounds.")
    _show_warnings(errors, rows, detail.advice)
    _show_reasons(console, rows, detail)
    doubts = Counter(name for row in rows if row["status"] == "ok" for name in row["result_warnings"].split())
    warned = ", ".join(f"{n:,} {name}" for name, n in doubts.items())
    console.print(f"{counted(len(rows), 'row')}: {reasons.tally(rows)}{warned and f'; of those that are ok, {warned}'}")
    if not detail.every_row:
        console.print("-v shows the full table and every message. `nnbench compare` shows the table of saved results.")


def _show_workload(console: Console, workload: Workload, detail: _Detail, named: bool) -> None:
    ranking = workload.ranking
    console.print(printable(f"{ranking.workload}: " * named + words.answer(ranking)), style="bold")
    show_blocks(console, [*model_blocks(ranking, detail.every_row), *words.costliest_blocks(ranking, detail.costliest)])
    show_table(console, workload, detail.every_row)
    if text := legend(ranking, detail.every_row):
        console.print(printable(text))
        console.print()


def _show_warnings(console: Console, rows: list[Row], with_advice: bool) -> None:
    """`noisy` is left to the note on what it does to the verdict."""
    counts = []
    for warning, advice in (RESULT_ADVICE | ADVICE).items():
        if warning != "noisy" and (warned := [row for row in rows if warning in (row["warnings"] or "").split()]):
            if with_advice or warning in RESULT_ADVICE:
                console.print(f"{warning} ({counted(len(warned), 'row')} on {reasons.places(warned)}): {advice}")
            else:
                counts.append(f"{warning} ({counted(len(warned), 'row')})")
    if counts:
        console.print(f"Warnings, which -v explains: {', '.join(counts)}.")


def _show_reasons(console: Console, rows: list[Row], detail: _Detail) -> None:
    noted = [row for row in rows if row["status"] == "ok" and row["message"]]
    for title, own, most in (
        ("Notes", sorted(noted, key=lambda row: not row["result_warnings"]), detail.remarks),
        ("Unsupported", [row for row in rows if row["status"] == "unsupported"], detail.remarks),
        ("Unchecked", [row for row in rows if row["status"] == "unchecked"], detail.failures),
        ("Failed", [row for row in rows if row["status"] not in (*PASSING, *COMPLETED)], detail.failures),
    ):
        if own:
            console.print(f"{title}:")
            for line in reasons.every_reason(own) if detail.every_row else reasons.main_reasons(own, most):
                console.print(f"  {line}", soft_wrap=True)

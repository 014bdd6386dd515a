"""The answer for a suite of problems: its scores, and each candidate beside its reference."""

import pandas as pd

from nnbench.analysis.suite import SPEED_UPS, scores
from nnbench.cli.render.output import Block, Table
from nnbench.cli.render.ranking import times
from nnbench.cli.render.text import counted, marked_duration


def headline(tried: pd.DataFrame) -> str:
    score = scores(tried)
    solved = round(score["correct"] * score["problems"])
    text = f"Correct: {solved:,} of {counted(int(score['problems']), 'problem')} ({score['correct']:.0%})."
    fast = [f"fast_{p} is {score[f'fast_{p}']:.0%}" for p in SPEED_UPS if f"fast_{p}" in score]
    meaning = "fast_p is the share that is correct and clearly over p times as fast as the reference."
    return f"{text} {', and '.join(fast)}, where {meaning}" if fast else text


def attempt_blocks(tried: pd.DataFrame, most: int | None) -> list[Block]:
    """With only the `most` that fit, those are the greatest speed-ups."""
    cut = most is not None and len(tried) > most
    shown = tried[tried["correct"]].sort_values("speedup", ascending=False, kind="stable")[:most] if cut else tried
    if shown.empty:
        return []

    def time(us: float, status: str = "ok") -> str:
        return marked_duration(us, status) if pd.notna(us) else ""

    lines = [
        [
            row["case"],
            row["implementation"].removeprefix(row["workload"]).strip("_-. "),
            row["status"],
            time(row["median_us"], row["status"]),
            time(row["reference_us"]),
            times(row["speedup"]) if pd.notna(row["speedup"]) else "",
        ]
        for row in shown.to_dict("records")
    ]
    header = ["problem", "candidate", "status", "time", "reference", "speed-up"]
    if not any(line[1] for line in lines):  # each is named after its problem
        header, *lines = ([line[0], *line[2:]] for line in (header, *lines))
    table = Table(header, lines, range(len(header) - 3, len(header)))
    return ["", *["The greatest speed-ups:"] * cut, table]

"""The figures beyond a median: a model's latencies, memory and tokens a second, and any row's energy."""

from collections.abc import Callable, Sequence

import pandas as pd

from nnbench.analysis.labels import case_labels
from nnbench.analysis.ranking import Ranking
from nnbench.analysis.totals import is_layer
from nnbench.cli.render.output import MOST_ROWS, Block, Table, listing
from nnbench.cli.render.text import counted, duration, figure, marked_duration
from nnbench.measure.percentiles import LEAST_RUNS
from nnbench.problems.coverage import percent
from nnbench.support.host import size_text


def energy_text(joules: float) -> str:
    unit, size = next((each for each in (("J", 1.0), ("mJ", 1e-3)) if joules >= each[1]), ("uJ", 1e-6))
    return f"{figure(joules / size)} {unit}"


_FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "p90_us": ("p90", duration),
    "p99_us": ("p99", duration),
    "layers_us": ("layers", duration),
    "compile_ms": ("load", lambda value: duration(value * 1e3)),
    "first_run_us": ("first run", duration),
    "peak_memory_bytes": ("memory", lambda value: size_text(int(value))),
    "tokens_per_s": ("tokens/s", figure),
    "energy_j": ("energy", energy_text),
    "output_error": ("error", "{:.3g}".format),
}


def model_blocks(ranking: Ranking, every_row: bool = True) -> list[Block]:
    blocks = [block for part in ranking.parts for block in _figures(part)]
    rows = ranking.rows[ranking.rows["input_shapes"] != ""]
    if len(rows):
        blocks.append(f"Inputs: {rows['input_shapes'].iloc[0]}. Outputs: {rows['output_shapes'].iloc[0]}.")
    return blocks + _memory(ranking.rows) + (_energy(ranking.rows) if every_row else [])


def _figures(ranking: Ranking) -> list[Block]:
    rows = ranking.rows[~is_layer(ranking.rows) & ranking.rows["median_us"].notna()].sort_values("median_us")
    if rows.empty:
        return []
    rows = rows.assign(layers_us=rows["target"].map(ranking.totals["median_us"]))
    shown = {key: each for key, each in _FIGURES.items() if rows[key].notna().any()}
    lines = [
        [row["target"], marked_duration(row["median_us"], row["status"])]
        + ["" if pd.isna(row[key]) else text(row[key]) for key, (_, text) in shown.items()]
        for _, row in rows.iterrows()
    ]
    header = [ranking.setting or "runtime", "median", *(name for name, _ in shown.values())]
    blocks: list[Block] = ["", Table(header, lines, range(1, len(header)))]
    if rows["p99_us"].isna().any():
        needs = f"p90 needs {LEAST_RUNS[90]} runs and p99 {LEAST_RUNS[99]}"
        blocks.append(f"Percentiles are missing, since {needs}; a longer --model-time allows more.")
    return blocks


def _memory(rows: pd.DataFrame) -> list[Block]:
    lines: list[Block] = []
    for _, own in rows.groupby(["weights_bytes", "kv_cache_bytes"]):
        weights, cache = (int(own[key].iloc[0]) for key in ("weights_bytes", "kv_cache_bytes"))
        line = f"Its weights take {size_text(weights)} and its KV cache {size_text(cache)}."
        for total in map(int, own["device_memory_bytes"].dropna().unique()):
            share, targets = (weights + cache) / total, own["target"][own["device_memory_bytes"] == total].unique()
            fits = "They do not fit in" if share > 1 else f"That is {percent(share)} of"
            line += f" {fits} the {size_text(total)} of {listing(list(targets), 3)}."
        lines.append(line)
    return lines


def _energy(rows: pd.DataFrame) -> list[Block]:
    rows = rows[is_layer(rows) & rows["energy_j"].notna()][:MOST_ROWS]
    columns = case_labels(rows), rows["target"], map(energy_text, rows["energy_j"])
    lines = [list(each) for each in zip(*columns, strict=True)]
    return ["", Table(["case", "target", "energy"], lines, range(2, 3))] if lines else []


def token_blocks(rankings: Sequence[Ranking]) -> list[Block]:
    """Sets the steps of language models side by side, if there are several."""
    rates: dict[tuple[str, ...], dict[str, str]] = {}
    for part in (part for each in rankings for part in each.parts):
        for _, row in part.rows[part.rows["tokens_per_s"].notna()].iterrows():
            step = "decode" if row["step_tokens"] == 1 else f"prefill {row['step_tokens']:,.0f}"
            name = " ".join([*(word for word in part.workload.split(" ") if "=" not in word), part.setting]).rstrip()
            key = name, step, f"{row['step_depth']:,.0f}", f"{row['step_batch']:,.0f}"
            rates.setdefault(key, {})[row["target"]] = "?" * (row["status"] != "ok") + figure(row["tokens_per_s"])
    targets = list(dict.fromkeys(target for each in rates.values() for target in each))
    lines = [[*key, *(each.get(target, "") for target in targets)] for key, each in rates.items()]
    header = ["model", "step", "depth", "batch", *targets]
    return ["Tokens a second:", Table(header, lines, range(2, len(header)))] if len(lines) > 1 else []


def output_lines(rows: pd.DataFrame) -> list[str]:
    """Says how far the outputs of an A/B test's two sides are apart."""
    if (compared := rows[rows["output_error"].notna()]).empty:
        return []
    if (moved := compared[compared["output_error"] > 0]).empty:
        return [f"The two sides' outputs are equal in all {counted(len(compared), 'row')}."]
    worst = moved.sort_values("output_error").iloc[-1]
    return [
        f"The two sides' outputs differ in {len(moved):,} of {counted(len(compared), 'row')}. The largest relative L2 "
        f"distance is {worst['output_error']:.3g}, in {worst['case']} on {worst['backend']}."
    ]

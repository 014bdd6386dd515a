"""Results made up to order, for the tests of compare and report."""

import random
import statistics
import zlib
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
from click.testing import CliRunner
from support import ROOT

from nnbench.cli import main
from nnbench.cli.render.answer import show_results
from nnbench.results.csv_file import write_results

H100 = str(ROOT / "results" / "example-h100-resnet50.csv")
STEADY = (0.999, 1, 1.001)
MISSING = "missing"
"""In place of a time, for a night that lacks the row."""


def row(case, time=None, rounds=STEADY, **more):
    """`rounds` are multiples of the time. In place of a time, give a status; or nothing, for a check-only row."""
    made = {"format": 1, "workload": "net", "case": case, "case_id": f"c{zlib.crc32(case.encode()):012x}", "count": 1}
    made |= {"host": "here", "backend": "opencl", "device": "Card", "device_index": 0, "device_kind": "gpu"}
    made |= {"implementation": "builtin", "status": "ok", "median_us": None, "round_medians_us": None}
    if isinstance(time, str):
        made |= {"status": time, "message": f"it was {time}"}
    elif time:
        times = [time * each for each in rounds]
        made |= {"median_us": statistics.median(times), "ci_low_us": min(times), "ci_high_us": max(times)}
        made |= {"round_medians_us": " ".join(map(str, times)), "rounds": len(times)}
    return made | more


def frame(*rows):
    return pd.DataFrame(rows)


def file(name, *rows):
    write_results(frame(*rows), Path(name))
    return name


def day(number):
    return (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(number)).isoformat()


def nights(series, conditions=lambda night: {}):
    """A folder of `1.csv`, `2.csv` and so on, from each case's times or statuses. The times get 0.5% of noise."""
    noise = random.Random(0)
    Path("nights").mkdir()
    for night, times in enumerate(zip(*series.values(), strict=True), 1):
        run = {"started": day(night)} | conditions(night)
        times = [time if isinstance(time, str | None) else round(time * noise.gauss(1, 0.005), 3) for time in times]
        rows = (row(case, time, **run) for case, time in zip(series, times, strict=True) if time != MISSING)
        file(f"nights/{night}.csv", *rows)
    return "nights"


def run_table(rows, capsys, verbose=False, stderr=False):
    cases = [
        SimpleNamespace(workload="net", name=each["case"], id=each["case_id"], label=each["case"]) for each in rows
    ]
    show_results(frame(*rows), cases, verbose)
    printed = capsys.readouterr()
    return printed.out + printed.err * stderr


def invoke(*arguments):
    runner = CliRunner()
    runner.mix_stderr = False  # click 8.1 keeps stderr apart only when asked
    return runner.invoke(main, arguments, catch_exceptions=False)

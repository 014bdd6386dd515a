"""How many rounds a row gets, how long each is sampled, and what is shown between them."""

import json

import numpy as np
import pytest
from running import rounds
from support import INSTANT, cli

import nnbench
from nnbench.measure.scatter import Scatter
from nnbench.runner.config import resolve
from nnbench.runner.job import prepare

CASES = [{"name": f"case{m}", "op": "matmul", "m": m, "n": 8, "k": 8} for m in range(1, 11)]
SHAPE = dict.fromkeys(("height", "width", "out_height", "out_width"), 1)
SCRIPTED = """
seen="$1/workers$NNBENCH_CHANNELS"
echo $PPID >> "$seen"
cd "$NNBENCH_DIR"
cp x.bin y.bin
awk -v runs="$NNBENCH_RUNS" -v growth="$2" -v round="$(sort -u "$seen" | wc -l)" \\
    'BEGIN { for (i = 0; i < runs; i++) print growth ^ round * (0.4 + 0.01 * (i * 4 % 11)) }' > times.txt
"""
"""A program that reports times within 11% of a level, which grows by a factor in each round."""


@pytest.fixture
def scripted(workload, tmp_path):
    """Runs some cases on that program, so that the machine's own noise decides nothing."""

    def run(cases, growth=1, **options):
        program = ["sh", "-c", SCRIPTED, "sh", str(tmp_path), str(growth)]
        config = {"programs": {"scripted": program}, "warmup": 0, "min_time": 0, "max_time": 600} | options
        layers = [{"op": "reshape", **SHAPE, "channels": n, "out_channels": n} for n in range(1, cases + 1)]
        config_file = workload(json.dumps(config), "c.yaml")
        return nnbench.run(workload(layers), backend="program", config=config_file, output="r.csv")

    return run


@pytest.mark.parametrize(("interval", "count"), [(0.01, 3), (0.2, 1)])
def test_rounds_are_added_until_the_interval_is_tight(scripted, interval, count):
    frame = scripted(1, rounds=1, max_rounds=3, interval=interval, max_time=0, min_samples=31)
    assert frame["rounds"].tolist() == [count]


def test_rounds_that_are_asked_for_by_name_are_never_added_to():
    assert [resolve({"config": "thorough", "rounds": n}, {})[0].max_rounds for n in (None, 2)] == [20, None]


@pytest.mark.parametrize("deviation", [0.002, 0.03, 0.3])
def test_the_scatter_is_the_deviation_between_rounds(deviation):
    random, scatter = np.random.default_rng(0), Scatter()
    times = random.uniform(1, 1000, 500)
    for round_ in range(3):
        assert (scatter.share > 0) == (round_ == 2)
        for case, time in enumerate(times):
            scatter.add(case, time * random.lognormal(0, deviation))
    assert scatter.share == pytest.approx(deviation, rel=0.1)


@pytest.mark.parametrize(("growth", "short"), [(1.0, 0), (1.2, 5)])
def test_rounds_that_disagree_are_sampled_less_closely(scripted, growth, short):
    """It takes the second rounds of five rows to show how far rounds disagree."""
    scripted(10, growth, rounds=2, min_samples=5)
    assert [len(each["samples"]["wall_us"]) == 5 for each in rounds()] == [False] * (20 - short) + [True] * short


@pytest.mark.parametrize(
    ("flags", "config", "most"),
    [
        ({"min_time": 0.3}, "", 0.3),
        ({}, "min_time: 0.3", 0.3),
        ({"min_time": 0.3}, "max_time: 0.1", 0.3),
        ({"max_time": 0}, "min_time: 0.3", 0),
        ({}, "max_time: 0", 0),
    ],
)
def test_a_least_time_that_is_asked_for_is_not_cut_short(workload, flags, config, most):
    chosen = {"config": workload(config, "c.yaml")} if config else {}
    assert prepare([], [], flags | chosen, {}).options.max_time == most


@pytest.mark.slow
@pytest.mark.parametrize(("count", "shown"), [(3, True), (2, False)])
def test_a_provisional_table_follows_the_first_round(workload, count, shown):
    done = cli("run", workload(CASES), "-b", "numpy", "-c", workload(INSTANT, "c.yaml"), "--rounds", str(count))
    assert done.stderr.count("provisional") == shown
    assert done.stderr.count("case10") == shown
    assert done.stdout.rpartition("─")[2].count("case10") == 1  # it may also be among the costliest, above

"""The statistics of the gate, on simulated runs."""

import numpy as np
import pandas as pd
import pytest

from nnbench.analysis.rounds import judge_times
from nnbench.stats.ratios import DRIFTED


def run(times):
    rounds = [" ".join(map(str, each)) for each in times]
    return pd.DataFrame({"median_us": np.median(times, axis=1), "count": 1, "round_medians_us": rounds})


def judged(before, after, drift=None):
    together = np.zeros(len(before), np.intp)
    return judge_times(run(before), run(after), together, [np.arange(len(before))], 5, drift)


def trials(count, cases, noise, factor=1.0, slowed=0, drift=0.0, rounds=(3, 3), tails=np.inf):
    """For each trial: whether one of the slowed cases or the total was `slower`; with none slowed, anything."""
    random, tripped = np.random.default_rng(cases), []
    for _ in range(count):
        base = random.lognormal(4, 1, (cases, 1))
        draws = [random.standard_t(min(tails, 1e9), (cases, each)) for each in rounds]
        before, after = (base * np.exp(noise * each + random.normal(0, drift)) for each in draws)
        after[:slowed] *= factor
        rows, total = judged(before, after)
        tripped.append("slower" in [*rows["verdict"][: slowed or cases], *total["verdict"]])
    return np.mean(tripped)


def test_fifty_cases_at_five_per_cent_noise():
    assert trials(200, 50, 0.05) < 0.05
    assert trials(200, 50, 0.05, factor=1.3, slowed=1) >= 0.9


@pytest.mark.parametrize(
    "machine",
    [
        {"cases": 30, "noise": 0.1, "drift": 0.1},
        {"cases": 30, "noise": 0.05, "tails": 2},
        {"cases": 30, "noise": 0.1, "rounds": (7, 1)},
        {"cases": 1, "noise": 0.1},
    ],
    ids=["drift", "outliers", "uneven rounds", "one case"],
)
def test_a_noisy_machine_seldom_trips_it(machine):
    assert trials(60, **machine) <= 0.1


@pytest.mark.parametrize("slowed", [1, 6, 10])
def test_a_doubling_is_caught_through_noise_and_drift(slowed):
    assert trials(40, 10, 0.1, factor=2, slowed=slowed, drift=0.07) >= 0.9


def test_a_steady_device_shows_ten_per_cent_in_every_case():
    assert trials(20, 4, 0.005, factor=1.1, slowed=4) == 1


def test_what_all_rows_share_is_drift_only_up_to_the_limit():
    before = np.array([np.roll([97.0, 100, 103], each) for each in range(40)])
    _, total = judged(before, before * 1.12)
    assert list(total[["verdict", "note"]].iloc[0]) == ["unsure", DRIFTED]
    assert total["ratio"].item() == pytest.approx(1.12)
    assert judged(before, before * 1.12, drift=0)[1]["verdict"].item() == "slower"
    assert judged(before, before * 1.25)[1]["verdict"].item() == "slower"
    assert judged(before, before * 1.25, drift=30)[1]["verdict"].item() == "unsure"


def test_a_total_is_less_sure_where_rows_move_together():
    together = np.tile([97.0, 100, 103], (30, 1))
    apart = np.array([np.roll(rounds, each) for each, rounds in enumerate(together)])
    assert [judged(rows, rows)[1]["verdict"].item() for rows in (apart, together)] == ["same", "unsure"]


def test_rows_that_stay_are_not_called_faster_beside_rows_that_slow():
    before = np.tile([99.0, 100, 101], (10, 1))
    rows, _ = judged(before, before * np.array([[2]] * 8 + [[1]] * 2))
    assert list(rows["verdict"][:8]) == ["slower"] * 8
    assert set(rows["verdict"][8:]) <= {"same", "unsure"}


def test_one_wild_row_neither_trips_the_gate_nor_blinds_it():
    before = 100 * np.random.default_rng(0).lognormal(0, 0.005, (40, 3))
    after = before[::-1].copy()
    after[0, :2] *= 3
    after[1] *= 1.1
    assert list(judged(before, after)[0]["verdict"][:3]) == ["unsure", "slower", "same"]


def test_the_detectable_slowdown_is_caught_about_nine_times_in_ten():
    random = np.random.default_rng(1)
    before, after, again = random.lognormal(4, 0.04, (3, 2000, 3))
    after[:200] *= judged(before, again)[0]["detectable"].median()
    assert 0.8 < (judged(before, after)[0]["verdict"][:200] == "slower").mean() < 0.97


def jittery(random, launch_us):
    """Two runs of rows from 2 to 200 us, with 0.3% of noise and a jitter in the cost of a launch."""
    base = np.geomspace(2, 200, 40)[:, None]
    return base * random.lognormal(0, 0.003, (2, 40, 3)) + random.normal(0, launch_us, (2, 40, 3))


def test_the_jitter_of_short_rows_does_not_blunt_the_long_ones():
    sharpness = []
    for seed in range(10):
        with_it, without = (judged(*jittery(np.random.default_rng(seed), us), drift=0)[0] for us in (0.1, 0))
        sharpness.append((with_it["detectable"] - without["detectable"])[-10:].median())
    assert np.median(sharpness) < 0.004


@pytest.mark.slow
@pytest.mark.parametrize("paired", [False, True])
def test_jitter_keeps_the_rate_of_false_alarms_even_at_a_threshold_of_zero(paired):
    random, rows, alarms = np.random.default_rng(5), np.zeros(40, np.intp), []
    for _ in range(1000):
        cases, _ = judge_times(*map(run, jittery(random, 0.02)), rows, [], 0, 0, paired)
        alarms += [verdict in set(cases["verdict"]) for verdict in ("slower", "faster")]
    assert np.mean(alarms) < 0.05


def test_swapping_the_runs_inverts_every_figure():
    before, after = np.random.default_rng(2).lognormal(4, 0.03, (2, 20, 3))
    after[:3] *= 1.5
    for one, other in zip(judged(before, after), judged(after, before), strict=True):
        assert one["ratio_low"].to_numpy() == pytest.approx(1 / other["ratio_high"].to_numpy())
        assert list(one["verdict"].replace("slower", "faster")) == list(other["verdict"])
        assert one["ratio"].between(one["ratio_low"], one["ratio_high"]).all()


def with_launches(random, work, costs):
    """Rows of one and of three launches, whose rounds had contexts with these costs."""
    launches = np.resize([1, 3], len(work))
    times = (work[:, None] + launches[:, None] * costs) * random.lognormal(0, 0.003, (len(work), len(costs)))
    return run(times).assign(launch_count=launches, round_launch_us=" ".join(map(str, costs)))


@pytest.mark.parametrize(
    ("before", "after", "slowed", "verdict"),
    [
        ((2.03, 2.03, 2.04), (2.32, 2.31, 2.32), 0, "same"),
        ((2.03, 2.32, 2.2), (2.3, 2.05, 2.1), 0, "same"),
        ((2.03, 2.32, 2.2), (2.3, 2.05, 2.1), 0.08, "slower"),
        ((2.32, 2.31, 2.32), (2.03, 2.03, 2.04), 0.08, "slower"),
        ((2.03, 2.32, 2.2), (4.1, 4.6, 4.4), 0, "slower"),
    ],
)
def test_a_contexts_luck_neither_makes_nor_hides_a_change_but_a_dearer_launch_is_one(before, after, slowed, verdict):
    random, work = np.random.default_rng(0), np.linspace(1, 20, 20)
    longer = work + slowed * (work + 2.2) * (np.arange(20) == 0)
    sides = with_launches(random, work, np.array(before)), with_launches(random, longer, np.array(after))
    cases, _ = judge_times(*sides, np.zeros(20, np.intp), [], 5, None)
    assert cases["verdict"][0] == verdict
    assert cases["before_us"].equals(sides[0]["median_us"])


def test_luck_that_the_launch_meter_missed_raises_no_alarm_and_hides_no_slow_row():
    random, work = np.random.default_rng(0), np.r_[np.linspace(0.3, 1.5, 20), np.linspace(2, 15, 23)]
    alarms = caught = 0
    for _ in range(40):
        sides = [with_launches(random, work, 1.8 + random.uniform(-0.08, 0.08, 3)) for _ in range(2)]
        slowed = with_launches(
            random, work + 0.09 * (work + 1.8) * (np.arange(43) == 22), 1.8 + random.uniform(-0.08, 0.08, 3)
        )
        before, *others = (each.assign(round_launch_us="1.8 1.8 1.8") for each in (*sides, slowed))
        same, worse = (judge_times(before, each, np.zeros(43, np.intp), [], 5, None)[0]["verdict"] for each in others)
        alarms, caught = alarms + same.isin(["slower", "faster"]).any(), caught + (worse[22] == "slower")
    assert alarms == 0
    assert caught >= 36

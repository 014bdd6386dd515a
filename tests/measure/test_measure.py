"""Sampling and statistics on a fake clock, and the checker's sensitivity."""

import random
import statistics

import numpy as np
import pytest

from nnbench.checking.comparator import Leeway
from nnbench.checking.elements import check
from nnbench.checking.expected import LIBRARY_AMPLIFICATION, Expected
from nnbench.checking.inputs import make_inputs
from nnbench.measure.sampling import Samples, Span, sample, ticks_between
from nnbench.measure.summary import summarise
from nnbench.options import Config
from nnbench.problems.case import Case
from nnbench.problems.ops import OPS


class Fake:
    max_batch = 4096

    def __init__(self, seconds, timer=1.0, noise=0.0, latency=30e-6):
        self.seconds, self.timer, self.noise, self.latency = seconds, timer, noise, latency
        self.now, self.evictions, self.random = 0.0, 0, random.Random(0)

    def run(self, count):
        busy = count * self.seconds * self.random.lognormvariate(0, self.noise)
        self.now += busy + self.latency
        return Span(busy + self.latency, self.timer and busy * self.timer)

    def run_plainly(self):
        self.run(1)

    def run_cold(self):
        self.evictions += 1
        self.now += 0.01
        return self.run(1)

    def sample(self, **config):
        return sample(self, Config(**config), clock=lambda: self.now)


@pytest.mark.parametrize("timer", [1.0, None])
def test_batching_keeps_the_launch_cost_out(timer):
    summary = summarise([Fake(2e-6, timer).sample()])
    assert summary.median_us == pytest.approx(2, rel=0.02)
    assert (summary.wall_us, summary.timer) == (pytest.approx(32), "device" if timer else "wall")
    assert summary.warnings == ["launch_bound", "one_round"]


@pytest.mark.parametrize("seconds", [5e-6, 0.07])
@pytest.mark.parametrize("timer", [1e-8, 1 / 42, 0.5, 1.2, 42])
def test_a_timer_that_is_off_is_not_used(seconds, timer):
    summary = summarise([Fake(seconds, timer).sample()] * 2)
    assert (summary.timer) == ("wall")
    assert "timer_mismatch" in summary.warnings
    assert summary.median_us == pytest.approx(seconds * 1e6, rel=0.02)


@pytest.mark.parametrize("seconds", [2e-6, 21e-6, 1e-3])
@pytest.mark.parametrize(("timer", "used"), [(1.0, "device"), (0.7, "wall")])
def test_a_host_that_is_slow_to_wake_is_told_from_a_timer_that_reads_short(seconds, timer, used):
    summary = summarise([Fake(seconds, timer, latency=8e-4).sample()])
    assert summary.timer == used
    assert summary.median_us == pytest.approx(seconds * 1e6, rel=0.001 if used == "device" else 0.15)


@pytest.mark.parametrize(("timer", "most", "count"), [(1.0, 0.03, 5), (None, 0.03, 9), (None, 0.02, 7)])
def test_a_round_on_the_wall_clock_is_longer_within_its_limit(timer, most, count):
    assert len(Fake(0.003, timer).sample(max_time=most).wall_us) == count


def test_sampling_ends_when_tight_or_out_of_time():
    steady, noisy, slow = Fake(0.003), Fake(0.003, noise=0.3), Fake(2.0)
    samples = (each.sample(min_time=0.1, max_time=0.5) for each in (steady, noisy, slow))
    counts = [len(taken.wall_us) * taken.batch for taken in samples]
    assert counts[0] == 34  # min_time
    assert 150 < counts[1] < 175  # max_time
    assert counts[2] == 5  # min_samples


def test_cold_samples_are_single_runs_after_an_eviction():
    program = Fake(1e-5)
    samples = program.sample(cache="cold")
    assert (samples.batch, program.evictions) == (1, len(samples.wall_us) + 1)
    assert summarise([samples]).median_us == pytest.approx(10)


def test_timestamps_wrap():
    assert ticks_between(2**36 - 5, 10, 36) == 15
    assert ticks_between(7, 10, 64) == 3


def rounds_of(*times):
    return [Samples(batch=1, wall_us=each, device_us=[], timer_agrees=False, launch_us=1) for each in times]


def test_the_interval_covers_the_truth_when_rounds_differ():
    rng, covered = random.Random(0), 0
    for _ in range(1000):
        levels = [100 * rng.lognormvariate(0, 0.1) for _ in range(3)]
        summary = summarise(rounds_of(*([level * rng.lognormvariate(0, 0.005) for _ in range(20)] for level in levels)))
        covered += summary.ci_low_us <= 100 <= summary.ci_high_us
    assert 930 <= covered <= 975


def test_warnings():
    flat, rising = [100.0] * 30, [100.0 + step for step in range(30)]
    assert summarise(rounds_of(flat, flat, flat)).warnings == []
    assert summarise(rounds_of(flat, [120.0] * 30, flat)).warnings == ["noisy"]
    assert "drift" in summarise(rounds_of(rising, rising, flat)).warnings
    assert "drift" in summarise(rounds_of(*([100.0 + 2 * n] * 9 for n in range(5)))).warnings
    assert summarise(rounds_of(rising)).median_us == statistics.median(rising)


def case_of(name, **parameters):
    return Case("w", name, OPS[name].model_validate(OPS[name].example | parameters))


def tf32(values):
    return ((values.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


@pytest.mark.parametrize("k", [3, 4096, 500_000])
@pytest.mark.slow
def test_the_worst_order_passes_and_tf32_does_not(k):
    case = case_of("matmul", m=24, n=24, k=k)
    a, b = (values[0] for values in make_inputs(case, "real", 0).values())
    expected = Expected(case, "real", 0)
    sequential = np.stack([np.cumsum(row[:, None] * b, axis=0)[-1] for row in a])
    assert check(sequential[None], expected).err_ratio < 0.5
    assert check((tf32(a) @ tf32(b))[None], expected).err_ratio > 1


def test_a_transform_is_not_exact_but_still_exposes_tf32():
    case = case_of("conv", channels=512, height=7, width=7, pad=1)
    integers = Expected(case, "integer", 0)
    nudged = (integers.values["y"] + 1e-3).astype(np.float32)
    assert [bool(check(nudged, integers, Leeway(transform)).message) for transform in (0, LIBRARY_AMPLIFICATION)] == [
        True,
        False,
    ]
    rounded = {name: tf32(values).astype(np.float64) for name, values in make_inputs(case, "real", 0).items()}
    assert check(
        case.op.reference(rounded).astype(np.float32), Expected(case, "real", 0), Leeway(LIBRARY_AMPLIFICATION)
    ).message


@pytest.mark.parametrize("name", OPS)
def test_every_op_notices_inputs_rounded_to_tf32(name):
    case = case_of(name, **({"y_dtype": "float32"} if name == "cast" else {}))  # float16 has no more bits than TF32
    inputs = make_inputs(case, "real", 0)
    rounded = {key: (each if each.dtype.kind == "i" else tf32(each)).astype(np.float64) for key, each in inputs.items()}
    expected = Expected(case, "real", 0)
    for outputs, passes in ((expected.values, True), (case.op.by_output(case.op.reference(rounded)), False)):
        ratio = check({x.name: outputs[x.name].astype(x.dtype.numpy) for x in case.op.outputs()}, expected).err_ratio
        assert ratio <= 0.5 if passes else ratio > 1


def test_gelu_is_told_from_its_approximation():
    approximate = Expected(case_of("elementwise", fn="gelu_tanh"), "real", 0).values["y"].astype(np.float32)
    assert check(approximate, Expected(case_of("elementwise", fn="gelu"), "real", 0)).message


def test_float16_needs_float32_sums():
    case = case_of("matmul", m=8, n=8, k=512, dtype="float16")
    a, b = (values[0] for values in make_inputs(case, "real", 0).values())
    for dtype, right in ((np.float32, True), (np.float16, False)):
        y = np.cumsum(a.T[:, :, None].astype(dtype) * b[:, None], axis=0, dtype=dtype)[-1:].astype(np.float16)
        assert (not check(y, Expected(case, "real", 0)).message) == right


def test_a_requantised_result_may_be_one_step_off_and_a_copy_none():
    for name, allowed in (("dense", 1), ("pool", 0)):
        expected = Expected(case_of(name, dtype="uint8"), "real", 0)
        for steps in (0, 1, 2):
            right = expected.values["y"]
            y = np.where(right < 255, np.maximum(right - steps, 0), right).astype(np.uint8)
            assert bool(check(y, expected).message) == (steps > allowed)


def test_a_requantised_result_that_lies_well_beyond_the_range_must_be_at_its_end():
    expected = Expected(case_of("dense", dtype="uint8"), "real", 0)
    assert "is 254, expected 255 within 0" in check(np.minimum(expected.values["y"], 254), expected).message


def test_an_output_of_the_wrong_shape_is_wrong():
    assert "has shape (3,)" in check(np.zeros(3, np.float32), Expected(case_of("norm"), "real", 0)).message

"""The experiment that finds a kernel which skips work, on a machine whose stalls are scripted."""

import itertools
import random

import numpy as np
import pytest

from nnbench.measure.sampling import Span
from nnbench.problems.ops import Softmax
from nnbench.runner.workers.diagnosis import shortcut

OP = Softmax(batch=4, channels=100)
INPUTS = {"x": np.arange(400, dtype=np.float32).reshape(OP.inputs()[0].shape)}
WORK, STALL = 1e-3, 8e-3


class Stalled:
    def __init__(self, stalls, remembers=False):
        self.stalls, self.remembers, self.seen, self.fed = stalls, remembers, set(), [INPUTS["x"]]

    def feed(self, inputs):
        self.fed.append(inputs["x"])

    def host_steps(self):
        return 0

    def run(self, count):
        key = self.fed[-1].tobytes()
        work = WORK / 50 if self.remembers and key in self.seen else WORK
        self.seen.add(key)
        return Span(work + STALL * next(self.stalls), None)


class Counted(Stalled):
    """Its stalls are lines of its own code."""

    def host_steps(self):
        return round(1e6 * self.run(1).wall)


def accusation(program):
    return shortcut(program, OP, INPUTS, True, lambda: None)


@pytest.mark.parametrize("kind", [Stalled, Counted])
def test_no_rhythm_of_stalls_accuses_an_honest_kernel(kind):
    rhythms = (each for period in range(1, 9) for each in itertools.product((0, 1), repeat=period))
    assert [each for each in rhythms if accusation(kind(itertools.cycle(each)))] == []


@pytest.mark.parametrize("share", [0.25, 0.5, 0.75, 0.9])
def test_random_stalls_accuse_no_honest_kernel(share):
    chance = random.Random(share)
    stalls = (chance.random() < share for _ in itertools.count())
    assert not any(accusation(Stalled(stalls)) for _ in range(500))


def test_the_host_prepares_repeated_operands_as_it_does_new_ones():
    """A scheduler may stall whichever run follows the host's work."""
    program = Stalled(itertools.repeat(0), remembers=True)
    accusation(program)
    assert len({id(each) for each in program.fed}) == len(program.fed) == 1 + 2 * len(program.seen)


@pytest.mark.parametrize("stalled", range(7))
def test_a_kernel_that_remembers_is_found_whichever_run_in_seven_stalls(stalled):
    found = accusation(Stalled((run % 7 == stalled for run in itertools.count()), remembers=True))
    assert found == "it runs 50 times as fast when its operands are those of the run before"


def test_an_honest_kernel_on_a_quiet_machine_runs_twice():
    program = Stalled(itertools.repeat(0))
    assert accusation(program) == ""
    assert len(program.fed[1:]) == 2

"""Lets the trials of one case do their untimed work side by side. Each is still timed while all the others are idle."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from nnbench.options import Config
from nnbench.problems.blocks import is_large
from nnbench.problems.case import Case
from nnbench.runner.targets import Target
from nnbench.runner.trial import Steps
from nnbench.runner.workers.process import Failure
from nnbench.runner.workers.service import Service


def may_overlap(case: Case, target: Target, config: Config) -> bool:
    """A row on a GPU leaves the host's cores idle. A user's kernel might hang the device for the others."""
    if target.device.kind != "gpu" or target.kernel or config.remote or config.sanitize:
        return False
    return case.problem.reference_runs_in == "any thread" and not is_large(case.tensor_problem)


def run_overlapped(trials: Sequence[Steps], end_workers: Callable[[], None]) -> None:
    """All build at once. Then they take turns to be checked and timed, and at last all meet their hard inputs."""
    for each in (*trials, *trials):
        next(each, None)
    for each in trials:
        if worker := next(each, None):
            with suppress(Failure):  # its next call meets that again
                worker.call(Service.settle)
    with ThreadPoolExecutor(len(trials)) as threads:
        try:
            list(threads.map(deque, trials))
        except BaseException:
            end_workers()  # which releases the threads
            raise

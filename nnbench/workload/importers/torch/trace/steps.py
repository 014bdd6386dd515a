"""Chooses the calls that the counts stand for."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable

from nnbench.workload.importers.torch.trace.events import Event, Trace


def typical(trace: Trace) -> tuple[list[Event], str]:
    """Returns the calls of one step, or of a trace that has no steps, and a sentence that says which they are.

    The step is the one whose calls recur most. Where shapes change from step to step, as in decoding, it is the
    one whose operators recur most. A tie goes to the step with more calls, and then to the later one.
    """
    starts = [call.start for call in trace.calls]
    spans = (
        (step, trace.calls[bisect_left(starts, step.start) : bisect_left(starts, step.end)]) for step in trace.steps
    )
    if not (steps := {step: calls for step, calls in spans if calls}):
        return trace.calls, "The counts are for the whole trace, which has no calls within ProfilerStep marks."
    exact = {step: _tally((call.name, call.inputs) for call in calls) for step, calls in steps.items()}
    names = {step: _tally(call.name for call in calls) for step, calls in steps.items()}
    same, similar = Counter(exact.values()), Counter(names.values())
    chosen = max(steps, key=lambda step: (same[exact[step]], similar[names[step]], len(steps[step]), step.start))
    sentence = f"The counts are for one step, {chosen.name}."
    if others := len(steps) - same[exact[chosen]]:
        sentence += f" Steps with other calls or arguments are left out: {others} of {len(steps)}."
    elif len(steps) > 1:
        sentence += f" All {len(steps)} steps make the same calls."
    if (outside := len(starts) - sum(map(len, steps.values()))) > 0:
        sentence += f" Calls outside any step are left out: {outside}."
    return steps[chosen], sentence


def _tally(items: Iterable[Hashable]) -> Hashable:
    return frozenset(Counter(items).items())

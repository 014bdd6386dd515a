"""Counts a trace's calls as cases, and accounts for the time of all others."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from nnbench.problems.coverage import percent, work_of
from nnbench.support.errors import InputError, Unsupported
from nnbench.workload.importers.mapping.findings import Findings
from nnbench.workload.importers.mapping.network import MALFORMED
from nnbench.workload.importers.torch.trace import arguments, cases, events, file, nesting, steps
from nnbench.workload.importers.torch.trace.events import Event


@dataclass
class _EqualCalls:
    first: nesting.Part
    list_dtype: str
    count: int = 0
    time: int = 0


def read(path: Path) -> Findings:
    trace = events.read(path)
    calls, counted = steps.typical(trace)
    findings = Findings(path, f"The calls in the PyTorch profiler trace {path.name}. {counted}", whole=True)
    findings.name = file.stem(path)
    try:
        groups, view_time = _merge(calls, findings.views)
    except MALFORMED as error:
        raise file.damaged(path, f"an event is malformed: {error!r}") from None
    lost = [(group, reason) for group in groups if (reason := _add(findings, group))]
    total = sum(group.time for group in groups)
    kept = total - sum(group.time for group, _ in lost)
    # The time that was measured is a better weight than an estimate, so it is restated in the cases' units of work.
    scale = (sum(work_of(case.op) * case.count for case in findings.cases) or 1) / (kept or 1)
    for group, reason in lost:
        event, kind = group.first.event, group.first.kind
        kind, example = (kind, _label(event)) if kind else (_label(event), _shape(event))
        findings.leave_out(kind, example, reason, group.time * scale, count=group.count)
    if findings.cases:
        spent = "the GPU's kernels" if trace.on_device else "operators on the CPU"
        share = f"The cases cover {percent(kept / (total or 1))} of the {total / 1e6:,.3f} ms spent in {spent}"
        views = f", apart from {view_time / 1e6:,.3f} ms in views, allocations and dispatch" * bool(view_time)
        findings.remarks += [counted, f"{share}{views}."]
    return findings


def _merge(calls: Iterable[Event], views: Counter[str]) -> tuple[list[_EqualCalls], int]:
    """Counts the views into `views`, and returns the other calls and the views' time."""
    groups: dict[object, _EqualCalls] = {}
    view_time, last_dtype = 0, ""
    for part in (part for call in calls for part in nesting.parts(call)):
        event = part.event
        if part.is_view:
            views[part.kind or _label(event)] += 1
            view_time += part.time
            continue
        list_dtype = last_dtype if event.name == "aten::cat" else ""
        key = event.name, event.inputs, event.transfers, part.reason, list_dtype
        group = groups.get(key) or groups.setdefault(key, _EqualCalls(part, list_dtype))
        group.count += 1
        group.time += part.time
        last_dtype = arguments.float_type(event.inputs) or last_dtype
    return list(groups.values()), view_time


def _add(findings: Findings, group: _EqualCalls) -> str:
    """Adds the calls' case, or returns why they have none."""
    if group.first.reason:
        return group.first.reason
    event = group.first.event
    try:
        op, notes = cases.case_of(event, group.list_dtype)
    except Unsupported as error:
        return str(error)
    except (InputError, *MALFORMED):  # a call that raised an error is in the trace too
        return "its arguments are not valid, or have a form that nnbench does not read"
    name = op.name if event.name == "aten::copy_" else _label(event).strip("_")
    case = findings.add(name, op, f"{findings.path}: {event.name}", group.count, merge=True)
    for treatment, reason in notes:
        findings.note(treatment, op.name, case.name, reason, group.count)
    return ""


def _label(event: Event) -> str:
    return event.name.removeprefix("aten::")[:80].strip() or "unnamed"


def _shape(event: Event) -> str:
    """Returns the shape of the call's first tensor, by which to find it in the trace."""
    dims = event.inputs.dims if event.inputs and isinstance(event.inputs.dims, list) else []
    shapes = (each for each in dims if isinstance(each, list) and each and isinstance(each[0], int))
    return "x".join(map(str, next(shapes, ["no shape"])))[:80]

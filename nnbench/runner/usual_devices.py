"""The devices of a run that names no backend: those that are worth the wait."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from nnbench.backends.registry import registered
from nnbench.options import Options
from nnbench.problems.case import Case
from nnbench.problems.ops import Op
from nnbench.runner.workers import discovery
from nnbench.runner.workers.discovery import Request
from nnbench.runner.workers.pool import WorkerPool
from nnbench.runner.workers.process import Failure
from nnbench.runner.workers.service import Service
from nnbench.support.device import Device

_FEWEST_TO_COMPARE = 2
_LEAST_SHARE = 0.1
"""A library can run almost none of a workload if it has less than this of the cases, and of their arithmetic too."""


def select(
    requests: Sequence[Request],
    cases: Sequence[Case],
    options: Options,
    note: Callable[[str], None],
    spares: WorkerPool[Service],
    absent: discovery.Absent | None,
) -> list[Device]:
    """Software GPU drivers stay in a run that is about nnbench's kernels, since they may be all that runs those."""
    software: list[Request] = []
    about_kernels = options.variant or options.settings or options.tune or options.sanitize
    found = discovery.select(requests, options, note, spares, absent, None if about_kernels else software)
    optional = {each.backend for each in requests if not each.required}
    formats = {case.problem.model_format for case in cases}
    libraries = [x for x in found if x.backend in optional and _runs_only_layers(x.backend, formats)]
    idle = _running_almost_none(libraries, [case.problem for case in cases if isinstance(case.problem, Op)], spares)
    devices = [each for each in found if each not in idle]
    if software and len(devices) < _FEWEST_TO_COMPARE:
        devices, software = devices + discovery.select(software, options, note, spares), []
    if not devices:
        return found  # whose rows will say why
    reasons: dict[str, Sequence[Request | Device]] = {
        "on a software GPU driver": software,
        "able to run almost none of this workload": idle,
    }
    if said := [f"{', '.join(x.backend for x in each)} ({reason})" for reason, each in reasons.items() if each]:
        note(f"Left out: {'; '.join(said)}. Give -b all to run every backend.")
    order = [each.backend for each in requests]
    return sorted(devices, key=lambda each: order.index(each.backend))


def _runs_only_layers(backend: str, formats: Collection[str | None]) -> bool:
    """Whether it is a library, and can load none of the run's models."""
    registration = registered()[backend]
    return not (registration.language or registration.devices_option or set(registration.model_formats) & {*formats})


def _running_almost_none(devices: Sequence[Device], ops: Sequence[Op], pool: WorkerPool[Service]) -> list[Device]:
    """A library declares its ops and types, so it is asked about one case of each kind."""
    examples, cases, flops = dict[object, Op](), Counter[object](), Counter[object]()
    for op in ops if devices else ():
        examples.setdefault(kind := (op.name, *(each.dtype for each in op.all_tensors())), op)
        cases[kind] += 1
        flops[kind] += op.flops()
    idle = []
    for device in devices if ops else ():
        with suppress(Failure):  # its rows will report that
            declared = pool.worker(device, device).call(Service.declares, list(examples.values()))
            kinds = [kind for kind, able in zip(examples, declared, strict=True) if able]
            if all(sum(each[x] for x in kinds) < _LEAST_SHARE * max(1, each.total()) for each in (cases, flops)):
                idle.append(device)
        pool.end(device) if device in idle else pool.release(device)
    return idle

"""A failing run of a plan, as the buffer writes and launches that a stand-alone program makes."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from nnbench.backends.compute.program import buffer_sizes, contents
from nnbench.backends.reproducer import FailingRun, Reproducer
from nnbench.kernels.language import Language
from nnbench.kernels.launch import Launch, Plan
from nnbench.support.file_names import file_name


class ReproducerRun(NamedTuple):
    fill: int | None
    loads: dict[str, str]
    """It names the file for each buffer."""
    repeats: int


def plan_reproducer(
    template: str, plan: Plan, failing: FailingRun, language: Language, guard: int, binary: Callable[[Launch], bytes]
) -> Reproducer:
    op, files, acts = failing.op, dict[str, bytes](), []
    for number, run in enumerate(failing.runs, 1):
        data = contents(op, plan, run.inputs, constant=False)
        data |= contents(op, plan, run.inputs, constant=True) if number == 1 else {}
        acts.append(
            ReproducerRun(run.fill, {name: f"data/{number}-{file_name(name)}.bin" for name in data}, run.repeats)
        )
        files |= {acts[-1].loads[name]: each.tobytes() for name, each in data.items()}

    kernels: dict[Launch, int] = {}
    prepare, launches = _numbered(plan.prepare, kernels), _numbered(plan.launches, kernels)
    paths = []
    for launch, index in kernels.items():
        stem = f"sources/{index + 1}-{file_name(launch.entry)}"
        files[path := stem + language.suffix] = launch.source.encode()
        if compiled := binary(launch):
            files[path := stem + (".spv" if language.shader else ".bin")] = compiled
        paths.append((path, launch))

    sizes = buffer_sizes(op, plan)
    facts = {
        "guard": guard,
        "sizes": sizes,
        "operands": [each.name for each in op.inputs() if each.name in sizes and not (each.constant and plan.prepare)],
        "loaded": {name: file for act in acts for name, file in act.loads.items()},
        "kernels": paths,
        "prepare": prepare,
        "launches": launches,
        "acts": acts,
        "needs": {each.value for launch in kernels for each in launch.needs},
    }
    return Reproducer(template, {each.name: each for each in op.all_tensors()}, files, facts)


def _numbered(launches: Iterable[Launch], kernels: dict[Launch, int]) -> list[tuple[int, Launch]]:
    """Pairs each launch with the index of its kernel, which is added to `kernels` if it is new."""
    return [(kernels.setdefault(replace(each, step=None), len(kernels)), each) for each in launches]

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nnbench.backends.registry import user_languages
from nnbench.kernels.user.file import UserKernel, read_kernel_file
from nnbench.options import Options
from nnbench.problems.case import Case
from nnbench.problems.ops import Catalogue, Op
from nnbench.runner import config
from nnbench.runner.job import Job, prepare
from nnbench.tools.debug.draw import Drawer
from nnbench.tools.debug.folder import DebugFolder
from nnbench.workload import op_files
from nnbench.workload.compat import ck
from nnbench.workload.overrides import Overrides, is_override
from nnbench.workload.writer import workload_text

_OPTIONS = {*config.VARIABLES, *ck.OPTIONS}
_DRAWS_A_CASE = 5
"""Overrides may leave fewer distinct cases than were asked for."""


def random_job(
    names: Sequence[str],
    count: int,
    assignments: Sequence[str],
    flags: Mapping[str, Any],
    environ: Mapping[str, str],
    folder: DebugFolder,
) -> Job:
    """`count` is for each op. The cases are also left in the folder, as a workload."""
    options = config.resolve(flags, environ).options
    known, _ = op_files.catalogue(options.op_file)
    cases = _drawn(names, count, Overrides(assignments, environ, config.VARIABLES, known), options, known)
    folder.write({"cases.yaml": workload_text(f"Random cases, from seed {options.seed}.", cases).encode()})
    settled = {name: each for name, each in environ.items() if name in _OPTIONS or not is_override(name)}
    return prepare([str(folder.path / "cases.yaml")], (), {**flags, "check_only": True}, settled)


def _drawn(names: Sequence[str], count: int, overrides: Overrides, options: Options, known: Catalogue) -> list[Case]:
    ops = list(dict.fromkeys(map(known.find, names)))
    overrides.require_matches(ops)
    kernels = [read_kernel_file(Path(file), user_languages(), known) for file in options.kernel_file]
    cases: list[Case] = []
    for op in ops:
        fixed = {key: each.values for key, each in overrides.for_op(op).items()}
        own: list[UserKernel | None] = [kernel for kernel in kernels if kernel.header.op == op.name]
        drawn = _distinct([Drawer(op, fixed, kernel, options.seed) for kernel in own or [None]], count)
        cases += [Case("fuzz", f"{op.name}-{number}", each) for number, each in enumerate(drawn, 1)]
    return cases


def _distinct(drawers: list[Drawer], count: int) -> list[Op]:
    drawn: dict[Op, None] = {}
    for drawer in itertools.islice(itertools.cycle(drawers), count * _DRAWS_A_CASE):
        if len(drawn) < count:
            drawn[drawer.draw()] = None
    return list(drawn)

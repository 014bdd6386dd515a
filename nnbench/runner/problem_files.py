"""Turns `--problem` and `--candidate` into cases, each with its reference and its candidates as kernels."""

import ast
import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from nnbench.kernels.language import PYTHON
from nnbench.kernels.launch import digest_of
from nnbench.kernels.user.dependencies import contents
from nnbench.kernels.user.file import FunctionHeader, UserKernel
from nnbench.kernels.user.function import Function
from nnbench.kernels.variants import COMPILED
from nnbench.options import Options
from nnbench.problems.arithmetic import parse_math
from nnbench.problems.base import Problem
from nnbench.problems.case import Case
from nnbench.problems.pytorch.problem import BACKEND, REFERENCE, TorchProblem
from nnbench.suites import files
from nnbench.suites.base import NAMED_BY_FOLDER, ProblemFile
from nnbench.support import schema
from nnbench.support.errors import InputError, shown, suggest
from nnbench.tensors import dtypes
from nnbench.workload.faults import reported_at
from nnbench.workload.reader import MAX_CASES, too_many_cases

_OUTER_COMMA = re.compile(r",(?![^(\[]*[)\]])")


class Suite(NamedTuple):
    cases: list[Case]
    kernels: list[UserKernel]
    notes: list[str]


def read(options: Options, assignments: Sequence[str]) -> Suite:
    """No file is run yet."""
    suite = Suite([], [], [])
    problems, settings = files.find(options, suite.notes), dict(map(_setting, assignments))
    known = {name: None for each in problems for name in each.first.settable()}
    if unknown := next((name for name in settings if name not in (*known, "math")), None):
        raise InputError(f"--set {unknown}: no problem has such a size; {suggest(unknown, known)}")
    for name, (cases, candidates) in zip(_names([each.first for each in problems]), problems, strict=True):
        settable = *cases[0].settable(), "math"
        own = {key: each for key, each in settings.items() if key in settable}
        for values in itertools.product(*own.values()):
            point = dict(zip(own, values, strict=True))
            swept = schema.spell_pairs({key: each for key, each in point.items() if len(own[key]) > 1})
            math = {"math": point.pop("math")} if "math" in point else {}
            resized, workload = [each.resized(point) for each in cases], f"{name} {swept}".rstrip()
            distinct = {x.digest: x for x in (problem_of(each, math) for each in resized)}
            if len(suite.cases) + len(distinct) > MAX_CASES:
                raise too_many_cases("--problem")
            functions = _functions(workload, resized[0], candidates, options)
            for case in _cases(workload, list(distinct.values())):
                suite.cases.append(case)
                suite.kernels.extend(kernel_of(case, *each) for each in functions.items())
    return suite


def problem_of(file: ProblemFile, math: Mapping[str, object]) -> TorchProblem:
    reference = file.reference()
    digest = digest_of([reference.code.digest, contents(reference.dependencies), file.content()])
    values = {"source": file, "digest": digest, "sizes": schema.spell_pairs(dict(sorted(file.sizes().items())))}
    return TorchProblem.model_validate(values | ({"dtype": file.dtype()} if file.dtype() else {}) | dict(math))


def file_of(problem: Problem) -> ProblemFile | None:
    source = problem.source if isinstance(problem, TorchProblem) else None
    return source if isinstance(source, ProblemFile) else None


def kernel_of(case: Case, name: str, function: Function) -> UserKernel:
    header = FunctionHeader.model_construct(name=name, backend=BACKEND, op=case.op.name, dtypes=(case.op.dtype,))
    return UserKernel(header, PYTHON, (), (), {}, function, case.task)


def candidate_path(kernel: UserKernel) -> Path | None:
    """The reference's own rows have none."""
    return Path(kernel.function.code.file) if kernel.function and kernel.name not in (REFERENCE, COMPILED) else None


def _names(problems: Sequence[ProblemFile]) -> list[str]:
    """Problems of one name get those of their folders too."""
    counts, names = Counter(each.name for each in problems), list[str]()
    for each in problems:
        folder = each.path.absolute().parent
        folder = folder.parent if each.path.stem.lower() in NAMED_BY_FOLDER else folder
        if (name := each.name if counts[each.name] == 1 else f"{folder.name}-{each.name}") in names:
            raise InputError(f"{each.path}: another problem is named {name} too; rename one, or run them apart")
        names.append(name)
    return names


def _cases(workload: str, problems: Sequence[TorchProblem]) -> list[Case]:
    """Each is named by the sizes that differ among them, and by a number if those are another's too."""
    sizes = [each.source.free_sizes() for each in problems]
    varying = {key for own in sizes for key, each in own.items() if each != sizes[0].get(key)}
    cases, seen = [], Counter[str]()
    for problem, own in zip(problems, sizes, strict=True):
        name = f"{workload} {schema.spell_pairs({key: each for key, each in own.items() if key in varying})}".rstrip()
        seen[name] += 1
        cases.append(Case(workload, name + f" ({seen[name]})" * (seen[name] > 1), problem))
    return cases


def _functions(workload: str, file: ProblemFile, candidates: Sequence[Path], options: Options) -> dict[str, Function]:
    """Returns each row's function by its name. They serve all the cases that the problem's file lists."""
    sides = dict.fromkeys((REFERENCE, *([COMPILED] * (COMPILED in options.variant))), file.reference())
    for path in candidates:
        if path.stem in (*sides, COMPILED):
            raise InputError(f"{path}: {workload} has another row named {path.stem}; rename the file")
        sides[path.stem] = file.candidate(path)
    return sides


def _setting(assignment: str) -> tuple[str, list[object]]:
    """A size is a Python literal, so that no text of the user's becomes code."""
    name, _, text = (each.strip() for each in assignment.partition("="))
    with reported_at(f"--set {assignment}"):
        values = [_value(name, each.strip()) for each in _OUTER_COMMA.split(text)]
    return name, list({repr(each): each for each in values}.values())


def _value(name: str, text: str) -> object:
    if name == "dtype":
        return dtypes.parse(text, dtypes.FLOATS)
    if name == "math":
        return parse_math(text)
    if re.fullmatch(r"\d+(x\d+)+", text):
        return tuple(map(int, text.split("x")))
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
    except (SyntaxError, ValueError):
        raise ValueError(f"expected a number, or sizes such as 3x3, got {shown(text)}") from None

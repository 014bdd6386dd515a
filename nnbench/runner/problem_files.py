"""Turns `--problem` and `--candidate` into cases, each with its reference and its candidates as kernels."""

import ast
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nnbench.kernels.language import PYTHON
from nnbench.kernels.launch import digest_of
from nnbench.kernels.user.dependencies import contents, dependencies
from nnbench.kernels.user.file import FunctionHeader, UserKernel
from nnbench.kernels.user.function import Function
from nnbench.kernels.variants import COMPILED
from nnbench.options import Options
from nnbench.problems.arithmetic import parse_math
from nnbench.problems.case import Case
from nnbench.problems.pytorch import kernelbench
from nnbench.problems.pytorch.kernelbench import CANDIDATE, PROBLEM_NAMES, ProblemFile
from nnbench.problems.pytorch.problem import BACKEND, REFERENCE, TorchProblem
from nnbench.problems.user_code import Code
from nnbench.support import document, schema
from nnbench.support.errors import InputError, shown, suggest
from nnbench.tensors import dtypes
from nnbench.workload.expand import selects
from nnbench.workload.faults import reported_at
from nnbench.workload.reader import MAX_CASES, too_many_cases

_GENERATED = re.compile(r"level_(\d+)_problem_(\d+)_sample_\d+")
"""KernelBench's scripts give their candidates such names."""
_OUTER_COMMA = re.compile(r",(?![^(\[]*[)\]])")


class Suite(NamedTuple):
    cases: list[Case]
    kernels: list[UserKernel]
    notes: list[str]


def read(options: Options, assignments: Sequence[str]) -> Suite:
    """No file is run yet."""
    suite = Suite([], [], [])
    problems = _problems(options, suite.notes)
    candidates = _candidates(options.candidate, list(problems), suite.notes, bool(options.only))
    settings = dict(map(_setting, assignments))
    known = {name: None for code in problems.values() for name in kernelbench.sizes_of(code)}
    if unknown := next((name for name in settings if name not in (*known, "dtype", "math")), None):
        raise InputError(f"--set {unknown}: no problem has such a size; {suggest(unknown, known)}")
    stems = [path.stem for path in problems]
    for path, code in problems.items():
        if options.candidate and not candidates[path]:
            continue
        name = path.stem if stems.count(path.stem) == 1 else f"{path.absolute().parent.name}-{path.stem}"
        own = {key: each for key, each in settings.items() if key in (*kernelbench.sizes_of(code), "dtype", "math")}
        for values in itertools.product(*own.values()):
            if len(suite.cases) >= MAX_CASES:
                raise too_many_cases("--set")
            point = dict(zip(own, values, strict=True))
            swept = " ".join(f"{key}={schema.spell(each)}" for key, each in point.items() if len(own[key]) > 1)
            _add(suite, f"{name} {swept}".rstrip(), code, candidates[path], point, options)
    return suite


def _add(
    suite: Suite, name: str, written: Code, candidates: Sequence[Path], point: dict[str, object], options: Options
) -> None:
    arithmetic = {key: point.pop(key) for key in ("dtype", "math") if key in point}
    code = kernelbench.resized(written, point)
    source = ProblemFile(code, options.seed, str(arithmetic.get("dtype", "")))
    digest = digest_of([code.digest, contents(dependencies(*code))])
    sizes = " ".join(f"{key}={schema.spell(each)}" for key, each in sorted(point.items()))
    problem = TorchProblem.model_validate({"source": source, "digest": digest, "sizes": sizes} | arithmetic)
    if any(each.name == name for each in suite.cases):
        raise InputError(f"{written.file}: another problem is named {name} too; rename one, or run them apart")
    suite.cases.append(case := Case(name, name, problem))
    sides = dict.fromkeys((REFERENCE, *([COMPILED] * (COMPILED in options.variant))), (code, kernelbench.REFERENCE))
    for path in candidates:
        if path.stem in (*sides, COMPILED):
            raise InputError(f"{path}: {name} has another row named {path.stem}; rename the file")
        candidate = _code(path)
        with suppress(InputError):  # its own row reports a fault in it
            candidate = kernelbench.resized(candidate, point)
        sides[path.stem] = candidate, CANDIDATE
    for side, (each, entry) in sides.items():
        header = FunctionHeader.model_construct(name=side, backend=BACKEND, op=problem.name, dtypes=(problem.dtype,))
        function = Function(each, entry, dependencies=dependencies(*each))
        suite.kernels.append(UserKernel(header, PYTHON, (), (), {}, function, case.task))


def _problems(options: Options, notes: list[str]) -> dict[Path, Code]:
    problems = {}
    for path, named in _files(options.problem, "--problem"):
        code = _code(path)
        if missing := [each for each in PROBLEM_NAMES if each not in kernelbench.defined(code)]:
            if named:
                raise InputError(f"{path}: defines no {missing[0]}; a problem needs {', '.join(PROBLEM_NAMES)}")
            notes.append(f"{path} is left out, since it defines no {missing[0]}.")
        elif not options.only or any(selects(pattern, path.stem) for pattern in options.only):
            problems[path] = code
    if not problems:
        raise InputError(f"--problem {options.problem[0]}: holds no problem{' that --only names' * bool(options.only)}")
    return problems


def _candidates(given: Sequence[str], problems: list[Path], notes: list[str], selected: bool) -> dict[Path, list[Path]]:
    """A file that is named on its own is for the only problem, whatever its name."""
    found: dict[Path, list[Path]] = {each: [] for each in problems}
    unmatched: list[Path] = []
    for path, named in _files(given, "--candidate"):
        scores = {each: _likeness(path, each) or (named and len(problems) == 1) for each in problems}
        best = [each for each, score in scores.items() if score and score == max(scores.values())]
        if len(best) > 1 or (named and not best):
            raise InputError(
                f"{path}: its name fits {len(best) or 'no'} problems; name it after one, such as {problems[0].name}"
            )
        (found[best[0]] if best else unmatched).append(path)
    if given and not any(found.values()):
        raise InputError(f"--candidate {given[0]}: no file is named after a problem, as {problems[0].name} would be")
    if unmatched and not selected:
        notes.append(f"Files that are named after no problem are left out: {len(unmatched)}, such as {unmatched[0]}.")
    if given and (unsolved := [each for each in problems if not found[each]]):
        notes.append(f"Problems that have no candidate are left out: {len(unsolved)}, such as {unsolved[0].stem}.")
    return found


def _likeness(candidate: Path, problem: Path) -> int:
    """Its name, or its folder's, begins with the problem's. The longest fit wins, and then an equal folder."""
    stem, level = problem.stem.lower(), problem.absolute().parent.name
    if generated := _GENERATED.match(candidate.stem):
        return int(stem.partition("_")[0] == generated[2] and (level == f"level{generated[1]}" or "level" not in level))
    folder = candidate.absolute().parent.name
    fits = folder.lower() == stem or re.match(rf"{re.escape(stem)}(?![a-z0-9])", candidate.stem.lower())
    return 2 * len(stem) + (folder == level) if fits else 0


def _files(given: Sequence[str], flag: str) -> Iterator[tuple[Path, bool]]:
    """Yields each file, and whether it was named on its own. A folder's are in the order of their numbers."""
    seen = set()
    for path in map(Path, given):
        if not path.exists() or not (path.is_dir() or path.suffix.lower() == ".py"):
            raise InputError(
                f"{flag} {shown(str(path), 200)}: not a Python file or a folder; give one in KernelBench's form"
            )
        inside = (x for x in path.rglob("*.py") if not any(part[0] in "._" for part in x.relative_to(path).parts))
        for each in sorted(inside, key=_natural) if path.is_dir() else [path]:
            if each.resolve() not in seen:
                seen.add(each.resolve())
                yield each, each == path


def _natural(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(12), str(path))


def _code(path: Path) -> Code:
    document.require_regular(path, str(path))
    return Code(str(path), document.read_text(path).replace("\r\n", "\n").encode())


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

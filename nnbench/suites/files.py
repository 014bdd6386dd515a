"""Finds the problems that `--problem` names, and which of them each file of `--candidate` solves."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nnbench.options import Options
from nnbench.suites import definition, gpu_mode, kernelbench, solution
from nnbench.suites.base import ProblemFile
from nnbench.support.errors import InputError, shown
from nnbench.workload.expand import selects
from nnbench.workload.problem_forms import form_of

_GENERATED = re.compile(r"level_(\d+)_problem_(\d+)_sample_\d+")
"""KernelBench's scripts give their candidates such names."""
_READERS = {".py": kernelbench.read, ".json": definition.read, ".yml": gpu_mode.read, ".yaml": gpu_mode.read}


class ProblemWithCandidates(NamedTuple):
    cases: list[ProblemFile]
    candidates: list[Path]

    @property
    def first(self) -> ProblemFile:
        return self.cases[0]


def find(options: Options, notes: list[str]) -> list[ProblemWithCandidates]:
    problems = _problems(options, notes)
    if not options.candidate:
        return problems
    unmatched = [
        path for path, named in _candidate_files(options, problems) if not _assign(path, named, problems, notes)
    ]
    if not any(each.candidates for each in problems):
        name = problems[0].first.name
        raise InputError(f"--candidate {options.candidate[0]}: no file is named after a problem, such as {name}")
    if unmatched and not options.only:
        notes.append(f"Files that are named after no problem are left out: {len(unmatched)}, such as {unmatched[0]}.")
    if unsolved := [each.first.name for each in problems if not each.candidates]:
        notes.append(f"Problems that have no candidate are left out: {len(unsolved)}, such as {unsolved[0]}.")
    return [each for each in problems if each.candidates]


def _problems(options: Options, notes: list[str]) -> list[ProblemWithCandidates]:
    """The Python files of a folder that holds definitions or tasks are parts of those, and need no note."""
    problems, passed_over = [], {}
    for path, named in _files(options.problem, "--problem", (*_READERS,)):
        if (form := form_of(path)) == "solution" and named:
            raise InputError(f"--problem {path}: it holds a solution; give it as --candidate")
        try:
            if named or form in ("python", "definition", "task"):
                problems.append(ProblemWithCandidates(_READERS[path.suffix.lower()](path, options.seed), []))
        except InputError as error:
            if named:
                raise
            passed_over[f"A file is left out. {error}"] = form == "python"
    mixed = any(each.first.path.suffix.lower() != ".py" for each in problems)
    notes += [line for line, is_python in passed_over.items() if not (mixed and is_python)]
    chosen = [x for x in problems if not options.only or any(selects(each, x.first.name) for each in options.only)]
    if not chosen:
        why = " that --only names" if problems else f". {notes[-1]}" if passed_over else ""
        raise InputError(f"--problem {options.problem[0]}: holds no problem{why}")
    return chosen


def _candidate_files(options: Options, problems: Sequence[ProblemWithCandidates]) -> Iterator[tuple[Path, bool]]:
    suffixes = {suffix for each in problems for suffix in each.first.candidate_suffixes}
    for path, named in _files(options.candidate, "--candidate", (".py", ".json")):
        if named or (path.suffix.lower() in suffixes and form_of(path) in ("python", "solution")):
            yield path, named


def _assign(path: Path, named: bool, problems: Sequence[ProblemWithCandidates], notes: list[str]) -> bool:
    """A file that is named on its own is for the only problem, whatever its name."""
    if path.suffix.lower() == ".json":
        try:
            wanted = solution.read(path).definition
        except InputError as error:
            if named:
                raise
            notes.append(f"A file is left out. {error}")
            return True
        scores = [_nearness(path, each.first, wanted) for each in problems]
        fix = f"it solves the definition {shown(wanted)}, so give that once as --problem"
    else:
        scores = [_likeness(path, x.first) * (named or ".py" in x.first.candidate_suffixes) for x in problems]
        fix = f"name it after one, such as {problems[0].first.name}.py"
    if named and len(problems) == 1 and path.suffix.lower() in (".py", *problems[0].first.candidate_suffixes):
        scores = [1]
    top = max(scores)
    best = [each for each, score in zip(problems, scores, strict=True) if score and score == top]
    if len(best) > 1 or (named and not best):
        raise InputError(f"{path}: its name fits {len(best) or 'no'} problems; {fix}")
    for each in best:
        each.candidates.append(path)
    return bool(best)


def _nearness(candidate: Path, problem: ProblemFile, wanted: str) -> int:
    """Of the definitions that have the name that a solution gives, the nearest wins."""
    if problem.name != wanted or ".json" not in problem.candidate_suffixes:
        return 0
    return 1 + len({*candidate.absolute().parents} & {*problem.path.absolute().parents})


def _likeness(candidate: Path, problem: ProblemFile) -> int:
    """Its name, or its folder's, begins with the problem's. The longest fit wins, and then an equal folder."""
    stem, level = problem.name.lower(), problem.path.absolute().parent
    if generated := _GENERATED.match(candidate.stem):
        in_level = level.name == f"level{generated[1]}" or "level" not in level.name
        return int(stem.partition("_")[0] == generated[2] and in_level)
    folder = candidate.absolute().parent
    if folder == level and candidate.stem in problem.own_stems:
        return 0
    fits = folder.name.lower() == stem or re.match(rf"{re.escape(stem)}(?![a-z0-9])", candidate.stem.lower())
    return 3 * len(stem) + (folder.name == level.name) + (folder == level) if fits else 0


def _files(given: Sequence[str], flag: str, suffixes: tuple[str, ...]) -> Iterator[tuple[Path, bool]]:
    """Yields each file, and whether it was named on its own. A folder's are in the order of their numbers."""
    seen = set()
    for path in map(Path, given):
        if not path.exists() or not (path.is_dir() or path.suffix.lower() in suffixes):
            raise InputError(
                f"{flag} {shown(str(path), 200)}: not a folder or a file that ends in {' or '.join(suffixes[:3])}"
            )
        inside = (x for x in path.rglob("*.*") if not any(part[0] in "._" for part in x.relative_to(path).parts))
        for each in sorted(inside, key=_natural) if path.is_dir() else [path]:
            if each.suffix.lower() in suffixes and each.resolve() not in seen:
                seen.add(each.resolve())
                yield each, each == path


def _natural(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(12), str(path))

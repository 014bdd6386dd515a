"""One problem as a workload names it."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

from nnbench.problems.arithmetic import STRICT
from nnbench.problems.base import Problem
from nnbench.problems.coverage import Coverage
from nnbench.problems.models.language import LanguageStep
from nnbench.problems.ops.base import Op
from nnbench.problems.tensor_problem import TensorProblem


def with_math(point: str, math: str) -> str:
    """No table may show a case of looser arithmetic without saying so."""
    return point if math == STRICT or "math=" in point else f"{point} math={math}".lstrip()


@dataclass(frozen=True)
class TensorFile:
    """An `.npz` of the user's own inputs."""

    path: Path
    digest: str
    """It is a hash of the arrays, so that saving them again changes no id."""
    outputs: tuple[str, ...]
    """The file holds the expected values of these outputs."""


@dataclass(frozen=True)
class Case:
    workload: str
    name: str
    problem: Problem
    count: int = 1
    tensors: TensorFile | None = None
    point: str = ""
    """It is what sets this case apart from the others of its sweep, such as `kernel=3x3`."""
    coverage: Coverage | None = None
    input_limit: float | None = None
    """It is the largest magnitude that the kernel under test is meant for. Hard inputs stay within it."""
    network: bool = False
    """It says whether the case is a model or a layer of one, whose weights the other layers push out of the caches."""
    step: LanguageStep | None = None

    @cached_property
    def id(self) -> str:
        content = [self.problem.name, self.problem.identity(), self.tensors and self.tensors.digest]
        return "c" + hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]

    @property
    def key(self) -> tuple[str, str, str]:
        """It tells it from every other case of its run."""
        return self.workload, self.name, self.id

    @property
    def task(self) -> str:
        """It names what a kernel must be for. That is its op, unless it is one of a kind, as a PyTorch problem is."""
        return f"{self.problem.name} {self.name}" if self.problem.has_examples else self.problem.name

    @property
    def label(self) -> str:
        return f"{self.name} {with_math(self.point, self.problem.math)}".rstrip()

    @property
    def op(self) -> Op:
        """It gives the problem to code that serves only ops."""
        return cast(Op, self.problem)

    @property
    def tensor_problem(self) -> TensorProblem:
        """It gives the problem to code that serves only those whose tensors are known."""
        return cast(TensorProblem, self.problem)

"""One op with its parameters, as a workload names it."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nnbench.problems.coverage import Coverage
from nnbench.problems.ops.arithmetic import STRICT
from nnbench.problems.ops.base import Op


def with_math(point: str, math: str) -> str:
    """No table may show a case of looser arithmetic without saying so."""
    return point if math == STRICT or "math=" in point else f"{point} math={math}".lstrip()


@dataclass(frozen=True)
class TensorFile:
    """An `.npz` of the user's own inputs."""

    path: Path
    digest: str
    """Of the arrays, so that saving them again changes no id."""
    outputs: tuple[str, ...]
    """The outputs whose expected values it holds."""


@dataclass(frozen=True)
class Case:
    workload: str
    name: str
    op: Op
    count: int = 1
    tensors: TensorFile | None = None
    point: str = ""
    """What sets this case apart from the others of its sweep, such as `kernel=3x3`."""
    coverage: Coverage | None = None
    input_limit: float | None = None
    """The largest magnitude that the kernel under test is meant for. Hard inputs stay within it."""

    @cached_property
    def id(self) -> str:
        content = [self.op.name, self.op.identity(), self.tensors and self.tensors.digest]
        return "c" + hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]

    @property
    def label(self) -> str:
        return f"{self.name} {with_math(self.point, self.op.math)}".rstrip()

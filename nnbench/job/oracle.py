"""The reference, as the runner shares it between targets and rounds."""

from collections.abc import Sequence

from nnbench.job.job import Job
from nnbench.measure.expected import Expected, require_reference
from nnbench.ops.case import Case
from nnbench.ops.data import Pass


class Oracle:
    """A case's expected results, each computed when first wanted. The runner waits, so nothing is being timed."""

    def __init__(self, case: Case, job: Job) -> None:
        self.case, self._job = case, job
        self._expected: dict[Pass, Expected] = {}

    def require_reference(self) -> None:
        if not self._expected:
            require_reference(self.case.op)

    def expected(self, which: Pass) -> Expected:
        if which not in self._expected:
            self._expected[which] = Expected(self.case, which, self._job.options.seed, self._job.tolerance)
        return self._expected[which]

    def keep_only(self, wanted: Sequence[Pass]) -> None:
        self._expected = {which: each for which, each in self._expected.items() if which in wanted}

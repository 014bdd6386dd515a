"""Which host runs which case. All of it follows from the journal, so a resumed run goes on by the same rules."""

import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field

from nnbench.results.journal import Journal
from nnbench.results.records import Dropped, HostRecord, Round
from nnbench.runner.job import Job
from nnbench.runner.rounds import GROUP_CASES, needs_more, rounds_left

_FIRST_CASES, _CHUNK_SECONDS = 25, 120.0
"""A chunk's cases all end in its last round, so where another host can take over, this is what a death costs."""
_LEAST_CHUNKS = 4
"""For each host, so that none is left with much when the others have finished."""


@dataclass(eq=False)
class HostGroup:
    """Hosts that run the workload once between them."""

    hosts: list[str] = field(default_factory=list)
    free: list[int] = field(default_factory=list)
    """Cases that any of them may begin."""


class Assignment:
    def __init__(self, job: Job, journal: Journal, present: Collection[str]) -> None:
        self._job, self._journal, self._present = job, journal, set(present)
        groups: dict[Hashable, HostGroup] = {}
        for name, record in journal.hosts.items():
            groups.setdefault(_hardware(record) if job.options.split else name, HostGroup()).hosts.append(name)
        self.groups = list(groups.values())
        self._group = {name: group for group in self.groups for name in group.hosts}
        self._begun: dict[str, list[int]] = {name: [] for name in journal.hosts}
        """Cases that wait for the host that has their first rounds."""
        for group in self.groups:
            for case in self.unfinished(group):
                holder = self._holder(group, case)
                (self._begun[holder] if holder and holder in present else group.free).append(case)

    def take(self, host: str, seconds_a_case: float | None) -> list[int]:
        """The host's next chunk, given its pace in the last."""
        group, size = self._group[host], GROUP_CASES
        if (sharing := len(self._present.intersection(group.hosts))) > 1:
            fair = max(len(group.free) / 2, len(self._job.cases) / _LEAST_CHUNKS) / sharing
            size = min(size, math.ceil(min(fair, _CHUNK_SECONDS / seconds_a_case if seconds_a_case else _FIRST_CASES)))
        waiting, size = (self._begun[host], GROUP_CASES) if self._begun[host] else (group.free, size)
        chunk, waiting[:size] = waiting[:size], []
        return chunk

    def give_back(self, host: str, chunk: list[int]) -> None:
        self._begun[host][:0] = [case for case in chunk if not self._finished(host, case)]

    def leave(self, host: str) -> list[str]:
        """Returns the hosts that take over."""
        self._present.remove(host)
        self._group[host].free[:0], self._begun[host] = self._begun[host], []
        return [name for name in self._group[host].hosts if name in self._present]

    def add(self, host: str, record: Round) -> int:
        """Journal a round, and return the steps that it gains. Another host's rounds of the case go first."""
        group, case = self._group[host], record.case
        before = self._steps_left(group, case)
        if (holder := self._holder(group, case)) and holder != host:
            self._journal.add(Dropped(case=case, host=holder))
        self._journal.add(record)
        return before - self._steps_left(group, case)

    def unfinished(self, group: HostGroup) -> list[int]:
        cases = range(len(self._job.cases))
        return [case for case in cases if not self._finished(self._holder(group, case) or group.hosts[0], case)]

    def steps(self) -> tuple[int, int]:
        """Returns how many steps there are, and how many are done."""
        pairs = [(group, case) for group in self.groups for case in range(len(self._job.cases))]
        total = self._job.rounds * sum(len(self._targets(group.hosts[0], case)) for group, case in pairs)
        return total, total - sum(self._steps_left(*pair) for pair in pairs)

    def _targets(self, host: str, case: int) -> list[int]:
        targets = zip(self._journal.targets_by_host[host], self._journal.hosts[host].ops, strict=True)
        return [target for target, ops in targets if self._job.cases[case].task in ops]

    def _rows(self, host: str, case: int) -> list[list[Round]]:
        return [self._journal.rounds.get((case, target), []) for target in self._targets(host, case)]

    def _holder(self, group: HostGroup, case: int) -> str | None:
        journal = self._journal
        begun = (
            host for host in group.hosts for target in journal.targets_by_host[host] if (case, target) in journal.rounds
        )
        return next(begun, None)

    def _finished(self, host: str, case: int) -> bool:
        return not any(needs_more(self._job, done) for done in self._rows(host, case))

    def _steps_left(self, group: HostGroup, case: int) -> int:
        return sum(
            rounds_left(self._job, done) for done in self._rows(self._holder(group, case) or group.hosts[0], case)
        )


def _hardware(host: HostRecord) -> Hashable:
    targets = tuple((each.device, each.implementation) for each in host.targets)
    return targets if all(device.kind == "gpu" for device, _ in targets) else (targets, host.processor, host.threads)

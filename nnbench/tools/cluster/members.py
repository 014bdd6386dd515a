"""Asks all hosts at once what they have, and admits them to a run."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict, dataclass, replace
from typing import Any

from nnbench.options import Options
from nnbench.results.journal import Journal
from nnbench.results.records import HostRecord
from nnbench.runner.job import Job
from nnbench.runner.targets import Target
from nnbench.runner.workers.survey import survey
from nnbench.support.errors import InputError, NnbenchError
from nnbench.tools.cluster import calls, remote_call
from nnbench.tools.cluster.connection import Cluster, Host, connect

Note = Callable[[str], None]


@dataclass
class Member:
    host: Host
    record: HostRecord
    targets: list[Target]


def list_devices(options: Options, globs: Sequence[str], note: Note) -> list[dict[str, Any]]:
    """Returns this machine's findings, or those of a cluster's hosts, each with its `host`."""
    if not options.cluster:
        return list(map(asdict, survey(note, options)))
    with connect(options.cluster) as cluster:
        found = _ask(cluster, globs, note, lambda host: (calls.survey,))
    return [{"host": host.name} | asdict(each) for host, findings in found.items() for each in findings]


def enlist(cluster: Cluster, job: Job, note: Note) -> list[Member]:
    brief = replace(job, cases=[replace(case, tensors=None) for case in job.cases])
    found = _ask(cluster, job.options.host, note, lambda host: (calls.describe, brief, host.name))
    return [Member(host, *answer) for host, answer in found.items()]


def admit(hosts: list[HostRecord], journal: Journal) -> None:
    """New hosts may join a resumed run, and old ones may be missing, but none may have changed."""
    for new in hosts:
        old = journal.hosts.get(new.name, new)
        if (old.threads, old.processor, old.targets) != (new.threads, new.processor, new.targets):
            had = ", ".join(
                f"{each.implementation} on {each.device.name} ({each.device.driver})" for each in old.targets
            )
            raise InputError(
                f"{journal.csv} was begun with other backends, drivers, kernels, programs or threads on {new.name} "
                f"({had}; threads {old.threads}); repeat its command, leave that host out, or choose another -o"
            )
    for new in hosts:
        if new.name not in journal.hosts:
            journal.add(new)


def _ask(
    cluster: Cluster, globs: Sequence[str], note: Note, call: Callable[[Host], tuple[Any, ...]]
) -> dict[Host, Any]:
    hosts, stop = cluster.hosts(globs, note), threading.Event()

    def ask(host: Host) -> Any:
        try:
            for kind, (value,) in remote_call.run(cluster, host, stop, *call(host)):
                if kind == "note":
                    note(f"{host.name}: {value}")
        except NnbenchError as error:
            others = ". --host chooses other hosts" if len(hosts) > 1 else ""
            raise type(error)(f"{host.name}: {error}{others}") from None
        return value

    with ThreadPoolExecutor(len(hosts)) as pool:
        try:
            answers = {host: pool.submit(ask, host) for host in hosts}
            for answer in as_completed(answers.values()):
                answer.result()
        finally:
            stop.set()
    return {host: answer.result() for host, answer in answers.items()}

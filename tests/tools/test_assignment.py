"""Who runs which case in a cluster, and how the journal and the table show it. Dask has no part in these."""

import random
from pathlib import Path

import pytest

from nnbench import InputError
from nnbench.cli.render.answer import show_results
from nnbench.measure.sampling import Samples
from nnbench.results.journal import Journal
from nnbench.results.records import HostRecord, Round, TargetRecord
from nnbench.results.rows import table
from nnbench.runner.job import prepare
from nnbench.support.device import Device
from nnbench.tools.cluster.assignment import Assignment
from nnbench.tools.cluster.members import admit


def host(name, kind="cpu", driver="1.0", threads=4, processor="arm"):
    devices = [Device(backend, 0, "chip", kind, driver) for backend in ("opencl", "vulkan")]
    targets = [TargetRecord(host=name, device=each, implementation="builtin", op=None, digest="") for each in devices]
    return HostRecord(
        name=name, threads=threads, processor=processor, provenance={}, targets=targets, ops=[["matmul"]] * 2
    )


def begin(hosts, cases=12, **flags):
    sizes = ",".join(map(str, range(1, cases + 1)))
    job = prepare(["matmul"], [f"m={sizes}"], {"cluster": "unused", "split": True, "rounds": 2} | flags, {})
    journal = Journal.resume(job.start_record([]), Path("r.csv"))
    admit(hosts, journal)
    return job, journal, Assignment(job, journal, [each.name for each in hosts])


def work(journal, name, chunk):
    """The rounds that a host would send, in its order."""
    samples = Samples(batch=1, wall_us=[10.0] * 3, device_us=[], timer_agrees=False, launch_us=10)
    return [
        Round(case=case, target=target, round=round_, samples=samples)
        for round_ in range(2)
        for case in chunk
        for target in journal.targets_by_host[name]
        if round_ >= len(journal.rounds.get((case, target), []))
    ]


@pytest.mark.parametrize("seed", range(20))
def test_whatever_dies_each_case_ends_whole_on_one_host_of_each_kind(seed):
    chance, hosts = random.Random(seed), [host("a"), host("b"), host("c"), host("other", driver="2.0", threads=8)]
    for last in (False, False, False, True):
        alive = [each for each in hosts if last or chance.random() < 0.7]
        _, journal, assignment = begin(alive)
        (total, done), names, running = assignment.steps(), [each.name for each in alive], {}
        while last or chance.random() > 0.02:  # or the client dies
            for name in names:
                if name not in running and (chunk := assignment.take(name, chance.choice([None, 0.01, 500]))):
                    running[name] = chunk, work(journal, name, chunk)
            if not running:
                break
            chunk, records = running[name := chance.choice(list(running))]
            done += assignment.add(name, records.pop(0))
            if not records:
                del running[name]
            elif not last and chance.random() < 0.1:
                assignment.give_back(name, running.pop(name)[0])
                if chance.random() < 0.5:
                    assignment.leave(name)
                    names.remove(name)
        assert (total, done) == assignment.steps()
    frame = table(journal)
    assert (len(frame), set(frame["rounds"]), done) == (12 * 2 * 2, {2}, total)
    assert set(frame.groupby(["case_id", "driver"])["host"].agg(["nunique", "size"]).itertuples(False)) == {(1, 2)}
    assert set(zip(frame["driver"], frame["threads"], strict=True)) == {("1.0", 4), ("2.0", 8)}
    assert table(begin([])[1]).equals(frame)


def test_which_hosts_are_equal():
    cpus = [host("a"), host("b"), host("c", threads=2), host("d", processor="x86"), host("e", driver="2.0")]
    gpus = [host("f", "gpu"), host("g", "gpu", threads=2, processor="x86")]
    assert ["".join(group.hosts) for group in begin(cpus + gpus)[2].groups] == ["ab", "c", "d", "e", "fg"]


def test_a_host_may_not_change_nor_a_run_its_kind():
    begin([host("a")])
    for changed in (host("a", driver="2.0"), host("a", threads=2)):
        with pytest.raises(InputError, match="begun with other backends, drivers, kernels, programs or threads on a"):
            begin([changed])
    with pytest.raises(InputError, match="begun with --cluster and --split"):
        begin([host("a")], split=False)


@pytest.mark.parametrize(
    ("split", "headings"),
    [
        (True, "opencl @a+b vulkan @a+b opencl @c vulkan @c"),
        (False, "opencl @a vulkan @a opencl @b vulkan @b opencl @c vulkan @c"),
    ],
)
def test_the_table_tells_hosts_apart(split, headings, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    job, journal, assignment = begin([host("a"), host("b"), host("c", driver="2.0")], 4, split=split)
    for name in "abc" * 2:
        for record in work(journal, name, assignment.take(name, None)):
            failed = (name, record.round, record.target, record.case) == ("b", 1, 3, 1)
            assignment.add(name, record.model_copy(update={"status": "wrong", "message": "oops"} if failed else {}))
    show_results(table(journal), job.cases)
    text = capsys.readouterr().out
    header = [block.partition("─")[0] for block in text.split("\n\n") if "─" in block][-1]
    assert sorted(header.split()) == sorted(f"matmul n {headings}".split())
    assert "m=2 on vulkan @b: wrong: oops" in text

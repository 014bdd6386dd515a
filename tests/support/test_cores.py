"""Which cores a run uses."""

import os
import random
import struct

import pytest
from support import cases_of

import nnbench
from nnbench import InputError, PythonKernel
from nnbench.support import cores
from nnbench.support.host import Machine

two_cores = pytest.mark.skipif(len(cores.usable()) < 2, reason="there is no choice of cores")


def files(name, speeds):
    return {f"/sys/devices/system/cpu/cpu{core}/{name}": str(speed) for core, speed in enumerate(speeds)}


@pytest.mark.parametrize(
    ("shown", "little"),
    [
        (files("cpu_capacity", [160] * 4 + [498] * 2 + [1024] * 2), "0-3"),
        (files("cpu_capacity", [792] * 6 + [1024] * 2), ""),
        (files("cpu_capacity", [1024] * 8) | files("cpufreq/cpuinfo_max_freq", [2200] * 4 + [1800] * 4), "4-7"),
        (files("cpufreq/cpuinfo_max_freq", [5000] * 2 + [4800] * 6), ""),
        ({"/sys/devices/cpu_atom/cpus": "4-7"}, "4-7"),
        (files("cpu_capacity", [160, "?"]), ""),
    ],
)
def test_linux_shows_the_little_cores(shown, little):
    assert cores.spell(cores.little_on_linux(tuple(range(8)), shown)) == little


def test_windows_shows_them_by_class():
    records = (struct.pack("<IIIHBBBBB13x", 32, 0, 256 + core, 0, core, core, 0, 0, core < 2) for core in range(5))
    assert cores.little_in_cpu_sets(b"".join(records)) == [2, 3, 4]


def test_a_list_of_cores_is_read_as_it_is_written():
    rng = random.Random(0)
    for _ in range(100):
        chosen = tuple(sorted(rng.sample(range(20), rng.randint(1, 20))))
        assert cores.parse(cores.spell(chosen)) == chosen
    for bad in ("big", "3-1", "0-99999", "1,,2"):
        with pytest.raises(InputError, match=r"^--cores: expected fast, all, or the cores' numbers"):
            cases_of("matmul", cores=bad)
    with pytest.raises(InputError, match=r"cannot use 4000; "):
        cases_of("matmul", cores=4000, threads=1)


def test_the_default_threads_are_the_fast_cores():
    phone = Machine("phone", "", "", 8, None, 0, cores=tuple(range(8)), little=(0, 1, 2, 3))
    assert [phone.threads_for(each) for each in ("fast", "all", "0-1")] == [4, 8, 2]
    assert [cores.spell(phone.cores_for("fast", threads)) for threads in (1, 4, 6)] == ["4-7", "4-7", "0-7"]
    mac = phone._replace(cores=())
    assert ([mac.threads_for(each) for each in ("fast", "all")], mac.cores_for("fast")) == ([4, 8], ())


def confined(x):
    return x * (len(os.sched_getaffinity(0)) == 1)


@two_cores
@pytest.mark.slow
def test_a_worker_keeps_to_the_cores_and_its_row_records_them():
    last, sizes = cores.usable()[-1], {"channels": 4, "height": 1, "width": 1, "fn": "relu"}
    kernel = PythonKernel(lambda x: confined(x).clip(0), name="confined")
    row = nnbench.run("elementwise", set=sizes, kernel=kernel, backend="numpy", cores=last, check_only=True).iloc[-1]
    assert (row["status"], row["cores"], row["threads"]) == ("ok", str(last), 1)


@two_cores
@pytest.mark.slow
def test_an_agent_keeps_to_them_too(workload):
    last = cores.usable()[-1]
    config = workload("programs: {shown: [sh, -c, 'grep Cpus_allowed_list /proc/self/status >&2; exit 3']}", "c.yaml")
    (row,) = nnbench.run("matmul", backend="program", config=config, remote="local://", cores=last).itertuples()
    assert (row.message.split()[-1], row.cores, row.threads) == (str(last), str(last), 1)

"""Runs through a real Dask scheduler and real workers."""

import json
import shutil
import socket
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import product
from pathlib import Path

import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from farm import Farm, survey_two_backends
from running import gone, rounds, start, wait_for
from safetensors.numpy import save_file
from support import INSTANT, cases_of, example, missing

import nnbench
from nnbench.checking.hard import hard_passes
from nnbench.cli import main
from nnbench.runner.job import prepare
from nnbench.runner.observer import Observer
from nnbench.session import execute
from nnbench.tools.cluster import calls, connection, remote_call

pytestmark = pytest.mark.slow

SHAPE = dict.fromkeys(("height", "width", "out_height", "out_width"), 1)
CASES = [{"name": f"case{m}", "op": "reshape", **SHAPE, "channels": m, "out_channels": m} for m in range(1, 5)]
WAITING = """\
echo "begin $PPID $CK_IN_SHAPE_C ${CK_OTHER-}${NNBENCH_OTHER-}${MALLOC_TRIM_THRESHOLD_-}" >> "$1/log"
while [ -e "$1/hold$NNBENCH_CHANNELS" ]; do sleep 0.05; done
echo "end $PPID" >> "$1/log"
cp "$NNBENCH_DIR/x.bin" "$NNBENCH_DIR/y.bin"
yes 1 | head -n "$NNBENCH_RUNS" > "$NNBENCH_DIR/times.txt"
"""
"""A program that reshapes, and takes as long over a case as a test wants."""
STRAY = dict.fromkeys(("NNBENCH_CHANNELS", "CK_IN_SHAPE_N", "CK_SEED", "CK_OTHER", "NNBENCH_OTHER"), "77")


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    with closing(Farm(tmp_path_factory.mktemp("farm"))) as farm:
        farm.worker("a", MALLOC_TRIM_THRESHOLD_="65536", **STRAY)
        farm.worker("b")
        yield farm


@pytest.fixture(autouse=True)
def _little_patience(monkeypatch):
    monkeypatch.setattr(connection, "RETURN_SECONDS", 0.6)


@pytest.fixture
def waiting(workload, tmp_path):
    """A config whose one backend is WAITING."""
    Path("waiting.sh").write_text(WAITING)
    program = ["sh", str(tmp_path / "waiting.sh"), str(tmp_path)]
    return workload(
        f"{INSTANT}check_only: true\nbackend: [program]\nprograms: {{waiting: {json.dumps(program)}}}", "waiting.yaml"
    )


class Watcher(Observer):
    """Does something once, when a host first reports that it has reached a round of a case."""

    def __init__(self, at=None, action=None):
        self.notes, self._at, self._action = [], at, action

    def note(self, text):
        self.notes.append(text)

    def working(self, case, target, round_):
        if self._at == (target.host, case.name, round_):
            self._at = None
            self._action()


def run(workload, watcher, **flags):
    return execute(prepare([workload], (), flags, {}), watcher, save=False)


def invoke(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def untimed(frame):
    varying = r"run_id|started|host|.*_us|.*_ms|gflops|gb_per_s|samples|warnings|roofline_share|bound"
    return frame.loc[:, ~frame.columns.str.fullmatch(varying)]


def test_every_host_gives_the_rows_of_a_local_run(farm, workload):
    np.savez("t.npz", x=[1, 2, 3], y=[2, 4])
    np.savez("large.npz", x=np.linspace(-1, 1, 400_000))
    cases = workload(
        [
            {
                "name": "wrong",
                "op": "pool",
                "channels": 1,
                "height": 1,
                "width": 3,
                "kernel": "1x2",
                "tensors": "t.npz",
            },
            {"op": "elementwise", "fn": "relu", "channels": 1, "width": 400_000, "tensors": "large.npz"},
            *CASES[:2],
        ]
    )
    flags = {"backend": "numpy", "config": workload(INSTANT, "c.yaml"), "seed": 5, "rounds": 1}
    local = nnbench.run(cases, save_tensors="here", **flags)
    assert list(local["status"]) == ["wrong", "ok", "ok", "ok"]
    frame = nnbench.run(cases, save_tensors="there", cluster=farm.address, output="r.csv", **flags)
    assert list(frame["host"]) == ["a", "b"] * 4
    for host in "ab":
        own = frame[frame["host"] == host].reset_index(drop=True)
        assert untimed(own).equals(untimed(local.assign(run_rows=2 * local["run_rows"])))
        for path in Path("here").iterdir():
            with np.load(path) as here, np.load(f"there/{path.stem}.{host}.npz") as there:
                assert all(np.array_equal(here[name], there[name]) for name in here)
    assert untimed(nnbench.read_results("r.csv")).equals(untimed(frame))
    with pytest.raises(nnbench.InputError, match="was begun with --cluster and no --split"):
        nnbench.run(cases, output="r.csv", resume=True, **flags)


@pytest.mark.slow
def test_equal_hosts_share_a_suites_problems(farm):
    problem = "import torch\nModel = torch.nn.{}\nget_init_inputs = list\nget_inputs = lambda: [torch.randn(4, 9)]\n"
    for folder in ("problems", "solutions"):
        Path(folder).mkdir()
    for name in ("ReLU", "Tanh"):
        Path(f"problems/{name}.py").write_text(problem.format(name))
        Path(f"solutions/{name}.py").write_text("from torch.nn import Tanh as ModelNew\n")
    frame = nnbench.run(problem="problems", candidate="solutions", check_only=True, cluster=farm.address, split=True)
    assert frame["run_finished"].all()
    assert sorted(frame["case"] + " " + frame["implementation"] + " " + frame["status"]) == [
        "ReLU ReLU wrong",
        "ReLU reference ok",
        "Tanh Tanh ok",
        "Tanh reference ok",
    ]


def test_a_definition_and_its_solutions_sources_travel(farm):
    tensor, reference = {"shape": ["n"], "dtype": "float32"}, "def run(x):\n    return x.tanh()\n"
    definition = {"name": "d", "axes": {"n": {"type": "var"}}, "inputs": {"x": tensor}, "outputs": {"y": tensor}}
    spec = {"entry_point": "k.py::run", "destination_passing_style": False}
    Path("d.json").write_text(json.dumps(definition | {"reference": reference}))
    stored = {"axes": {"n": 9}, "inputs": {"x": {"type": "safetensors", "path": "x.safetensors", "tensor_key": "x"}}}
    save_file({"x": np.arange(9, dtype=np.float32)}, "x.safetensors")
    Path("d.jsonl").write_text(json.dumps(stored) + '\n{"axes": {"n": 70}}')
    Path("s.json").write_text(json.dumps({"definition": "d", "spec": spec, "sources": [{"path": "k.py"}]}))
    Path("k.py").write_text(reference)
    frame = nnbench.run(problem="d.json", candidate="s.json", check_only=True, cluster=farm.address, split=True)
    assert list(frame["status"]) == ["ok"] * 4


def test_kernels_tensors_and_winners_travel(farm, pocl, workload):
    Path("gemm.cl").write_text("#define STEP 1\n" + example("kernels", "c"))
    np.savez("t.npz", a=np.ones((4, 4)), b=np.ones((4, 4)))
    cases = workload([{"name": "own", "op": "matmul", "m": 4, "n": 4, "k": 4, "tensors": "t.npz"}])
    kernel = workload(
        "{backend: opencl, op: matmul, source: gemm.cl, entry: gemm, global: [n, m], local: [T, T], tune: {T: [1, 2]}}",
        "gemm.yaml",
    )
    flags = {"kernel_file": kernel, "tune": True, "tune_time": 0, "tune_cache": "won.jsonl", "variant": "matrix_cores"}
    job = prepare([cases], (), flags | {"backend": pocl, "check_only": True, "cluster": farm.address, "host": "B"}, {})
    Path("gemm.cl").unlink()
    frame = execute(job, Watcher(("b", "own", 0), Path("t.npz").unlink), save=False).frame
    assert frame[["implementation", "status"]].values.tolist() == [["matrix_cores", "unsupported"], ["gemm", "ok"]]
    assert frame["tuned"][1]
    assert not (Path("t.npz").exists())
    assert f'"settings":"{frame["settings"][1]}"' in Path("won.jsonl").read_text()


@pytest.mark.full
def test_a_killed_workers_cases_go_whole_to_an_equal_host(farm, workload, waiting):
    Path("hold1").touch()  # the host that is first by name takes the case, and stays in it, after its NumPy round
    watcher, worker = Watcher(), farm.worker("_first", DASK_NNBENCH__LOCK="own")
    flags = {"config": waiting, "backend": ["numpy", "program"], "output": "r.csv", "split": True}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, workload(CASES[:1]), watcher, cluster=farm.address, host=["_first", "b"], **flags)
        wait_for(lambda: any(each["case"] == 0 for each in rounds()))
        children = psutil.Process(worker.pid).children(recursive=True)
        worker.kill()
        wait_for(lambda: all(map(gone, children)))
        Path("hold1").unlink()
        finished = running.result()
    assert finished.exit_status == 0
    assert any(note.startswith("_first is lost") and note.endswith("go to b") for note in watcher.notes)
    rows = finished.frame[["case", "host", "backend"]].values.tolist()
    assert rows == [["case1", "b", "numpy"], ["case1", "b", "program"]]
    assert '{"type":"dropped","case":0,"host":"_first"}' in Path("r.jsonl").read_text()


def assert_each_row_once(host, count=1):
    assert sorted((each["case"], each["round"]) for each in rounds()) == list(product(range(4), range(count)))
    assert nnbench.read_results("r.csv")[["case", "host"]].values.tolist() == [[case["name"], host] for case in CASES]


@pytest.mark.full
def test_a_killed_workers_cases_are_left_for_resume(farm, workload, waiting):
    Path("hold3").touch()
    flags = {"config": waiting, "cluster": farm.address, "check_only": False, "host": "c", "output": "r.csv"}
    watcher = Watcher(("c", "case3", 0), farm.worker("c").kill)
    finished = run(workload(CASES), watcher, **flags)
    assert not (finished.whole)
    assert (finished.exit_status) == (1)
    assert (len(nnbench.read_results("r.csv"))) == (2)
    assert watcher.notes[-1].startswith("4 of 4 cases are unfinished on c; ")
    Path("hold3").unlink()
    worker = farm.worker("c")
    assert run("w.yaml", Watcher(), resume=True, **flags).whole
    worker.kill()
    assert_each_row_once("c", 2)


@pytest.mark.full
def test_a_killed_clients_work_stops_and_its_resumed_run_waits_for_that(farm, workload, waiting):
    def log():
        return [line.split() for line in Path("log").read_text().splitlines()]

    Path("hold3").touch()
    client = start(["run", workload(CASES), "-c", waiting, "-o", "r.csv", "--cluster", farm.address, "--host", "a"])
    try:
        wait_for(lambda: len(rounds()) == 2 and log()[-1][2:] == ["3"])
        held = len(log())
        working = psutil.Process(int(log()[0][1]))
    finally:
        client.kill()
        client.communicate()
    watcher, flags = Watcher(), {"config": waiting, "cluster": farm.address, "host": "a", "output": "r.csv"}
    with ThreadPoolExecutor() as pool:
        resumed = pool.submit(run, "w.yaml", watcher, resume=True, **flags)
        wait_for(lambda: len(log()) > held or resumed.done())
        stopped = gone(working)
        Path("hold3").unlink()
    assert stopped
    assert (resumed.result().exit_status) == (0)
    assert_each_row_once("a")
    begun = Counter(" ".join(line[2:]) for line in log() if line[0] == "begin")
    begun.subtract({str(each.op.channels): len(hard_passes(each, 0)) for each in cases_of("w.yaml")})
    assert begun == dict.fromkeys("124", begun["1"]) | {"3": begun["1"] + 1}  # and nothing of STRAY


@pytest.mark.full
def test_tls_an_empty_cluster_and_a_killed_scheduler(tmp_path, workload, waiting):
    import dask.config

    if not shutil.which("openssl"):
        missing("openssl")
    key = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key.pem -out cert.pem"
    subprocess.run(["openssl", *key.split()], check=True, capture_output=True)
    Path("config").mkdir()
    Path("config/tls.yaml").write_text(example("devices#clusters", "yaml").replace("/etc/dask", str(tmp_path)))
    tls = dask.config.collect([tmp_path / "config"], {})["distributed"]["comm"]
    Path("hold2").touch()
    with closing(Farm(tmp_path, "--protocol", "tls", DASK_CONFIG=str(tmp_path / "config"))) as farm:
        flags = {"config": waiting, "cluster": farm.address, "output": "r.csv"}
        assert farm.address.startswith("tls://127.0.0.1:")
        with pytest.raises(nnbench.InputError, match="tls:// needs certificates"):
            nnbench.run("matmul", **flags)
        with dask.config.set({"distributed.comm": dask.config.merge(dask.config.get("distributed.comm"), tls)}):
            with pytest.raises(nnbench.InputError, match="has no workers; run `dask worker tls://"):
                nnbench.run("matmul", **flags)
            farm.worker("safe")
            watcher = Watcher(("safe", "case2", 0), farm.scheduler.kill)
            assert not run(workload(CASES), watcher, **flags).whole
    assert f"safe is lost: the scheduler at {farm.address} does not answer" in watcher.notes
    assert list(nnbench.read_results("r.csv")["case"]) == ["case1"]


def test_devices(farm, monkeypatch):
    monkeypatch.setattr(calls, "survey", survey_two_backends)
    lines = invoke("devices", "--cluster", farm.address, "--host", "b").stdout.splitlines()
    assert [line.split()[:3] for line in lines[:2]] == [["host", "-b", "kind"], ["b", "numpy:0", "cpu"]]
    assert lines[2].startswith("b: program is not available: ")


def test_a_hosts_refusal_names_it(farm, workload, monkeypatch):
    Path("mine").touch(0o755)
    flags = {"config": workload("programs: {mine: [./mine]}", "c.yaml"), "backend": "program", "output": "r.csv"}
    job = prepare(["matmul"], (), flags | {"cluster": farm.address, "host": "a"}, {})
    Path("mine").unlink()
    with pytest.raises(nnbench.InputError, match=r"^a: .*mine is no executable there, and programs do not travel"):
        execute(job, Watcher())
    monkeypatch.setattr(remote_call, "__version__", "9")
    with pytest.raises(nnbench.InputError, match=r"^a: it now has nnbench .*, and this is nnbench 9"):
        execute(job, Watcher())
    with pytest.raises(nnbench.InputError, match="--host 'z' matches no host; choose from a, b"):
        nnbench.run("matmul", cluster=farm.address, host="z")
    assert not list(Path().glob("r.*"))


def test_another_version_and_two_machines_of_one_name(farm):
    import dask.config
    import distributed

    def disguise():
        import nnbench.tools.cluster.agent

        nnbench.tools.cluster.agent.machine = lambda: "another"

    worker = farm.worker("old", "--name", "odd", "--preload", "import nnbench.version as v; v.__version__ = '0.0.1'")
    with distributed.Client(farm.address, set_as_default=False) as client:
        odd = [address for address, each in client.scheduler_info()["workers"].items() if each["name"] == "odd"]
        done = invoke("run", "--cluster", farm.address)
        assert (done.exit_code, f"has nnbench 0.0.1, and this is nnbench {nnbench.__version__}" in done.stderr) == (
            2,
            1,
        )
        with connection.connect(farm.address) as cluster:
            assert [host.name for host in cluster.hosts(["?"], print)] == ["a", "b"]
            client.run(exec, f"import nnbench.version as v; v.__version__ = {nnbench.__version__!r}", {}, workers=odd)
            client.run(lambda: dask.config.set({"nnbench.host": "a"}) and None, workers=odd)
            assert [host.name for host in cluster.hosts([], print)] == ["a", "b"]
            client.run(disguise, workers=odd)
            with pytest.raises(nnbench.InputError, match=r"two machines are both named 'a' .* DASK_NNBENCH__HOST="):
                cluster.hosts([], print)
    worker.kill()


def test_no_scheduler_or_no_dask(monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
    for given in (address, "tcp://127.0.0.1:port", address.replace("tcp", "tpc")):
        done = invoke("devices", "--cluster", given)
        assert (done.exit_code) == (2)
        assert "no scheduler can be reached" in done.stderr
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "pip install 'nnbench[cluster]'" in invoke("run", "--cluster", address).stderr
    for flags in (["run", "--split"], ["run", "--host", "a"], ["devices", "--host", "a"]):
        assert "add --cluster ADDRESS" in invoke(*flags).stderr

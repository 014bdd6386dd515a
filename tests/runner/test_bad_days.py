"""Runs that are cut short, disturbed, or short of disk, and names that mean two things."""

import errno
import os
import resource
import shutil
import signal
import subprocess
import time
import zipfile
from pathlib import Path

import numpy as np
import psutil
import pytest
from running import CASES, SLOW, rounds, start, wait_for
from support import COMMAND, INSTANT, cases_of, cli, missing

import nnbench
from nnbench.results import saving
from nnbench.runner.job import prepare

slow = pytest.mark.slow
COPYING = """\
[ -e "$(dirname "$0")/fails$NNBENCH_CHANNELS" ] && exit 1
cp "$NNBENCH_DIR/x.bin" "$NNBENCH_DIR/y.bin"
yes 1 | head -n "$NNBENCH_RUNS" > "$NNBENCH_DIR/times.txt"
"""
SHAPE = dict.fromkeys(("height", "width", "out_height", "out_width"), 1)


@pytest.fixture
def quick(workload):
    return ["run", workload(CASES[:4]), "-b", "numpy", "-c", workload(INSTANT, "c.yaml")]


@pytest.fixture
def copying(workload):
    Path("copy.sh").write_text(COPYING)
    cases = workload({"op": "reshape", **SHAPE, "channels": n, "out_channels": n} for n in (1, 2))
    config = workload(f"programs: {{copy: [sh, {Path('copy.sh').resolve()}]}}", "c.yaml")
    return lambda **more: nnbench.run(cases, config=config, backend="program", check_only=True, output="r.csv", **more)


@pytest.mark.full
@slow
@pytest.mark.parametrize(("kept", "said"), [(3, "only 3 of 4 cases"), (7, "rounds are missing")])
def test_an_unfinished_run_names_no_winner_and_passes_no_gate(kept, said, quick):
    cli(*quick, "-o", "whole.csv")
    Path("cut.jsonl").write_text("".join(Path("whole.jsonl").read_text().splitlines(keepends=True)[: kept + 1]))
    assert "give cut.jsonl instead" in cli("compare", "cut.csv").stderr
    frame = nnbench.read_results("cut.jsonl")
    assert (set(frame["run_finished"]), set(frame["run_cases"])) == ({False}, {4})
    frame.to_csv("cut.csv", index=False)
    for name in ("cut.csv", "cut.jsonl"):
        shown = cli("compare", name).stdout
        assert said in shown
        assert "Fastest" not in shown
    for pair in (("whole.csv", "cut.csv"), ("cut.csv", "whole.csv")):
        gate = cli("compare", *pair, "--fail-on", "broken")
        assert (gate.returncode, said in gate.stderr) == (1, True)
    cli("report", "cut.csv")
    assert said in Path("cut.html").read_text()
    cli(*quick, "-o", "cut.csv", "--resume")
    assert "Fastest correct" in cli("compare", "cut.csv").stdout
    assert cli("compare", "whole.csv", "cut.jsonl", "--fail-on", "broken").returncode == 0


@slow
def test_resume_refuses_another_build_of_a_program(copying):
    copying()
    Path("copy.sh").write_text(COPYING + "# rebuilt\n")
    with pytest.raises(nnbench.InputError, match="builds of a program"):
        copying(resume=True)


@slow
def test_only_failed_rows_are_tried_again(copying):
    Path("fails2").touch()
    assert copying()["status"].tolist() == ["ok", "run_error"]
    Path("fails2").rename("fails1")
    assert copying(resume=True)["status"].tolist() == ["ok", "run_error"]
    assert copying(resume=True, retry_failed=True)["status"].tolist() == ["ok", "ok"]
    assert nnbench.read_results("r.jsonl")["status"].tolist() == ["ok", "ok"]
    with pytest.raises(nnbench.InputError, match="add --resume"):
        copying(retry_failed=True)


@slow
@pytest.mark.parametrize(("sent", "times"), [(signal.SIGHUP, 1), (signal.SIGINT, 40)])
def test_a_hang_up_or_many_interrupts_leave_the_csv_up_to_date(sent, times, workload):
    run = start(["run", workload(CASES), "-b", "numpy", "-c", workload(SLOW, "c.yaml"), "-o", "r.csv"])
    wait_for(lambda: len(rounds()) >= 3)
    for _ in range(times):
        run.send_signal(sent)
        time.sleep(0.002)
    run.communicate()
    frame = nnbench.read_results("r.csv")
    assert frame["rounds"].sum() == len(rounds())
    assert not frame["run_finished"].any()


@pytest.mark.full
@slow
def test_time_spent_suspended_is_no_timeout(workload):
    config = workload("{rounds: 1, min_time: 1, max_time: 1, timeout: 3}", "c.yaml")
    run = start(["run", workload(CASES[:2]), "-b", "numpy", "-c", config, "-o", "r.csv"])
    wait_for(rounds)
    time.sleep(0.3)
    asleep = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
    for each in asleep:
        each.suspend()
    time.sleep(3.5)
    for each in asleep:
        each.resume()
    run.communicate()
    assert nnbench.read_results("r.csv")["status"].tolist() == ["ok", "ok"]


@pytest.mark.full
@slow
def test_two_runs_on_one_device_are_both_warned(quick, workload):
    config = workload("{rounds: 1, min_time: 0.3, max_time: 0.3}", "long.yaml")
    long = start(
        [
            "run",
            "matmul",
            "-s",
            "k=4",
            "-s",
            "m=4",
            "-s",
            "n=" + ",".join(map(str, range(1, 999))),
            "-b",
            "numpy",
            "-c",
            config,
            "-o",
            "r.csv",
        ]
    )
    try:
        wait_for(rounds)
        cli(*quick, "-o", "beside.csv")
        assert any(each["samples"]["readings"].get("contended") for each in rounds())
    finally:
        long.kill()
        long.communicate()
    assert nnbench.read_results("beside.csv")["warnings"].str.contains("contended").all()
    assert "contended" not in cli(*quick, "-o", "alone.csv").stderr


@pytest.mark.full
@slow
def test_a_tilde_is_the_home_folder(quick, monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").resolve()))
    assert cli(*quick, "--output=~/o.csv", "--save-tensors=~/t").returncode == 0
    assert cli("compare", "~/o.csv", "-o~/c.md").returncode == 0
    nnbench.run("~/o.csv", backend="numpy", check_only=True, output="~/again.csv")
    assert {"o.csv", "o.jsonl", "t", "c.md", "again.csv"} <= set(os.listdir("home"))
    assert not Path("~").exists()


@pytest.mark.parametrize("more", [{"force": True}, {"resume": True}])
def test_an_output_never_replaces_an_input(more):
    Path("my.csv").write_text(text := "op,m,n,k\nmatmul,1,2,3\n")
    with pytest.raises(nnbench.InputError, match="is an input of this run"):
        nnbench.run("my.csv", output="./my.csv", **more)
    assert Path("my.csv").read_text() == text


@pytest.mark.full
@slow
def test_a_full_disk_cuts_no_file_short(quick):
    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))

    cli(*quick, "-o", "r.csv")
    Path("r.html").write_text("earlier")
    options = {"env": {"PYTHONDONTWRITEBYTECODE": "1"}, "preexec_fn": limited}
    assert "cannot be written" in cli("report", "r.csv", **options).stderr
    assert Path("r.html").read_text() == "earlier"
    assert cli("run", "softmax", "-b", "numpy", "--save-tensors", "t", "-o", "s.csv", **options).returncode == 1
    assert os.listdir("t") == []


@slow
def test_a_csv_that_is_open_in_a_spreadsheet_stops_nothing(workload, monkeypatch, caplog):
    """Windows refuses to replace it."""

    def replace(source, target, replace=os.replace):
        if Path(target).name == "r.csv":
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(saving, "_SAVE_SECONDS", 0)
    nnbench.run(workload(CASES[:3]), backend="numpy", check_only=True, output="r.csv")
    assert len(nnbench.read_results("r-2.csv")) == 3
    assert "the results are in r-2.csv" in caplog.text


@pytest.mark.full
@slow
def test_a_full_stdout_or_stderr_loses_nothing(quick):
    if not os.path.exists("/dev/full"):
        missing("/dev/full")
    with open("/dev/full", "w") as full:
        for arguments in (["--help"], ["ops"], [*quick, "-o", "r.csv"]):
            done = subprocess.run([*COMMAND, *arguments], stdout=full, stderr=subprocess.PIPE, text=True, check=False)
            assert done.returncode == 1
            assert done.stderr.endswith("error: the output cannot be written: No space left on device\n")
        subprocess.run(
            [*COMMAND, *quick, "-s", "n=2", "-o", "e.csv"], stdout=subprocess.DEVNULL, stderr=full, check=False
        )
    assert len(nnbench.read_results("r.csv")) == len(nnbench.read_results("e.csv")) == 4


@slow
def test_a_name_outside_the_code_page(workload):
    name, env = "\u5c42\N{GREEK SMALL LETTER ALPHA}", {"PYTHONIOENCODING": "cp1252"}
    arguments = "run", workload([CASES[0] | {"name": name}]), "-b", "numpy", "-c", workload(INSTANT, "c.yaml")
    assert "\\u5c42" in cli(*arguments, "-o", "r.csv", env=env, errors="replace").stdout
    assert name in cli("compare", "r.csv", "--format", "csv", env=env, encoding="utf-8").stdout


@pytest.mark.full
@slow
def test_a_drivers_cache_never_stops_a_run(pocl):
    def run(op, **env):
        done = cli("run", op, "-b", pocl, "--check-only", env={"XDG_CACHE_HOME": str(Path("cache").resolve())} | env)
        assert done.returncode == 0
        return done.stderr

    assert "cannot be written" in run("norm", XDG_CACHE_HOME=f"{os.devnull}/cache")
    assert "cache" not in run("norm")
    files = [path for path in Path("cache").rglob("*") if path.is_file()]
    for damaged in ([path for path in files if "norm" in path.name], files):
        for path in damaged:
            path.write_bytes(bytes(path.stat().st_size))
        assert "is damaged" in run("norm")


@pytest.mark.parametrize("content", [bytes(5000), b"\xff\xfe words\n[1]\n", b'{"format": 9}\n', None])
def test_nnbenchs_own_caches_never_stop_a_run(content, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.getcwd())
    Path("nnbench").mkdir()
    for path in (Path("nnbench/peaks.jsonl"), Path("nnbench/tuning.jsonl")):
        path.mkdir() if content is None else path.write_bytes(content)
    assert nnbench.run("norm", backend="numpy", check_only=True, tune=True)["status"].tolist() == ["ok"]


@slow
def test_no_runtime_reaches_for_the_network(require):
    tracer = shutil.which("strace") or missing("strace")
    backends = [f"--backend={require(name)}" for name in ("onnxruntime", "openvino", "ncnn", "litert", "iree", "torch")]
    command = [tracer, "-f", "--seccomp-bpf", "-e", "trace=socket", "-o", "calls", *COMMAND, "run", "norm", *backends]
    Path("home").mkdir()
    env = {name: value for name, value in os.environ.items() if name not in ("ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME")}
    subprocess.run([*command, "--check-only"], env=env | {"HOME": os.path.abspath("home")}, check=True)
    assert "AF_INET" not in Path("calls").read_text()
    caches = {"nnbench", "pocl", "mesa_shader_cache"}  # OpenVINO and ncnn open the drivers to list their devices
    assert [path for path in Path("home").rglob("*") if path.is_file() and not caches & {*path.parts}] == []


def test_no_file_is_read_that_the_user_did_not_name(workload):
    workload("rounds: 77", "default")
    workload(CASES[:1], "quickstart")
    job = prepare([], [], {}, {})
    assert (job.options.rounds, len(job.cases), job.left_out) == (3, 5, [])


def test_a_bundled_name_wins_over_a_file_and_says_how_to_have_the_file(workload):
    shutil.copy(shutil.which("sh"), "matmul")
    workload(CASES[:2], "quickstart")
    workload("{rounds: 77, op_file: ops.py}", "quick")
    Path("ops.py").write_text("open('ran', 'w')")
    job = prepare(["matmul", "quickstart"], [], {"config": "quick"}, {})
    assert (job.options.rounds, len(job.cases), Path("ran").exists()) == (2, 6, False)
    assert [line.partition(";")[0] for line in job.left_out] == [
        *("taken: the bundled config quick", "taken: the op matmul", "taken: the bundled workload quickstart")
    ]
    assert len(prepare(["./quickstart"], [], {}, {}).cases) == 2


def test_a_csvs_ignored_columns_are_named():
    Path("w.csv").write_text("op,mb,m,n,k,#why,act,unused\nmatmul,32,1,2,3,old,relu,\n")
    (line,) = prepare(["w.csv"], [], {}, {}).left_out
    assert "these columns are ignored: 'mb', 'act'." in line


def test_an_archive_is_refused_from_its_header(workload):
    with zipfile.ZipFile("t.npz", "w") as archive, archive.open("x.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)})
    with pytest.raises(nnbench.InputError, match=r"x has shape \(1000000000000,\)"):
        cases_of(workload([{"op": "softmax", "channels": 4, "tensors": "t.npz"}]))


def test_values_as_other_tools_spell_them():
    values = {"m": np.array([4, 8]), "n": np.int64(2), "k": range(3, 4), "dtype": ["fp16", np.float32], "math": "bf16"}
    frame = nnbench.run("matmul", set=values, backend="numpy", check_only=True)
    assert sorted(zip(frame["m"], frame["dtype"], strict=True)) == [(m, f"float{n}") for m in (4, 8) for n in (16, 32)]
    assert set(frame["math"]) == {"bfloat16"}
    spelt = cases_of("matmul", sets=["dtype=half,F32,s8,u8"])
    assert [case.op.dtype for case in spelt] == ["float16", "float32", "int8", "uint8"]


def test_resume_refuses_another_build_of_a_programs_library(workload):
    def build(value):
        Path("lib.c").write_text(f"int status(void) {{ return {value}; }}")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", "libmine.so", "lib.c"], check=True)

    build(3)
    Path("main.c").write_text("int status(void); int main(void) { return status(); }")
    subprocess.run(["cc", "-o", "harness", "main.c", "-L.", "-lmine", "-Wl,-rpath,$ORIGIN"], check=True)
    flags = {"backend": "program", "config": workload("programs: {mine: [./harness]}", "c.yaml"), "output": "o.csv"}
    for resume in (False, True):
        assert list(nnbench.run("softmax", resume=resume, **flags)["status"]) == ["unsupported"]
    build(4)
    with pytest.raises(nnbench.InputError, match="was begun with"):
        nnbench.run("softmax", resume=True, **flags)

"""`--remote`, through a real sshd and a real adbd."""

import os
import re
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
import yaml
from boards import Board, Phone, script, wait_until
from faults import SOUND, kernel
from own_kernels import COPY, SCRIPTS
from support import COMMAND, INSTANT, cases_of, cli, example, failures

import nnbench
from nnbench.backends.remote import machine as machines
from nnbench.backends.remote.devices.base import NATIVE
from nnbench.backends.remote.transport import link
from nnbench.backends.remote.transport.connection import Agent
from nnbench.results import peaks
from nnbench.support.errors import Disconnected, InputError

pytestmark = pytest.mark.slow

APIS = ["opencl", "vulkan", "gles"]
SMALL = dict.fromkeys("mnk", 24)
RESHAPE = {"channels": 1, "height": 2, "width": 3, "out_channels": 6, "out_height": 1, "out_width": 1}


@pytest.fixture
def machine(request, tmp_path_factory, monkeypatch):
    """A board, unless the test asks for `both`."""
    made = getattr(request, "param", Board)(tmp_path_factory.mktemp("m"))
    for name, value in made.environment.items():
        monkeypatch.setenv(name, value)
    machines._visit.cache_clear()
    yield made
    made.stop()


both = pytest.mark.parametrize("machine", [Board, Phone], indirect=True)


def reach(machine):
    return {"remote": machine.url, "device_env": [machine.shared_cache]}


def flags(machine):
    return ["--remote", machine.url, "--device-env", machine.shared_cache]


@both
def test_the_edge_cases_are_right_on_every_api(machine, require, sampled):
    only = sampled(dict.fromkeys(case.name.split()[0] for case in cases_of("edge-cases")), 12, len(machine.url))
    frame = nnbench.run("edge-cases", only=only, backend=list(map(require, APIS)), check_only=True, **reach(machine))
    assert failures(frame) == []
    assert set(frame["backend"]) == set(APIS)
    assert set(frame["host"]) == {machine.name}
    wait_until(lambda: not machine.leftovers())


@both
def test_conform_agrees_with_a_local_run(machine, pocl, require):
    names = ["half_float", "half_rtz_float", "int_float", "uchar_sat_rte_float", "float_uint", "double_long"]
    common = ["conform", *names, "--vector-width", "1,3", "--samples", "2000", "-b", require("vulkan"), "-b", "gles"]
    common += ["-b", "opencl:debian"]
    cli(*common, "-o", "here.csv"), cli(*common, *flags(machine), "-o", "there.csv")
    here, there = (pd.read_csv(f"{name}.csv") for name in ("here", "there"))
    assert (there["status"] == "ok").sum() > 12
    same = [name for name in here if name not in ("run_id", "started", "host")]
    assert there[same].equals(here[same])
    assert set(there["host"]) == {machine.name}


@pytest.mark.parametrize("cache", ["warm", "cold", "rotate"])
def test_times_are_the_devices_with_nothing_of_the_link(cache, machine, require, workload, monkeypatch):
    """The device says that each launch took exactly a quarter of a second."""
    Path("sitecustomize.py").write_text(
        "import sys\n"
        "if '-c' in sys.argv:\n"
        "    from nnbench.backends.remote.transport import wire\n"
        "    from nnbench.backends.remote.transport.connection import Agent\n"
        "    def call(self, name, *fields, call=Agent.call):\n"
        "        reply = call(self, name, *fields)\n"
        "        if name != 'launch':\n"
        "            return reply\n"
        "        _, launches, repeats = fields[:3]\n"
        "        return wire.AgentReply(wire.request(0, 0.25 * launches * repeats, True, False, 0, 0)[4:])\n"
        "    Agent.call = call\n"
    )
    monkeypatch.setenv("PYTHONPATH", os.getcwd(), prepend=os.pathsep)
    config = workload(INSTANT.replace("rounds: 2", "rounds: 1"), "c.yaml")
    name = require(APIS[["warm", "cold", "rotate"].index(cache)])
    (row,) = nnbench.run("matmul", set=SMALL, backend=name, config=config, cache=cache, **reach(machine)).itertuples()
    assert row.status == "ok"
    assert row.median_us == row.wall_us == 250_000 * row.launch_count
    assert "emulated" not in row.warnings


def test_a_users_kernel_is_tuned_and_its_faults_are_found(machine, require):
    files = [kernel("matmul", SOUND, tune={"UNUSED": [1, 2]})]
    Path("bad.cl").write_text("__kernel void run() { nonsense }")
    Path("wild.cl").write_text(
        "__kernel void run(global float* a, global float* b, global float* y) { y[1L << 40] = 1; }"
    )
    files += [kernel("matmul", name, source=f"{name}.cl", scratch={}) for name in ("bad", "wild")]
    files.append(kernel("matmul", "misnamed", entry="other"))
    options = {"tune": True, "tune_time": 0.1, "tune_cache": "t.jsonl", "check_only": True} | reach(machine)
    frame = nnbench.run("matmul", set=SMALL, backend=require("opencl"), kernel_file=files, **options)
    assert frame["status"].tolist() == ["ok", "ok", "compile_error", "crashed", "compile_error"]
    assert frame["tuned"][1]
    assert "nonsense" in frame["message"][2]
    assert "the agent on the device was killed by SIGSEGV" in frame["message"][3]
    assert "no kernel named other; it has: run" in frame["message"][4]
    wait_until(lambda: not machine.leftovers())


@both
def test_each_way_for_a_program_to_fail_has_its_status(machine, workload):
    programs = {name: ["sh", "-c", text] for name, (text, _, _) in SCRIPTS.items()} | {"absent": ["no-such-command"]}
    config = workload(INSTANT + yaml.safe_dump({"programs": programs, "timeout": 5}), "c.yaml")
    rows = nnbench.run("reshape", backend="program", config=config, set=RESHAPE, **reach(machine)).set_index("device")
    for name, (_, status, message) in SCRIPTS.items():
        assert rows.loc[name, "status"] == status, (name, rows.loc[name, "message"])
        assert message in str(rows.loc[name, "message"]), name
    assert "the device cannot run no-such-command" in rows.loc["absent", "message"]
    wait_until(lambda: not machine.leftovers())
    assert not any(each.info["cmdline"] == ["sleep", "86399"] for each in psutil.process_iter(["cmdline"]))


@both
def test_a_program_is_pushed_once_and_names_stay_text(machine, workload):
    text = f"$(touch {machine.folder}/a) `touch {machine.folder}/b`; touch {machine.folder}/c ' \" \\ * é"
    name = "a b;$(x)'.sh"
    script(Path(name), f'printf "%s|%s|%s|%s" "$1" "$WORD" "$(cat "$2")" "$0" > ~/seen; {COPY}')
    Path("weights.txt").write_text("data")
    config = workload(yaml.safe_dump({"programs": {"p": [f"./{name}", text, "weights.txt"]}}), "c.yaml")
    options = {"remote": machine.url, "device_env": {"WORD": text}, "config": config, "check_only": True}
    assert failures(nnbench.run("reshape", backend="program", set=RESHAPE, **options)) == []
    *seen, path = (machine.home / "seen").read_text().split("|")
    assert seen == [text, text, "data"]
    assert not [each for each in "abc" if (machine.folder / each).exists()]

    pushed = {each: each.stat().st_ino for each in Path(path).parents[1].rglob("*") if each.is_file()}
    assert len(pushed) == 3  # with the agent
    assert failures(nnbench.run("reshape", backend="program", set=RESHAPE, **options)) == []
    assert {each: each.stat().st_ino for each in pushed} == pushed


def test_the_documented_program_runs_there(machine, workload):
    Path("harness.c").write_text(example("kernels#a-program", "c"))
    subprocess.run(["cc", "harness.c", "-o", "harness"], check=True)
    options = {"config": workload(INSTANT + example("kernels#a-program", "yaml"), "c.yaml"), "backend": "program"}
    frame = nnbench.run("elementwise", set={"fn": ["relu", "tanh"]}, **options, **reach(machine))
    assert frame["status"].tolist() == ["ok", "unsupported"]


@both
def test_a_reboot_loses_nothing(machine, require, workload):
    cases = workload({"op": "matmul", "name": f"c{m}", "m": m, "n": 8, "k": 8} for m in range(1, 7))
    command = ["run", cases, "-b", require("gles"), "-c", workload(INSTANT, "c.yaml"), "-o", "r.csv", *flags(machine)]
    run = subprocess.Popen([*COMMAND, *command], stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)
    journal = Path("r.jsonl")
    wait_until(lambda: journal.exists() and journal.read_text().count('"type":"round"') >= 2, 120)
    machine.prelude.write_text("exit 1")  # so that it stays down
    machine.stop()
    said = run.communicate(timeout=60)[1]
    assert run.returncode == 1
    assert f"error: {machine.url} " in said
    assert "run the same command with: -o r.csv --resume" in said
    before = journal.read_text()
    assert set(nnbench.read_results("r.csv")["status"]) == {"ok"}

    machine.prelude.write_text("")
    machine.start()
    assert cli(*command, "--resume").returncode == 0
    assert journal.read_text().startswith(before)
    frame = nnbench.read_results("r.csv")
    assert frame["status"].tolist() == ["ok"] * 6
    assert frame["rounds"].tolist() == [2] * 6


@both
def test_a_pulled_cable_is_noticed_at_both_ends(machine, monkeypatch):
    monkeypatch.setattr(link, "SILENT_SECONDS", 3.0)
    with Agent(machine.url, NATIVE) as agent:
        assert agent.call("execute", "log", 2, "sleep", "4", 0).integer() == 0  # a long launch is no silence
        servers = machine.servers()
        assert machine.leftovers()
        threading.Timer(0.5, lambda: [each.suspend() for each in servers]).start()
        with pytest.raises(Disconnected, match="was lost: it has been silent for 3 s"):
            agent.call("execute", "log", 2, "sleep", "86398", 0)
        wait_until(lambda: not machine.leftovers())
        assert not any(each.info["cmdline"] == ["sleep", "86398"] for each in psutil.process_iter(["cmdline"]))
    for each in servers:
        with suppress(psutil.Error):
            each.kill()


@both
def test_no_agent_outlives_a_killed_nnbench(machine, workload):
    config = workload(yaml.safe_dump({"programs": {"p": ["sh", "-c", "touch ~/began; sleep 86397"]}}), "c.yaml")
    run = subprocess.Popen([*COMMAND, "run", "reshape", "-b", "program", "-c", config, *flags(machine)])
    wait_until((machine.home / "began").exists, 120)
    run.send_signal(signal.SIGKILL)
    run.wait()
    wait_until(lambda: not machine.leftovers())


def test_scratch_that_a_reboot_left_is_removed(machine):
    with Agent(machine.url, NATIVE) as first:
        used = Path(first.call("folders").text())
        (stale := used.with_name("scratch-old") / "inner").mkdir(parents=True)
        for each in (used, stale.parent):
            os.utime(each, (0, 0))
        with Agent(machine.url, NATIVE) as second:
            second.call("folders")
        assert used.exists()
        assert not stale.parent.exists()


def refusal(url):
    done = cli("run", "matmul", "--remote", url)
    assert done.returncode == 2
    assert not Path("results").exists()
    (line,) = done.stderr.splitlines()
    return line


def test_a_board_that_cannot_be_used_is_told_why(machine):
    assert "ssh://elsewhere cannot be used: " in refusal("ssh://elsewhere")
    machine.prelude.write_text("mount -t tmpfs -o size=8k full home")
    assert re.search("No space left on device.*; the device is full", refusal(machine.url))
    (machine.folder / "key.pub").write_text("")
    assert "set up a key" in refusal(machine.url)
    (machine.folder / "known").write_text("")
    assert "connect once with ssh itself" in refusal(machine.url)


@pytest.mark.parametrize("machine", [Phone], indirect=True)
def test_a_phone_that_is_not_there_is_told_so(machine):
    assert "device 'other' not found; `adb devices` lists" in refusal("adb://other")
    assert nnbench.devices(remote="adb://")["available"].any()


def test_a_phone_that_has_not_allowed_debugging_is_told_so(monkeypatch):
    """Debian's adbd asks for no authorisation."""
    script(Path("adb"), "echo 'adb: device unauthorized.' >&2; echo 'Otherwise check for a dialog.' >&2; exit 1")
    monkeypatch.setenv("PATH", os.getcwd(), prepend=os.pathsep)
    assert "unlock the device, and allow USB debugging" in refusal("adb://")


def test_a_talkative_login_script_does_no_harm(machine):
    shell = script(machine.folder / "shell", 'printf "Welcome!\\nno newline"; echo warning >&2; exec /bin/sh "$@"')
    (machine.folder / "passwd").write_text((machine.folder / "passwd").read_text().replace("/bin/sh", shell))
    with Agent(machine.url, NATIVE) as agent:
        assert agent.machine.name == "board"


def test_temperature_and_throttling_are_recorded_and_a_run_waits_to_cool(machine, require, workload):
    options = {"set": SMALL, "backend": require("gles"), "config": workload(INSTANT, "c.yaml")} | reach(machine)
    with pytest.raises(InputError, match="shows no temperature"):
        nnbench.run("matmul", cool_to=50, **options)
    zones = {"cpu-thermal": 81500, "gpu0": 62000, "vbat": 99000, "cpu-hw-trip-0": 105000}
    for number, (kind, temperature) in enumerate(zones.items()):
        machine.show(f"thermal/thermal_zone{number}/type", kind)
        machine.show(f"thermal/thermal_zone{number}/temp", temperature)
    for number, kind in enumerate(["cpufreq-cpu0", "pwm-fan"]):
        machine.show(f"thermal/cooling_device{number}/type", kind)
        machine.show(f"thermal/cooling_device{number}/cur_state", 2)
    (hot,) = nnbench.run("matmul", cool_to=70, cool_time=0.1, **options).itertuples()
    assert hot.temperature_c == 81.5
    assert {"throttled", "hot"} <= set(hot.warnings.split())

    def cool_down():
        wait_until(Path("r.jsonl").exists, 120)
        time.sleep(4)
        machine.show("thermal/cooling_device0/cur_state", 0)
        machine.show("thermal/thermal_zone0/temp", 40000)

    threading.Thread(target=cool_down).start()
    (cool,) = (
        nnbench.run("matmul", cool_to=70, timeout=3, output="r.csv", **options).fillna({"warnings": ""}).itertuples()
    )
    assert cool.temperature_c == 62
    assert not {"throttled", "hot"} & set(cool.warnings.split())


def test_debug_shrinks_a_fault_on_the_device(machine, require):
    case = ["matmul", "-sm=70", "-sn=2", "-sk=2", "--kernel-file", kernel("matmul", "STOPS_AT_64_ROWS")]
    done = cli("debug", *case, "-b", require("opencl"), "--check-only", "-o", "out", *flags(machine))
    assert done.returncode == 1
    assert " m=65 " in done.stdout
    assert Path("out/repro.c").exists()
    assert f"--remote {machine.url}" in done.stdout


@pytest.mark.full
def test_peaks_are_kept_under_the_devices_name(machine, require, workload, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.getcwd())
    assert cli("peak", "-b", require("opencl"), *flags(machine)).returncode == 0
    assert [each.host for each in peaks.stored()] == ["board"]
    options = {"set": SMALL, "backend": "opencl", "config": workload(INSTANT, "c.yaml")}
    assert nnbench.run("matmul", **options, **reach(machine))["bound"].notna().all()
    assert nnbench.run("matmul", **options)["bound"].isna().all()

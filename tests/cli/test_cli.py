import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from made import invoke
from support import COMMAND, INSTANT, cases_of, cli, flags_of

import nnbench
from nnbench.cli.render.answer import show_results
from nnbench.options import Config
from nnbench.problems.ops import OPS
from nnbench.runner.workers import discovery
from nnbench.support.device import Device

NO_VULKAN = {"VK_ICD_FILENAMES": "/nowhere", "VK_DRIVER_FILES": "/nowhere"}


def imported_by(*arguments):
    script = "import sys; from nnbench.cli import main; main(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).splitlines()[-1].split())


@pytest.mark.slow
def test_help_imports_nothing_heavy_and_the_parent_no_driver():
    assert not imported_by("--help") & {"numpy", "pandas", "pydantic", "rich"}
    drivers = {
        "pyopencl",
        "vulkan",
        "OpenGL",
        "torch",
        "iree",
        "onnx",
        "onnxruntime",
        "ai_edge_litert",
        "openvino",
        "ncnn",
    }
    assert not imported_by("run", "norm", "--check-only") & (drivers | {"scipy"})


@pytest.mark.slow
def test_list_and_ops():
    assert re.search(r"^resnet50 +43 cases", cli("list").stdout, re.MULTILINE)
    assert "res2_3x3" in cli("list", "resnet50").stdout
    assert all(name in cli("ops").stdout for name in OPS)
    assert "NNBENCH_CONV_KERNEL NNBENCH_KERNEL CK_CONV_KERNEL" in cli("ops", "conv").stdout


@pytest.mark.parametrize(
    "arguments", [["run", "resnet5"], ["ops", "cnv"], ["list", "resnet5"], ["run", "--rounds", "x"]]
)
def test_bad_input_exits_2_and_writes_nothing(arguments):
    done = cli(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n"), os.listdir()) == (2, "", 1, [])


@pytest.mark.slow
def test_a_missing_backend_is_an_error_only_when_asked_for(without_extras):
    (vulkan,) = [
        each for each in json.loads(cli("devices", "--json", env=NO_VULKAN).stdout) if each["backend"] == "vulkan"
    ]
    assert not (vulkan["available"])
    assert "install" in vulkan["message"]
    fresh = NO_VULKAN | {"XDG_CACHE_HOME": str(Path("cache").resolve())}
    unasked = cli("run", "norm", "--check-only", env=fresh)
    assert (unasked.returncode) == (0)
    assert "These backends are not available: vulkan, " in unasked.stderr
    assert len(list(Path("results").glob("norm-*.csv"))) == 1
    assert "not available" not in cli("run", "norm", "--check-only", env=fresh).stderr
    verbose = cli("run", "norm", "--check-only", "-v", env=fresh)
    assert f"vulkan is not available: {vulkan['message']}\n" in verbose.stderr
    asked = cli("run", "norm", "-b", "vulkan", env=NO_VULKAN)
    assert (asked.returncode) == (2)
    assert vulkan["message"] in asked.stderr


def test_a_run_in_which_nothing_could_run_exits_1():
    done = cli("run", "norm", "-s", "dtype=int8", "-b", "numpy")
    assert (done.returncode) == (1)
    assert "unsupported: norm has no quantised definition" in done.stdout


def test_choosing_devices(monkeypatch):
    devices = [
        Device("opencl", i, name, kind, "")
        for i, (name, kind) in enumerate([("Xeon", "cpu"), ("Old 4090", "gpu"), ("Arc", "gpu")])
    ]
    broken = set()
    monkeypatch.setattr(discovery.Lister, "__init__", lambda *_: None)
    monkeypatch.setattr(discovery.Lister, "devices", lambda *_: devices)
    monkeypatch.setattr(discovery.Lister, "probe", lambda _, device: "broken" if device.index in broken else "")
    monkeypatch.setattr(discovery.Lister, "retry_without_cache", lambda _, device, fault, note: fault)
    notes = []

    def chosen(text):
        return [each.index for each in discovery.select([discovery.parse_request(text)], Config(), notes.append)]

    assert [chosen(f"OpenCL:{part}") for part in ("0", "xEON", "cpu", "4090", "all")] == [[0], [0], [0], [1], [0, 1, 2]]
    broken.add(1)
    assert (chosen("opencl"), notes) == ([2], ["opencl:1 (Old 4090) cannot run a kernel: broken; trying the next"])
    broken.add(2)
    with pytest.raises(nnbench.InputError, match=r"Arc\) cannot run a kernel"):
        chosen("opencl")
    with pytest.raises(nnbench.InputError, match="no device '4'"):
        chosen("opencl:4")


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar_with_the_time_left(workload):
    reader, writer = pty.openpty()
    command = [*COMMAND, "run", "norm", "-b", "numpy", "-c", workload(INSTANT, "c.yaml")]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=writer, env=os.environ | {"TERM": "xterm"}, check=True)
    assert b"left  round 2: norm on numpy" in os.read(reader, 2**16)


def test_the_table(workload, capsys):
    cases = cases_of(
        workload(
            {"name": name, "op": "norm", "channels": 1, "count": n} for name, n in (("[b]a" * 9, 3), ("b", 1), ("c", 1))
        )
    )
    rows = [
        {
            "workload": "w",
            "case": case.name,
            "case_id": case.id,
            "count": case.count,
            "backend": f"backend{b}",
            "device_index": 0,
        }
        | {"implementation": "builtin", "warnings": None, "status": "ok", "message": None, "median_us": 100.0 * (b + 1)}
        for case in cases
        for b in range(7)
    ]
    for row in (rows[6], rows[13]):
        row |= {"status": "unsupported", "message": "no", "median_us": None}
    rows[-7] |= {"status": "wrong", "message": "why", "median_us": None}
    show_results(pd.DataFrame(rows), cases)
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 80
    # A target with a failed row cannot win.
    assert next(line for line in lines if line.startswith("total")).split()[:5] == ["total", "400", "us", "800", "us*"]
    assert next(line for line in lines if line.startswith("c ")).split()[:5] == ["c", "1", "wrong", "200", "us*"]
    assert "over the 2 of 3 cases" in " ".join(" ".join(lines).split())
    assert "  c on backend0: wrong: why" in lines
    assert any("backend6" in line for line in lines)
    assert any("[b]a" in line for line in lines)


def help_sections(command):
    sections = re.findall(r"^(\w+):\n((?:  .*\n)+)", invoke(command, "--help").stdout, re.MULTILINE)
    return {heading: re.findall(r"^  (?:-\w, )?(\S+)", text, re.MULTILINE) for heading, text in sections}


@pytest.mark.parametrize("command", ["run", "ab", "debug", "fuzz", "conform"])
def test_help_lists_each_option_once_under_its_heading(command):
    sections = help_sections(command)
    listed = [name for names in sections.values() for name in names]
    assert sorted(listed) == sorted(["--help", *(each.opts[-1] for each in flags_of(command))])
    assert sections["Devices"][0] == "--backend"
    assert "--seed" in sections["Checking"]


def test_only_a_long_list_of_options_has_headings():
    assert help_sections("run")["Options"] == ["--help"]
    assert list(help_sections("peak")) == ["Options"]

"""Outside programs and plug-ins."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import yaml
from own_kernels import SCRIPTS
from support import INSTANT, ROOT, cases_of, cli, example, missing

import nnbench
from nnbench.backends.libraries.program import variables
from nnbench.options import Config
from nnbench.problems.ops import OPS
from nnbench.workload.compat import ck

pytestmark = pytest.mark.slow


def test_each_way_to_fail_has_its_status_and_the_run_goes_on(workload):
    programs = {name: ["sh", "-c", script] for name, (script, _, _) in SCRIPTS.items()}
    config = workload(INSTANT + yaml.safe_dump({"programs": programs, "timeout": 5}), "c.yaml")
    shape = {"channels": 1, "height": 2, "width": 3, "out_channels": 6, "out_height": 1, "out_width": 1}
    rows = nnbench.run("reshape", backend="program", config=config, set=shape).set_index("device")
    for name, (_, status, message) in SCRIPTS.items():
        assert (rows.loc[name, "status"]) == (status), name
        assert message in str(rows.loc[name, "message"]), name
    assert (rows.loc["right", "median_us"], rows.loc["right", "timer"]) == (0.5, "device")
    assert nnbench.run("reshape", backend="program:early", config=config, set=shape)["status"][0] == "run_error"
    assert not any(each.info["cmdline"] == ["sleep", "86399"] for each in psutil.process_iter(["cmdline"]))


def test_the_c_example(workload):
    Path("sub").mkdir()
    Path("harness.c").write_text(example("kernels#a-program", "c"))
    subprocess.run(
        [shutil.which("cc") or missing("cc"), "-O2", "-Wall", "-Werror", "harness.c", "-o", "sub/harness"], check=True
    )
    config = workload(INSTANT + example("kernels#a-program", "yaml"), "sub/c.yaml")
    frame = nnbench.run("elementwise", backend="program", config=config, set={"fn": ["relu", "add"], "layout": "NHWC"})
    assert list(frame["status"]) == ["ok", "unsupported"]
    assert frame["median_us"][0] > 0


@pytest.mark.parametrize(
    ("program", "message"), [("./gone", "is a list of arguments"), ("[./gone]", "c.yaml:1: './gone' is no executable")]
)
def test_a_bad_program_is_refused(program, message, workload):
    with pytest.raises(nnbench.InputError, match=message):
        cases_of("conv", config=workload(f"programs: {{a: {program}}}", "c.yaml"))


@pytest.mark.parametrize("name", OPS)
def test_a_programs_ck_variables_describe_the_case(name):
    op = OPS[name].model_validate(OPS[name].example)
    given = variables(op, Config())
    assert ck.read(OPS[name], given).keys() == set(ck.variables(OPS[name]).values())
    assert cases_of(name, env={key: text for key, text in given.items() if key.startswith("CK_")})[0].op == op


def test_an_installed_package_adds_a_backend(workload):
    source = shutil.copytree(ROOT / "tests/plugin", "plugin")
    install = ["-m", "pip", "install", "-q", "--no-index", "--no-build-isolation", "--target", "site", f"./{source}"]
    subprocess.run([sys.executable, *install], check=True)
    env = {"PYTHONPATH": str(Path("site").resolve())}
    done = cli("run", "elementwise", "norm", "-b", "adder", "-c", workload(INSTANT, "c.yaml"), "-o", "r.csv", env=env)
    assert (done.returncode, list(nnbench.read_results("r.csv")["status"])) == (0, ["ok", "unsupported"])
    broken = cli("run", "-b", "broken", env=env)
    assert (broken.returncode) == (2)
    assert "No module named 'nnbench_absent'" in broken.stderr


def test_without_the_extras_devices_says_how_to_get_each(without_extras):
    found = {each["backend"]: each for each in json.loads(cli("devices", "--json").stdout)}
    for name in ("iree", "litert", "ncnn", "onnxruntime", "openvino", "torch"):
        assert not (found[name]["available"])
        assert "; pip install " in found[name]["message"]
    assert found["numpy"]["available"]

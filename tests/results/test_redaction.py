"""The values of the user's variables reach no file and no output."""

from pathlib import Path

import pytest
from faults import kernel
from support import INSTANT, cli

import nnbench
from nnbench.support.redaction import redacted

SECRET = "hunter2-0f9e8d"
SMALL = "matmul", "-s", "m=65", "-s", "n=4", "-s", "k=4"


def assert_kept(*commands):
    written = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert SECRET not in written.decode(errors="replace") + "".join(each.stdout + each.stderr for each in commands)


@pytest.mark.parametrize(
    ("name", "shown"),
    [("VK_ICD_FILENAMES", True), ("LD_LIBRARY_PATH", True), ("HF_TOKEN", False), ("CUDA_API_KEY", False), ("X", False)],
)
def test_only_a_drivers_variable_keeps_its_value(name, shown):
    assert (redacted(f"{name}={SECRET}") == f"{name}={SECRET}") == shown
    assert redacted(f"{name}={SECRET}") != redacted(f"{name}=other")


@pytest.mark.slow
def test_ab_records_a_name_and_a_digest(workload):
    sides = "--before", f"NNBENCH_DEVICE_ENV=KEY={SECRET}", "--after", f"TOKEN={SECRET}"
    done = cli("ab", *SMALL, "-b", "numpy", "-c", workload(INSTANT, "c.yaml"), "--budget", "0", *sides, "-o", "t")
    assert_kept(done, cli("report", "t/before.csv", "t/after.csv"))
    assert nnbench.read_results("t/after.csv")["label"][0] == redacted(f"TOKEN={SECRET}")


@pytest.mark.slow
def test_the_folder_of_debug_asks_its_reader_for_the_value(pocl):
    variables = "--device-env", f"KEY={SECRET}", "--device-env", "POCL_DEBUG=0"
    file = kernel("matmul", "STOPS_AT_64_ROWS")
    assert_kept(cli("debug", *SMALL, "-b", pocl, "--kernel-file", file, "--check-only", *variables, "-o", "bug"))
    assert '--device-env "KEY=$KEY" --device-env POCL_DEBUG=0' in Path("bug/README.md").read_text()


def test_another_value_stops_a_resume_and_is_not_shown():
    command = "run", *SMALL, "-b", "numpy", "--check-only", "-o", "r.csv", "--resume"
    first, same, other = (cli(*command, env={"NNBENCH_DEVICE_ENV": f"KEY={SECRET}{x}"}) for x in ("", "", "2"))
    assert (first.returncode, same.returncode, other.returncode) == (0, 0, 2)
    assert_kept(first, same, other)

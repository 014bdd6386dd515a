"""`nnbench conform`, on real drivers."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from conform_faults import Planted
from support import INSTANT, ROOT, page

import nnbench
from nnbench.cli import main
from nnbench.cli.render.progress import ProgressBar
from nnbench.results.columns import MEANINGS
from nnbench.support.device import Device
from nnbench.tools.conform import execute as running
from nnbench.tools.conform import rows as table
from nnbench.tools.conform.cases import CONVERSIONS
from nnbench.tools.conform.inputs import CHUNK, special
from nnbench.tools.conform.job import ConformJob, prepare
from nnbench.tools.conform.scalars import INT, SHORT
from nnbench.tools.conform.service import TIMED_INPUTS

pytestmark = pytest.mark.slow


def conform(*arguments):
    return CliRunner().invoke(main, ["conform", *arguments], catch_exceptions=False)


@pytest.fixture
def known_devices(findings, monkeypatch):
    """Finding and probing them again for each run would take longer than the run."""

    def devices(request, note):
        rows = findings[findings["available"]].itertuples()
        found = [Device(row.backend, row.device_index, row.device, row.device_kind, row.driver) for row in rows]
        return [
            next(each for each in found if each.backend == backend and index in ("", str(each.index)))
            for backend, index, _ in request.backends
        ]

    monkeypatch.setattr(ConformJob, "devices", devices)


def test_the_names():
    names = conform("--list").stdout.split()
    assert len({name for name in names if "half" not in name}) == 900
    assert len({name for name in names if not name.startswith("v")}) == 1045
    assert conform("--list", "CHAR_sat_rt[ez]_float", "vload_half").stdout.split() == [
        *("char_sat_rte_float", "char_sat_rtz_float", "vload_half")
    ]
    assert len(conform("--list", "--vector-width", "implicit").stdout.split()) == 11 * 11
    assert conform("--list", "*half*", "-b", "gles").stdout.split() == ["half_float", "float_half"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("float_sat_int", "_sat is illegal for a floating-point result; use float_int"),
        ("char_rte_sat_float", "did you mean"),
        ("int_float x*", "no conversion matches 'x*'"),
        ("--vector-width 5", "'5' is not one of implicit, 1, 2, 3, 4, 8, 16"),
        ("int_sat_float --vector-width implicit", "has no such --vector-width"),
        ("--samples -1", "--samples: must be at least 0"),
        ("--samples 4294967297", "--samples: must be at most"),
        ("-b numpy", "choose from opencl, vulkan, gles"),
        ("--resume", "name its CSV with -o"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(arguments, message):
    done = conform(*arguments.split())
    assert (done.exit_code, list(Path().iterdir())) == (2, [])
    assert message in done.output


@pytest.mark.usefixtures("known_devices")
def test_planted_faults_are_caught_and_spoil_no_other_row(pocl, monkeypatch):
    monkeypatch.setattr(running, "ConformService", Planted)
    names = ["int_rte_float", "char_sat_rte_float", "double_float", "float_long", "uchar_uchar"]
    names += ["short_rt[enp]_int", "ulong_int"]
    flags = {"backend": pocl, "output": "r.csv", "threads": 1}
    finished = running.execute(prepare(names, flags, {}, widths=["1,4"], samples=0), ProgressBar(False))
    rows = finished.frame.set_index(["case", "vector_width"])
    assert rows["status"][rows["status"] != "ok"].to_dict() == {
        **{(case, 1): "wrong" for case in names[:4]},
        ("uchar_uchar", 4): "wrong",
        ("short_rtp_int", 1): "compile_error",
        ("short_rtn_int", 1): "crashed",
        **{("ulong_int", width): "unsupported" for width in (1, 4)},
    }
    assert (len(rows), finished.exit_status) == (18, 1)
    first = rows[["first_bad_input", "expected", "actual"]]
    assert list(first.loc["int_rte_float", 1]) == ["0x3f000000", "0x00000000", "0x00000001"]
    assert list(first.loc["char_sat_rte_float", 1]) == ["0x42ff0000", "0x7f", "0x80"]
    assert list(first.loc["double_float", 1]) == ["0x80000000", "0x8000000000000000", "0x0000000000000000"]
    assert list(first.loc["float_long", 1]) == ["0x0020000020000001", "0x5a000001", "0x5a000000"]
    assert rows["mismatches"]["uchar_uchar", 4] == 255  # it writes nothing, and one input equals the poison

    # The driver has none of these faults. It does give what the last row is made to claim.
    claims = pd.read_csv("r.csv", dtype=str).query("case in ('double_float', 'float_long') and status == 'wrong'")
    claims.loc[claims["case"] == "double_float", "actual"] = "0x8000000000000000"
    claims.to_csv("claims.csv")
    script = [sys.executable, ROOT / "scripts/confirm_conversions.py", "claims.csv"]
    done = subprocess.run(script, capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "1 of 2 confirmed")
    assert "NOT CONFIRMED (the CSV has 0x5a000000): 0x0020000020000001 gives 0x5a000001" in done.stdout


def test_every_width_and_resuming(pocl, request):
    arguments = ["-b", pocl, "-o", "r.csv", "--samples", "1000", "--threads", "1"]
    arguments += ["float_ulong", "vload_half", "vstorea_half_rtz_float"]
    done = conform(*arguments)
    assert done.exit_code == 0
    assert "3 conversions, 17 rows: 17 ok" in done.stdout
    rows = pd.read_csv("r.csv")
    assert list(rows["vector_width"]) == [0, 1, 2, 3, 4, 8, 16, 1, 2, 3, 4, 8, 16, 2, 4, 8, 16]
    assert set(rows.query("exhaustive")["inputs"]) == {2**16}
    assert rows["run_finished"].all()

    request.getfixturevalue("known_devices")
    whole, lines = Path("r.csv").read_bytes(), Path("r.jsonl").read_text().splitlines(keepends=True)
    Path("r.jsonl").write_text("".join(lines[:-4]) + lines[-4][:20])
    assert "13 of 17 steps were done before" in conform(*arguments, "--resume").output
    assert Path("r.csv").read_bytes() == whole
    for change, message in (("--seed=1", "seed 0, not 1"), ("int_int", "without int_int"), ("--ftz", "ftz False")):
        done = conform(*arguments, "--resume", change)
        assert done.exit_code == 2
        assert message in done.output
    assert "add --resume" in conform(*arguments).output
    with pytest.raises(nnbench.InputError, match="written by `nnbench conform`"):
        nnbench.run("norm", backend="numpy", output="r.csv", resume=True)
    Path("r.jsonl").write_bytes((ROOT / "tests/stored/format1.jsonl").read_bytes())
    assert "written by `nnbench run`" in conform(*arguments, "--resume").output


@pytest.mark.usefixtures("known_devices")
def test_a_deep_check_is_shared_out_and_then_timed(pocl, monkeypatch, workload):
    monkeypatch.setattr(running, "_PART_CHUNKS", 1)
    arguments = ["short_sat_int", "--vector-width", "8", "--samples", str(CHUNK + 7), "-b", pocl, "--threads", "2"]
    done = conform(*arguments, "--time", "-c", workload(INSTANT, "c.yaml"), "-o", "r.csv")
    (row,) = pd.read_csv("r.csv").itertuples()
    assert (done.exit_code, row.inputs) == (0, len(special(INT, SHORT)) + CHUNK + 7)
    assert row.throughput_gelem_per_s * row.median_us * 1e3 == pytest.approx(TIMED_INPUTS, rel=1e-4)
    records = map(json.loads, Path("r.jsonl").read_text().splitlines()[1:])
    assert [bool(record["samples"]) for record in records] == [False, True, True]


@pytest.mark.usefixtures("known_devices")
def test_an_interrupted_run_keeps_its_rows(pocl, monkeypatch):
    def doing(self, heading):
        if heading.startswith("int_char"):
            raise KeyboardInterrupt

    monkeypatch.setattr(ProgressBar, "doing", doing)
    done = conform("char_char", "int_char", "--vector-width", "2", "-b", pocl, "--threads", "1", "-o", "r.csv")
    assert (done.exit_code, list(pd.read_csv("r.csv")["case"])) == (130, ["char_char"])
    assert "-o r.csv --resume" in done.output
    assert list(pd.read_csv("r.csv")["run_finished"]) == [False]


@pytest.mark.usefixtures("known_devices")
@pytest.mark.parametrize("name", ["vulkan", "gles", "webgpu"])
def test_shaders(name, require):
    flags = ["--vector-width", "1,3", "--samples", "1000", "--threads", "1", "-o", "r.csv"]
    done = conform("*", "long_double", "-b", require(name), *flags)
    rows = pd.read_csv("r.csv")
    assert done.exit_code == 0
    assert list(rows.query("status != 'ok'")["case"].unique()) == ["long_double"]
    assert (rows["status"] == "ok").sum() == 18 * 2
    assert set(rows.dropna(subset="rounding")["case"]) == {"half_float", "float_int", "float_uint"}
    assert rows.query("case in ('half_float', 'float_half')")["denormals"].notna().all()
    assert "The driver's choices" in done.stdout


def test_the_manual_has_each_column_that_run_lacks():
    assert [name for name in table.COLUMNS if name not in MEANINGS and f"`{name}`" not in page("conform")] == []
    assert f"{len(CONVERSIONS):,}" in page("conform")

import io
import shlex
from pathlib import Path

import pandas as pd
import pytest
import yaml
from made import H100, file, frame, invoke, row
from markdown_it import MarkdownIt
from support import example

import nnbench
from nnbench.analysis.compare import compare


def verdicts(before, after, by="case", **options):
    rows = compare(frame(*before), frame(*after), **options).query("scope == 'case'")
    return list(zip(rows[by], rows["verdict"], strict=True))


def test_speed_ups_and_totals():
    rows = [row("a", 10, count=3), row("b", 40), row("c", 5), row("a", 5, count=3, backend="vulkan")]
    rows += [row("b", 50, backend="vulkan"), row("c", "unsupported", backend="vulkan")]
    rows.append(row("b", 20, implementation="winograd"))
    table = compare(frame(*rows), baseline="OpenCL").set_index(["scope", "target"])
    assert table.loc["case"].query("case == 'b'")["speedup"].to_dict() == {
        "opencl": 1,
        "vulkan": 0.8,
        "opencl winograd": 2,
    }
    assert table.loc["total", "median_us"].to_dict() == {"opencl": 70, "vulkan": 65}
    assert table.loc["geomean", "speedup"]["vulkan"] == pytest.approx((2 * 0.8) ** 0.5)
    assert table.loc["best", ["median_us", "speedup"]].to_numpy().tolist() == [[35, 2]]
    text = invoke("compare", file("a.csv", *rows)).output
    assert "Fastest correct: vulkan, 65.0 us for 2 of 3 cases, 1.08x the speed of the runner-up, opencl." in text
    assert "Left out: c." in text
    assert "opencl winograd has no total: it timed 1 of 3 cases, at 2.00x" in text


def test_a_wrong_result_never_wins():
    rows = [row(name, 10) for name in "abc"] + [row(name, 1, backend="gles") for name in "ab"]
    rows.append(row("c", 1, backend="gles", status="wrong"))
    fastest = compare(frame(*rows)).query("fastest")
    assert list(fastest["target"]) == ["opencl", "gles", "gles", "opencl"]
    assert fastest["scope"].iloc[-1] == "total"
    assert "gles cannot win: 1 wrong." in invoke("compare", file("a.csv", *rows)).output


def test_with_no_times_or_no_correct_backend_nobody_wins():
    rows = [row("a"), row("b", "wrong")]
    assert list(compare(frame(*rows))["scope"]) == ["case", "case"]
    assert "Nothing was timed; 1 of 2 rows passed" in invoke("compare", file("a.csv", *rows)).output
    assert "No backend is fastest" in invoke("compare", file("a.csv", row("a", 1), rows[1])).output


def test_hosts_and_devices_stand_side_by_side():
    rows = [row("a", 8), row("a", 4, device_index=1, device="Other"), row("a", 2, host="there")]
    for baseline in ("opencl:1", "opencl:oth", "opencl:1 @here"):
        table = compare(frame(*rows), baseline=baseline)
        speedups = table.query("scope == 'total'").set_index("target")["speedup"].to_dict()
        assert speedups == {"opencl:0 @here": 0.5, "opencl:1 @here": 1, "opencl @there": 2}
    assert table.query("scope == 'best'").set_index("host")["median_us"].to_dict() == {"here": 4, "there": 2}


def test_the_h100_totals_are_those_of_the_run():
    totals = compare(H100, baseline="torch").query("scope == 'total'").set_index("target")["speedup"]
    assert totals.round(2).to_dict() == {"opencl": 1.98, "vulkan": 1.99, "gles": 1.5, "torch": 1}


def test_every_verdict():
    pairs = {
        "slower": (10, 12),
        "faster": (10, 8),
        "same": (10, 10.1),
        "same too": (10, 10),
        "same again": (10, 10),
        "unsure": (10, 10.5),
        "unsure untimed": (10, None),
        "same checked": (None, None),
        "same failure": ("wrong", "crashed"),
        "broken": (10, "wrong"),
        "broken support": (None, "unsupported"),
        "fixed": ("timeout", 10),
    }
    before, after = ([row(name, pair[side]) for name, pair in pairs.items()] for side in (0, 1))
    found = verdicts([*before, row("removed", 1)], [*after, row("added", 1)])
    assert found == [(name, name.split()[0]) for name in (*pairs, "added", "removed")]
    assert verdicts(before[:1], after[:1], threshold=25) == [("slower", "same")]


def test_each_side_of_a_total_has_its_own_counts():
    before = frame(row("a", 10), row("b", 10), row("c", 10))
    after = frame(row("a", 12, count=9), row("b", 10), row("c", "crashed"))
    total = compare(before, after).query("scope == 'total'").iloc[0]
    assert list(total[["before_us", "after_us", "verdict", "point"]]) == [20, 118, "slower", "2 of 3 cases"]


def test_one_round_borrows_its_noise_or_is_unsure():
    lone = [row("a", 20, [1])]
    assert verdicts([row("a", 10)], lone) == [("a", "slower")]
    assert verdicts([row("a", 10, [1]), row("b", 5)], [*lone, row("b", 5)]) == [("a", "slower"), ("b", "same")]
    done = invoke("compare", file("a.csv", row("a", 10, [1])), file("b.csv", *lone), "--fail-on-regression")
    assert "unsure (a on opencl): one round cannot show the noise" in done.stdout
    assert (done.exit_code, "add --rounds to both runs" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    "changed",
    [
        {"host": "runner-7"},
        {"device_index": 2},
        {"host": "b", "device": "Newer", "device_kind": "cpu"},
        {"workload": "renamed", "case": "7"},
    ],
)
def test_a_row_is_followed_through_changes(changed):
    assert verdicts([row("a", 10)], [row("a", 20) | changed], by="before_us") == [(10, "slower")]


def test_devices_hosts_and_implementations_are_not_confused():
    cpu = {"device": "Processor", "device_kind": "cpu"}
    before = [row("a", 10), row("a", 90, device_index=1, **cpu), row("a", 5, implementation="mine")]
    after = [row("a", 10, device_index=1), row("a", 90, **cpu), row("a", 5, implementation="yours")]
    assert verdicts(before, after, by="implementation")[1:] == [
        ("builtin", "same"),
        ("yours", "added"),
        ("mine", "removed"),
    ]
    before, after = [row("a", 10, host="x"), row("a", 20, host="y")], [row("a", 20, host="y"), row("a", 9, host="z")]
    assert verdicts(before, after, by="before_us") == [(20, "same"), (10, "faster")]
    assert {verdict for _, verdict in verdicts(before, [row("a", 10, host="z")])} == {"added", "removed"}


def test_the_gate_and_what_else_differs():
    before = file("a.csv", row("a", 10, driver="1.0", seed=1), row("b", 10))
    after = file("b.csv", row("a", 13, driver="1.1", seed=2), row("b", 10))
    other = file("c.csv", row("a", 10, backend="gles"))
    done = invoke("compare", before, after, "-o", "out/c.csv")
    assert (done.exit_code, list(pd.read_csv("out/c.csv")["verdict"])) == (0, ["slower", "same", "slower"])
    for line in ("driver differs: 1.0 -> 1.1", "seed differs: 1 -> 2", "opencl: could detect a slowdown of 6%"):
        assert line in done.output
    for arguments, status in [
        ((before, after, "--fail-on-regression"), 1),
        ((before, after, "--fail-on-regression", "--threshold", "40%"), 0),
        ((after, before, "--fail-on-regression"), 0),
        ((after, before, "--fail-on", "broken, Faster"), 1),
        ((before, other), 0),
        ((before, other, "--fail-on", "slower"), 1),
    ]:
        assert invoke("compare", *arguments).exit_code == status, arguments


def test_the_documented_job_gates():
    steps = yaml.safe_load(example("compare", "yaml"))["jobs"]["speed"]["steps"]
    (line,) = [line for step in steps for line in step.get("run", "").splitlines() if "nnbench compare" in line]
    file("before.csv", row("a", 10))
    for time, status in ((10, 0), (20, 1)):
        file("after.csv", row("a", time))
        assert invoke(*shlex.split(line)[1:]).exit_code == status
    assert "| slower |" in Path("changes.md").read_text()


def test_names_stay_text_in_every_format():
    name = "=<b>x</b>|*y* [a](b) `c` @d\x1b[31m"
    for files in ([file("a.csv", row(name, 10))], ["a.csv", file("b.csv", row(name, 20))]):
        assert "\x1b" not in invoke("compare", *files).output
        assert pd.read_csv(io.StringIO(invoke("compare", *files, "--format", "csv").output))["case"][0] == f"'{name}"
        html = MarkdownIt().enable("table").render(invoke("compare", *files, "--format", "markdown").output)
        assert "<td>=&lt;b&gt;x&lt;/b&gt;|*y* [a](b) `c` @<!---->d\\x1b[31m</td>" in html


def test_a_spreadsheet_changes_no_answer():
    rows = nnbench.read_results(H100).assign(note="mine", kernel_hash="1.2E+11")
    rows["round_medians_us"] = rows["round_medians_us"].str.replace(".", ",")
    rows.assign(status="OK").iloc[::-1, ::-1].to_csv("saved.csv", sep=";", decimal=",", encoding="utf-8-sig")
    figures = ["ratio", "ratio_low", "ratio_high", "verdict"]
    pd.testing.assert_frame_equal(compare("saved.csv", H100)[figures], compare(H100, H100)[figures])


@pytest.mark.parametrize(
    ("rows", "arguments", "message"),
    [
        ([row("a", 1, case_id="1.2E+11")], [], "a.csv:2: case_id is '1.2e+11'"),
        ([row("a", 1, status="fine")], [], "a.csv:2: status is 'fine'"),
        ([row("a", 1, median_us=0)], [], "a.csv:2: median_us is"),
        ([row("a", 1, median_us=None)], [], "a.csv:2: median_us is empty"),
        ([row("a", 21.104, median_us=21104)], [], "misread the decimal point"),
        ([row("a", 1), row("a", 2)], [], "a.csv:3: case is 'a'; an earlier row has the same"),
        ([row("a", 1, round_medians_us="1 x")], ["a.csv"], "a.csv:2: round_medians_us is '1 x'"),
        ([row("a", 1, format=3)], [], "has format 3"),
        ([row("a", 1)], ["--baseline", "opencc"], "did you mean opencl?"),
        ([row("a", 1)], ["--fail-on-regression"], "needs two runs"),
        ([row("a", 1)], ["a.csv", "--fail-on", "slow"], "did you mean slower?"),
        ([row("a", 1)], ["a.csv", "--threshold", "-1"], "--threshold: must be between"),
        ([row("a", 1)], ["a.csv", "--baseline", "opencl"], "the first file is the baseline"),
        ([row("a", 1)], ["-o", "a.csv"], "holds a run's results"),
        ([row("a", 1)], ["-o", "a.pdf"], "must end in .csv or .json or .md"),
    ],
)
def test_bad_input_names_the_cause(rows, arguments, message):
    done = invoke("compare", file("a.csv", *rows), *arguments)
    assert done.exit_code == 2
    assert message in done.stderr

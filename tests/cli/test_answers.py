"""What the terminal says first, and the forms for machines."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from made import H100, file, frame, invoke, row
from support import cli

import nnbench
from nnbench.analysis.load import load
from nnbench.analysis.shapes import shapes_of

NOISY = (0.7, 1, 1.4)


def outcomes(path):
    cases = ElementTree.parse(path).iter("testcase")
    return {case.get("name"): next((each.tag for each in case if each.tag != "system-out"), "passed") for case in cases}


def test_the_answer_leads_and_the_winners_costliest_layers_follow():
    lines = [" ".join(line.split()) for line in invoke("compare", H100).stdout.splitlines() if line]
    assert lines[0].startswith("Fastest correct: vulkan, 812 us")
    assert lines[1] == "The costliest layers on vulkan:"
    assert lines[4] == "res4_3x3 conv 1x256x14x14 to 256, 3x3 5 16.3 us 10%"


@pytest.mark.parametrize(
    ("flags", "against"),
    [
        ((), "1.20x the speed of the runner-up, vulkan"),
        (("--baseline", "numpy"), "74.00x the speed of numpy"),
        (("--baseline", "cuda"), "1.20x the speed of the runner-up, vulkan"),
    ],
    ids=["no baseline", "a baseline", "the winner as the baseline"],
)
def test_the_winner_is_set_against_the_next_correct_target_or_a_chosen_baseline(flags, against):
    rows = [row("a", time, backend=name) for name, time in (("numpy", 740), ("cuda", 10), ("vulkan", 12))]
    rows.append(row("a", 11, backend="gles", status="unchecked"))
    text = invoke("compare", file("a.csv", *rows), *flags).stdout
    assert text.splitlines()[0] == f"Fastest correct: cuda, 10.0 us, {against}."


def test_a_models_runner_up_is_the_next_runtime_and_not_the_next_sum_of_layers():
    times = {"torch": (30, 1), "openvino": (10, 3), "onnxruntime": (15, 9)}
    rows = [row("whole model", whole, op="model", backend=name) for name, (whole, _) in times.items()]
    rows += [row("a", layer, backend=name) for name, (_, layer) in times.items()]
    text = invoke("compare", file("a.csv", *rows)).stdout
    assert "openvino, 10.0 us for the whole model, 1.50x the speed of the runner-up, onnxruntime." in text


@pytest.mark.parametrize(
    ("first", "second", "starred"),
    [
        (row("a", 90), row("a", 100), True),
        (row("a", 99.9), row("a", 100), False),
        (row("a", 90, NOISY), row("a", 100), False),
        (row("a", 90, [1]), row("a", 100, [1]), False),
        (row("a", 50, [1]), row("a", 100, [1]), True),
        (row("a", 90), row("a", "unsupported"), False),
    ],
)
def test_only_a_clear_lead_gets_a_star(first, second, starred):
    rows = [first, second | {"backend": "gles"}]
    assert nnbench.compare(frame(*rows)).query("fastest")["clearly_fastest"].tolist() == [starred] * 2
    assert ("x*" in invoke("compare", file("a.csv", *rows)).stdout) == starred


def swept(scale=1):
    """A convolution in two types and two layouts, a product in two types, and a layer that is not swept."""
    points = [("conv", "float32", "NCHW", 40), ("conv", "float32", "NHWC", 30), ("conv", "float16", "NCHW", 20)]
    points += [("conv", "float16", "NHWC", 10 * scale), ("mm", "float32", None, 4), ("mm", "float16", None, 2)]
    return [
        row(case, time, case_id=f"c{number}", dtype=dtype, layout=layout)
        for number, (case, dtype, layout, time) in enumerate([*points, ("norm", "float32", None, 1)])
    ]


def test_a_sweep_over_type_and_layout_has_a_total_for_each_setting():
    totals = nnbench.compare(frame(*swept())).query("scope == 'total'").set_index("point")["median_us"]
    assert totals.to_dict() == {
        "dtype=float32 layout=NCHW": 45,
        "dtype=float32 layout=NHWC": 35,
        "dtype=float16 layout=NCHW": 23,
        "dtype=float16 layout=NHWC": 13,
    }
    text = invoke("compare", file("a.csv", *swept())).stdout
    assert (
        "Fastest correct: opencl with dtype=float16 layout=NHWC, 13.0 us, "
        "1.77x the speed of the runner-up, opencl with dtype=float16 layout=NCHW."
    ) in text
    slower = nnbench.compare(frame(*swept()), frame(*swept(2))).query("scope == 'total' and verdict == 'slower'")
    assert list(slower["point"]) == ["3 cases with dtype=float16 layout=NHWC"]


def test_a_setting_that_lacks_a_layer_cannot_win():
    rows = swept()
    rows[3] = row("conv", "unsupported", case_id="c3", dtype="float16", layout="NHWC")
    text = invoke("compare", file("a.csv", *rows)).stdout
    assert (
        "Fastest correct: opencl with dtype=float16 layout=NCHW, 23.0 us, "
        "1.52x the speed of the runner-up, opencl with dtype=float32 layout=NHWC."
    ) in text
    assert "cannot win: dtype=float16 layout=NHWC" in text


def test_a_network_of_mixed_types_has_one_total():
    rows = frame(row("a", 1, dtype="int8"), row("b", 2, dtype="float32"))
    assert list(nnbench.compare(rows).query("scope == 'total'")["median_us"]) == [3]


def test_shapes():
    image = {"batch": 2, "channels": 8, "height": 9, "width": 7}
    expected = {
        "2x8x9x7 to 4, 3x1/2, 2 groups": image | {"out_channels": 4, "kernel": "3x1", "stride": "2x2", "groups": 2},
        "2x8x9x7, 2x2/1x2, max": image | {"kernel": "2x2", "stride": "1x2", "mode": "max"},
        "1x5x7 by 7x6": {"batch": 1, "heads": 1, "m": 5, "n": 6, "k": 7},
        "1x4x2x64, 9 keys": {"batch": 1, "heads": 4, "queries": 2, "keys": 9, "head_size": 64},
        "": {},
    }
    rows = [row(f"case{number}", 1, **sizes) for number, sizes in enumerate(expected.values())]
    assert shapes_of(load(file("a.csv", *rows))) == list(expected)


def test_a_blind_comparison_says_so_first_and_fails_the_gate():
    before, after = file("a.csv", row("a", 10, NOISY)), file("b.csv", row("a", 12, NOISY))
    done = invoke("compare", before, after, "--fail-on-regression")
    assert done.exit_code == 1
    assert done.stdout.startswith("This comparison could not have seen a slowdown of 5% in 1 of 1 row")
    assert "could not have seen" in invoke("compare", before, after, "--format", "csv").stderr
    done = invoke("compare", before, after, "--require-sensitivity", "50")
    assert done.exit_code == 1
    assert "a slowdown of 50% could hide in 1 row (a on opencl)" in done.stderr


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (row("a", 10), row("a", 10), 0),
        (row("a", 10), row("a", 5), 0),
        (row("a", 10, NOISY), row("a", 10, NOISY), 1),
        (row("a", 10, [1]), row("a", 10, [1]), 1),
        (row("a"), row("a"), 1),
        (row("a", "unsupported"), row("a", "unsupported"), 0),
    ],
    ids=["steady", "faster", "noisy", "one round", "not timed", "never ran"],
)
def test_required_sensitivity(before, after, status):
    done = invoke("compare", file("a.csv", before), file("b.csv", after), "--require-sensitivity", "10%")
    assert done.exit_code == status


def test_json_and_junit_of_two_runs():
    pairs = {"slow": (10, 20), "<&\x1b>": (10, 10), "near": (10, 10.5), "broke": (10, "wrong"), "b": (10, 10)}
    files = [file(f"{side}.csv", *(row(name, pair[side]) for name, pair in pairs.items())) for side in (0, 1)]
    done = invoke("compare", *files, "--format", "json", "--fail-on-regression", "--junit", "t.xml", "-o", "c.json")
    found = json.loads(done.stdout, parse_constant=pytest.fail)
    assert found == json.loads(Path("c.json").read_text())
    assert found["passed"] is False
    assert found["verdicts"] == {"slower": 2, "same": 2, "unsure": 1, "broken": 1}
    assert [each["ratio"] for each in found["rows"][:4]] == [2, 1, 1.05, None]
    assert outcomes("t.xml") == {
        "slow": "failure",
        "<&\\x1b>": "passed",
        "near": "skipped",
        "broke": "failure",
        "b": "passed",
        "total": "failure",
    }


def test_json_and_junit_of_one_run():
    rows = [row(status, status) for status in ("wrong", "unsupported", "crashed")]
    done = invoke("compare", file("a.csv", row("ok", 5), *rows), "--format", "json", "--junit", "t.xml")
    assert [each["median_us"] for each in json.loads(done.stdout)["rows"][:2]] == [5, None]
    assert outcomes("t.xml") == {"ok": "passed", "wrong": "failure", "unsupported": "skipped", "crashed": "error"}


@pytest.mark.slow
def test_junit_of_run_and_conform(pocl):
    cli("run", "norm", "-s", "dtype=float32,int8", "-b", "numpy", "--check-only", "--junit", "r.xml", "--label", "=v1")
    assert list(outcomes("r.xml").values()) == ["passed", "skipped"]
    assert set(nnbench.read_results(next(Path("results").glob("*.csv")))["label"]) == {"=v1"}
    cli("conform", "int_sat_rte_float", "-b", pocl, "--junit", "c.xml")
    assert list(outcomes("c.xml").values()) == ["passed"] * 6


@pytest.mark.slow
def test_a_hint_is_given_once(tmp_path):
    def hints():
        done = cli("run", "norm", "-b", "numpy", "--rounds", "1", env={"XDG_CACHE_HOME": str(tmp_path / "cache")})
        return done.stderr.count("nnbench peak")

    assert [hints(), hints()] == [1, 0]

"""How every table shows unchecked and fragile rows, limits on inputs, and unknown coverage."""

import random
from pathlib import Path
from xml.etree import ElementTree

import pytest
from made import file, frame, invoke, row, run_table

import nnbench

DOUBTS = [
    {"status": "unchecked"},
    {"warnings": "vacuous"},
    {"warnings": "impossible noisy"},
    {"warnings": "fragile"},
]
UNKNOWN = {"coverage": None, "work_share": 0.5, "work_unknown": True, "left_out": "the shapes of 3 layers are unknown"}


def flat(text):
    return " ".join(text.split())


def everywhere(rows, capsys):
    """The table of a run, `compare` in its two forms for people, and the report."""
    name = file("r.csv", *rows)
    invoke("report", name)
    texts = [run_table(rows, capsys), *(invoke("compare", name, "--format", x).stdout for x in ("table", "markdown"))]
    page = Path("r.html").read_text("utf-8").partition("<script")[0]
    return [flat(text.replace("\\", "").replace("&#39;", "'")) for text in (*texts, page)]


def rivals(**doubt):
    """The kernel `mine` is by far the fastest on both cases."""
    rows = [row(case, 100) for case in "ab"] + [row(case, 200, backend="gles") for case in "ab"]
    return [*rows, row("a", 10, implementation="mine", **doubt), row("b", 20, implementation="mine")]


@pytest.mark.parametrize("doubt", DOUBTS, ids=str)
def test_a_doubtful_time_is_kept_and_never_wins(doubt, capsys):
    table = nnbench.compare(frame(*rivals(**doubt)))
    assert table.query("target == 'opencl mine'")["median_us"].dropna().tolist() == [10, 20, 30]
    for key in ("fastest", "clearly_fastest"):
        assert table.query(key)[["case", "target"]].fillna("total").values.tolist() == [
            ["a", "opencl"],
            ["b", "opencl mine"],
            ["total", "opencl"],
        ]
    assert table.query("scope == 'best'")["median_us"].item() == 100 + 20
    for text in everywhere(rivals(**doubt), capsys):
        assert "Fastest correct: opencl, 200 us, 2.00x the speed of the runner-up, gles." in text


@pytest.mark.parametrize("doubt", DOUBTS, ids=str)
def test_with_only_doubtful_rows_nothing_is_called_correct(doubt, capsys):
    model = row("whole model", 5, op="model", **doubt)
    for rows in ([row("a", 10, **doubt)], [row("a", 10), model]):
        assert not nnbench.compare(frame(*rows)).query("scope == 'total' or case == 'whole model'")["fastest"].any()
        for text in everywhere(rows, capsys):
            assert "No backend is fastest" in text


def test_an_unchecked_time_and_its_total_are_marked(capsys):
    rows = rivals(status="unchecked", message="zeros would pass")
    run, *compared, page = everywhere(rows, capsys)
    for text in (run, *compared, page):
        assert "?30.0 us" in text
        assert "? marks an unchecked time" in text
    assert all("?10.0 us" in text and "?20.0 us" not in text for text in (run, *compared))
    assert "Unchecked: a on opencl mine: unchecked: zeros would pass 6 rows: 5 ok, 1 unchecked" in run
    assert "opencl mine cannot win: 1 unchecked." in page
    totals = nnbench.compare("r.csv").query("scope == 'total'").set_index("target")["status"]
    assert totals.dropna().to_dict() == {"opencl mine": "unchecked"}
    invoke("compare", "r.csv", "--junit", "t.xml")
    (error,) = ElementTree.parse("t.xml").iter("error")
    assert error.get("message") == "unchecked, 10.0 us: zeros would pass"


def test_whatever_wins_is_correct():
    chance = random.Random(0)
    for _ in range(25):
        rows = [
            row(case, chance.uniform(1, 100), backend=backend, **chance.choice([*DOUBTS, *[{}] * 8]))
            for case in "abc"
            for backend in ("opencl", "gles", "torch")
        ]
        doubtful = {(each["case"], each["backend"]) for each in rows if "warnings" in each or each["status"] != "ok"}
        doubtful |= {("total", backend) for _, backend in doubtful}
        won = nnbench.compare(frame(*rows)).query("fastest or clearly_fastest").fillna({"case": "total"})
        assert doubtful.isdisjoint(zip(won["case"], won["backend"], strict=True))


def test_a_limit_on_the_inputs_heads_its_column(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    rows = [row("a", 20), row("a", 10, implementation="mine", input_limit=80.0, math="tf32")]
    for text in everywhere(rows, capsys):
        assert "Fastest correct: opencl mine math=tf32 input_limit=80, 10.0 us" in text
    assert "opencl mine math=tf32 input_limit=80" in invoke("compare", "r.csv", "r.csv").stdout
    invoke("compare", "r.csv", "--junit", "t.xml")
    groups = [case.get("classname") for case in ElementTree.parse("t.xml").iter("testcase")]
    assert groups == ["opencl", "opencl mine math=tf32 input_limit=80"]


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [({}, {"input_limit": 80.0}, "none -> 80"), ({"input_limit": 0.5}, {}, "0.5 -> none")],
)
def test_another_limit_is_a_listed_difference(before, after, said):
    files = file("a.csv", row("a", 10, **before)), file("b.csv", row("a", 10, **after))
    assert f"input_limit differs: {said}" in invoke("compare", *files).stdout
    assert list(nnbench.compare(*files)["differences"]) == ["input_limit"]
    assert list(nnbench.compare(files[1], files[1])["differences"]) == [""]


@pytest.mark.parametrize("guess", [None, 1.0], ids=["format 2", "format 1"])
def test_unknown_coverage_is_said_everywhere_and_names_no_winner(guess, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    rows = [row(case, time, backend=name, **UNKNOWN) for case in "ab" for name, time in (("opencl", 1), ("gles", 2))]
    rows = [each | {"coverage": guess} for each in rows]
    for text in everywhere(rows, capsys):
        assert "none ran the model itself. The sums of layers cover an unknown share of the model." in text
        assert "sum of layers (unknown coverage)" in text
        assert "model's work: the shapes of 3 layers are unknown." in text
        assert "100%" not in text.rpartition("</style>")[2].replace("100.0%", "")
    for totals in (nnbench.compare(*files).query("scope == 'total'") for files in (["r.csv"], ["r.csv"] * 2)):
        assert totals["coverage"].isna().all()
        assert list(totals["work_unknown"]) == [True, True]
    assert not nnbench.compare("r.csv").query("scope == 'total'")["fastest"].any()
    assert "total of 2 cases (unknown coverage)" in invoke("compare", "r.csv", "r.csv").stdout


def test_the_whole_model_still_names_a_winner_where_coverage_is_unknown():
    rows = [row("a", 1, **UNKNOWN), row("whole model", 7, op="model", **UNKNOWN)]
    assert "Fastest correct: opencl, 7.00 us for the whole model." in invoke("compare", file("a.csv", *rows)).stdout

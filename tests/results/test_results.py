import csv
import io
import itertools
import os
import random
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import yaml
from support import INSTANT

import nnbench
from nnbench.results import sheet

NAMES = ["=1+1", "../x", "-2", "@sum", "'quoted", "NA", "007", 'a,"b"\nc', "a\rb", "é[red]\x1b[0m"]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    cases = [{"name": name, "op": "pool", "channels": 2, "height": 4, "width": 4, "kernel": 3} for name in NAMES]
    cases.append({"op": "matmul", "m": 2, "n": 2, "k": 2, "alpha": 0.5, "dtype": "int8"})
    (folder / "w.yaml").write_text(yaml.safe_dump({"cases": cases}))
    (folder / "c.yaml").write_text(INSTANT)
    frame = nnbench.run(
        folder / "w.yaml",
        backend="numpy",
        config=folder / "c.yaml",
        output=folder / "r.csv",
        seed=2**63 - 1,
        save_tensors=folder / "t",
        environ={},
    )
    return frame, folder / "r.csv"


def test_every_type_comes_back(written):
    frame, path = written
    pd.testing.assert_frame_equal(nnbench.read_results(path), frame)
    assert list(frame["case"][:-1]) == NAMES
    assert set(frame["run_rows"]) == {len(frame)}
    assert (frame["kernel"][0], frame["pad"][0], frame["height"][0], frame["seed"][0]) == (
        "3x3",
        "0x0x0x0",
        4,
        2**63 - 1,
    )
    assert sorted(each.name for each in path.parent.iterdir()) == ["c.yaml", "r.csv", "r.jsonl", "t", "w.yaml"]
    assert {each.name for each in (path.parent / "t").iterdir()} == {f"{id}.numpy.npz" for id in frame["case_id"]}


def test_plain_pandas_reads_numbers_and_no_formula(written):
    frame = pd.read_csv(written[1])
    for column in ("median_us", "ci_low_us", "err_ratio", "gflops", "samples", "compile_ms", "count", "format"):
        assert pd.api.types.is_numeric_dtype(frame[column])
    assert not frame["case"].str.match("[=+@-]").any()


def test_spaces_after_separators():
    Path("r.csv").write_text("format, case, case_id, backend, status\n1, a, c1, numpy, ok\n")
    assert list(nnbench.read_results("r.csv").iloc[0]) == [1, "a", "c1", "numpy", "ok"]


def resaved(path, separator=",", cell=lambda text: text, header=lambda text: text, reverse=False):
    with path.open(newline="", encoding="utf-8") as file:
        names, *rows = csv.reader(file)
    rows = [list(map(header, names))] + [list(map(cell, row)) for row in rows]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(row[::-1] if reverse else row for row in rows)
    return text.getvalue()


def test_a_csv_as_spreadsheets_save_it(written):
    frame, path = written

    def decimal_comma(text):
        return (
            text.replace(".", ",")
            if text.count(".") == 1 and text.replace(".", "").replace("e-", "").isdigit()
            else text
        )

    texts = [
        "\ufeff" + resaved(path),
        resaved(path, ";", decimal_comma),
        resaved(path, "\t", header=str.upper, reverse=True),
        "Tuesday's run\r\n\r\n" + resaved(path) + ",,,\r\n\r\n",
    ]
    for text in texts:
        Path("saved.csv").write_bytes(text.encode())
        pd.testing.assert_frame_equal(nnbench.read_results("saved.csv")[frame.columns], frame)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "no header row"),
        ("format,case,case_id,backend,status\n3,a,c1,numpy,ok\n", "has format 3.*upgrade"),
        ("format,case,case_id,backend,status,median_us\n1,a,c1,numpy,ok,fast\n", r"r.csv:2: median_us is 'fast'"),
        ('format,case,case_id,backend,status,median_us\n1,a,c1,numpy,ok,"1,234"\n', r"r.csv:2: median_us is '1,234'"),
        ("format;case;case_id;backend;status;m\n1;a;c1;numpy;ok;1.000\n", "r.csv:2: m is '1.000'"),
        ("format,case,case_id,backend,status\n1,a,c1\n", "r.csv:2: 3 cells under 5 columns; mend"),
        ("format,case,case_id\n1,a,c1\n\n1,a,c2,more\n", "r.csv:4: 4 cells under 3 columns; mend"),
        ("format,case,case_id\n1,a\n1,a,c2", "r.csv:2: 2 cells under 3 columns; mend"),
        (
            'title\nformat,case,case_id\n1,"a\nb",c1\n1,a',
            "r.csv:5: 2 cells under 3 columns; .* cut short",
        ),
        ('format,case,case_id\n1,a,c1\n1,a,"c2\n1,a,c3\n', "r.csv:3: a quotation mark is never closed"),
        ('format,case,case_id\n1,a,"', "r.csv:2: a quotation mark is never closed"),
    ],
)
def test_a_bad_csv_names_the_cause(text, message):
    Path("r.csv").write_text(text)
    with pytest.raises(nnbench.InputError, match=message):
        nnbench.read_results("r.csv")


def test_any_cells_are_read_as_the_csv_module_wrote_them():
    chance = random.Random(0)
    pieces = ["a", "é", " ", ",", ";", "\t", "|", '"', "\n", "\r", "\0", "#", "\\", "NA", ""]
    for separator, quoting in itertools.product(",;\t|", (csv.QUOTE_MINIMAL, csv.QUOTE_ALL)):
        rows = [["".join(chance.choices(pieces, k=chance.randrange(3))) for _ in "ab"] for _ in range(300)]
        with open("r.csv", "w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, delimiter=separator, quoting=quoting)
            writer.writerows([["a", "op", "b"], *([a, "x", b] for a, b in rows)])
        columns = sheet.read_sheet("r.csv", "op", "").columns
        assert [list(pair) for pair in zip(columns["a"], columns["b"], strict=True)] == rows


def test_a_cell_may_be_longer_than_the_csv_module_allows_by_default():
    Path("r.csv").write_text(f"format,case,case_id,backend,status\n1,{'a' * 200_000},c1,numpy,ok\n")
    assert len(nnbench.read_results("r.csv")["case"][0]) == 200_000


def test_a_csv_over_the_limit_is_refused():
    Path("r.csv").touch()
    os.truncate("r.csv", sheet.MAX_BYTES + 1)
    with pytest.raises(nnbench.InputError, match=r"r\.csv: larger than the limit of 500 MB"):
        nnbench.read_results("r.csv")


@pytest.mark.skipif(os.name != "posix", reason="it needs /dev")
def test_a_pipe_is_read_unless_it_never_ends_and_a_device_is_refused(written, monkeypatch):
    def piped(*command):
        with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
            return nnbench.read_results(f"/dev/fd/{writer.stdout.fileno()}")

    monkeypatch.setattr(sheet, "MAX_BYTES", 10**6)
    pd.testing.assert_frame_equal(piped("cat", written[1]), written[0])
    with pytest.raises(nnbench.InputError, match="larger than the limit of 1 MB"):
        piped("yes")
    for name in ("zero.csv", "zero.jsonl"):
        os.symlink("/dev/zero", name)
        with pytest.raises(nnbench.InputError, match=f"{name}: is a device"):
            nnbench.read_results(name)

"""Which files a report sets side by side."""

from made import file, row

from nnbench.analysis.report import gather


def test_files_are_joined_only_where_their_cases_agree():
    first = file("old.csv", row("a", 1), row("b", 1))
    files = [first, first, file("gles.csv", row("a", 1, backend="gles")), file("new.csv", row("a", 2), row("b", 2))]
    report = gather([*files, file("big.csv", row("a", 9, case_id="c2", backend="torch"))])
    assert report.rows.groupby("workload")["target"].agg(set).to_dict() == {
        "net (gles)": {"gles", "opencl"},
        "net (big)": {"torch"},
    }
    assert list(report.changes.rows["verdict"]) == ["slower"] * 3


def test_two_machines_stand_side_by_side():
    report = gather([file("a.csv", row("a", 1)), file("b.csv", row("a", 2, host="there", device="Other"))])
    assert report.changes is None
    assert list(report.rows["target"]) == ["opencl @here", "opencl @there"]

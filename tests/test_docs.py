"""The docs against the code."""

import re
import runpy
from pathlib import Path
from typing import get_args

import pytest
from support import ROOT, cases_of, example, failures, flags_of, page

import nnbench
from nnbench.analysis.verdicts import VERDICTS
from nnbench.analysis.warnings import RESULT_ADVICE
from nnbench.backends.registry import BACKENDS
from nnbench.cli import main
from nnbench.kernels.variants import SETTINGS, VARIANTS
from nnbench.problems.arithmetic import MATHS
from nnbench.problems.ops import OPS
from nnbench.results.records import Status
from nnbench.support import host
from nnbench.tensors.dtypes import DTYPES, FLOATS, QUANTISED

REFRESH = runpy.run_path(str(ROOT / "scripts/refresh_docs.py"))
WORDS = {"all": DTYPES, "floats": FLOATS, "8-bit": QUANTISED, "none": ()}
SMALL = {
    "deconv": {"channels": 1, "stride": 4, "pad": 0, "bias": False},  # no sums, which PyTorch keeps in float16
    "reduce": {"shape": "4x6", "axes": 1},
    "moe_dense": {"channels": 8, "out_channels": 8},  # PyTorch needs rows of 16 bytes
    "transpose": {"shape": "4x6", "order": "1x0"},
    "concat": {"shape": "4x6", "axis": 1},
    "slice": {"shape": "4x6", "starts": "1x2", "ends": "3x5"},
    "pad": {"shape": "4x6", "pads": "1x0x2x1"},
    "gather": {"shape": "4x6"},
    "cast": {"shape": "4x6"},
}
"""Every other size is 4."""


def supported(backend):
    """For each op, the types that the support table lists."""
    lines = page("backends").partition("## Support")[2].partition("\n\n|")[2].partition("\n\n")[0].splitlines()
    (_, *names), _, *rows = (re.split(r" *\| *", line.replace("`", "").strip("| ")) for line in lines)
    (column,) = (at for at, each in enumerate(names) if backend in each.split(", "))
    return {
        op: {dtype for word in cells[column].split(", ") for dtype in WORDS.get(word, [word])}
        for ops, *cells in rows
        for op in ops.split(", ")
    }


@pytest.mark.full
@pytest.mark.parametrize(
    "name", [name for name in BACKENDS if name not in ("program", "cuda", "armcl", "nnapi", "ggml")]
)
def test_the_support_table(name, require, workload, sampled):
    listed = supported(name)
    assert set(listed) == set(OPS)
    cases, expected = [], []
    for turn, (op, cell) in enumerate(listed.items()):
        types = [dtype.name for dtype in DTYPES if dtype in cell]
        assert len(types) == len(cell)
        ran = (
            sampled(types, len(types), turn)
            if types and name in ("opencl", "vulkan", "gles", "webgpu", "iree")
            else types
        )
        tried = [*ran, *(dtype.name for dtype in DTYPES if dtype not in types)]
        cases.append({"op": op, "sweep": {"dtype": tried}} | dict.fromkeys(OPS[op].example, 4) | SMALL.get(op, {}))
        expected += [(op, dtype, "ok" if dtype in types else "unsupported") for dtype in tried]
    frame = nnbench.run(workload(cases), backend=require(name), check_only=True)
    if name == "openvino" and "vnni" not in host.cpu_flags():  # as docs/findings.md says
        products = frame["op"].isin(["conv", "depthwise", "deconv", "dense", "matmul"])
        frame.loc[products & frame["dtype"].str.endswith("int8") & (frame["status"] == "wrong"), "status"] = "ok"
    assert failures(frame, ("ok", "unsupported")) == []
    assert list(zip(frame["op"], frame["dtype"], frame["status"], strict=True)) == expected


def test_the_generated_tables_are_up_to_date():
    """`python scripts/refresh_docs.py` rewrites them."""
    pages = [path.read_text("utf-8") for path in ROOT.glob("docs/*.md")]
    assert [each for each in REFRESH["TABLES"] if f"<!-- generated: {each} -->" not in "".join(pages)] == []
    assert list(map(REFRESH["with_tables"], pages)) == pages


def test_every_other_name_is_documented():
    names = {
        "results": [*get_args(Status), *(name for name in nnbench.__all__ if name.endswith("Error"))],
        "checking": [*set(RESULT_ADVICE) - {"vacuous"}, *MATHS],
        "tuning": [*VARIANTS, *set(SETTINGS) - {"variant"}],
        "backends": BACKENDS,
        "compare": VERDICTS,
    }
    assert [(name, key) for name, keys in names.items() for key in keys if f"`{key}`" not in page(name)] == []


def test_every_flag_in_the_manual_exists():
    known = {flag for name in main.commands for each in flags_of(name) for flag in (*each.opts, *each.secondary_opts)}
    for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")):
        for command in re.findall(r"\bnnbench [a-z]+ [^`|#;\n]*", path.read_text("utf-8")):
            assert set(re.findall(r" (--[a-z-]+)", re.sub(r"\$\(.*?\)", "", command))) <= known, (path, command)


def test_the_examples_run(workload):
    assert len(cases_of(workload(example("workloads", "yaml")))) == 6
    exec(example("results", "python"), scope := {})
    assert list(scope["rows"]["m"]) == [64, 128]


@pytest.mark.slow
def test_the_checks_against_pytorch_run():
    exec(example("kernels", "python"), {"__name__": "__main__"})
    exec(example("problems", "python"), scope := {"__name__": "__main__"})
    assert scope["rows"][["implementation", "status"]].to_numpy().tolist() == [["reference", "ok"], ["fused", "ok"]]


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("models", ["sum of layers (100%)", "8 rows: 8 ok", "Fastest correct: "]),
        ("kernels", ["4 rows: 3 ok, 1 wrong", "2 rows: 2 ok"]),
        ("compare", ["driver differs", "exit status"]),
    ],
)
def test_the_commands_whose_output_is_shown_run(name, facts):
    for text in (page(name), REFRESH["with_output"](page(name), Path.cwd())):
        printed = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL))
        assert [fact for fact in facts if fact not in printed] == []
        assert not re.search("Error|Traceback|exit status 2", printed)


def test_links_lead_somewhere():
    for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", path.read_text("utf-8")):
            target = path.parent / file if file else path
            assert target.exists(), (path, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                assert anchor in [heading.replace(" ", "-") for heading in headings], (path, file, anchor)

"""Kernel files for the sources in `faulty/`, each with one fault switched on."""

from pathlib import Path

import yaml
from support import ROOT

import nnbench

SOUND = "SOUND"
POOL = {"mode": "max", "layout": "NHWC", "kernel": 3, "pad": 1, "channels": 3, "height": 9, "width": 8}
_PLAIN_CONV = "layout == 'NCHW' and groups == 1 and dilation_h * dilation_w == 1 and bias and activation == 'none'"
_WHEN = {
    "matmul": "not transpose_a and not transpose_b and batch * heads == 1 and alpha == 1 and beta == 0",
    "conv": _PLAIN_CONV,
    "pool": "mode == 'max' and layout == 'NHWC' and batch == 1 and dilation_h * dilation_w == 1",
    "softmax": "height * width == 1 and logit_scale == 1",
    "norm": "form == 'layer'",
    "attention": "causal and batch == 1 and not window and not mask",
    "dense": "w_dtype == 'int4' and not bias",
    "elementwise": "fn != 'add' and fn != 'mul'",
}
_ITEMS = {"matmul": ["n", "m"], "softmax": ["batch"], "norm": ["batch"], "attention": ["heads * queries"]}


def source(op, backend):
    return ROOT / "tests/faulty" / f"{op}.{'cl' if backend == 'opencl' else 'comp'}"


def kernel(op, fault, backend="opencl", **more):
    keys = {"name": fault, "backend": backend, "op": op, "source": str(source(op, backend)), "when": _WHEN[op]}
    keys |= {"global": _ITEMS.get(op, ["y_size"]), "options": f"-D{fault}"}
    if backend == "opencl":
        keys |= {"entry": "run", "scratch": {"kept": "y_size"}}
    else:
        keys |= {"local": [16]}
    if backend == "gles":
        Path(f"{op}.comp").write_text(source(op, backend).read_text().replace("#version 450", "#version 310 es"))
        keys["source"] = f"{op}.comp"
    Path(f"{fault}.yaml").write_text(yaml.safe_dump(keys | more))
    return f"{fault}.yaml"


def rows(op, sizes, files, backend="opencl", **options):
    """By implementation. The built-in row is held to be right, with no doubt but the user's tolerance."""
    options = {"check_only": "config" not in options} | options
    frame = nnbench.run(op, set=sizes, backend=backend, kernel_file=files, **options)
    found = {row.implementation: row for row in frame.fillna({"warnings": "", "message": ""}).itertuples()}
    assert found["builtin"].status == "ok"
    assert found["builtin"].message == "" or "atol" in options
    return found


def line_of(op, backend, mark):
    return next(number for number, line in enumerate(source(op, backend).read_text().splitlines(), 1) if mark in line)

"""Helpers that tests import."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

from nnbench.cli import main
from nnbench.runner.job import prepare

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "nnbench"]
INSTANT = "rounds: 2\nwarmup: 0\nmin_time: 0\nmax_time: 0\nmin_samples: 3\nmodel_time: 0\n"
"""A config that times, but only just."""


def missing(what):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"not available: {what}")


def newer_mesa(required=True):
    """The variables that choose conda-forge's lavapipe, which has matrix cores."""
    mesa = ROOT / ".venv/mesa"
    if driver := next(mesa.glob("share/vulkan/icd.d/lvp_icd*.json"), None):
        return {"VK_ICD_FILENAMES": str(driver), "PATH": f"{mesa / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    if required:
        (missing if shutil.which("micromamba") else pytest.skip)("conda-forge's lavapipe, which scripts/test installs")
    return {}


def cli(*arguments, env=None, **options):
    done = subprocess.run(
        [*COMMAND, *arguments], capture_output=True, text=True, env=os.environ | (env or {}), timeout=600, **options
    )
    assert "Traceback" not in done.stderr
    return done


def cases_of(*workloads, sets=(), env=None, **flags):
    return prepare(workloads, sets, flags, env or {}).cases


def failures(frame, passing=("ok",)):
    bad = frame[~frame["status"].isin(passing)]
    return [f"{row.case} {row.dtype} on {row.backend}: {row.status}: {row.message}" for row in bad.itertuples()]


def own_rows(frame):
    return frame[frame["implementation"] != "builtin"].fillna({"message": "", "warnings": ""})


def page(name):
    """With a heading after `#`, as in a link, the text from there on."""
    name, _, anchor = name.partition("#")
    text = (ROOT / "docs" / f"{name}.md").read_text("utf-8")
    return text[re.search(f"(?im)^#+ {anchor.replace('-', ' ')}$", text).start() :] if anchor else text


def example(name, language):
    return re.search(f"```{language}\n(.*?)```", page(name), re.DOTALL)[1]


def flags_of(name):
    command = main.commands[name]
    return [
        each
        for each in command.get_params(click.Context(command))
        if each.opts[0][0] == "-" and "--help" not in each.opts
    ]

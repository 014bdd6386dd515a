"""Runs the commands in the guides, and rewrites the output that each guide shows."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

GUIDES = Path(__file__).parent.parent / "docs" / "guides"
_FILE = re.compile(r"[Ss]ave (?:this|it) as `([\w.]+)`:\n\n```\w+\n(.*?)```", re.DOTALL)
_SESSION = re.compile(r"(?<=```console\n).*?(?=```)", re.DOTALL)


def refreshed(guide: str, folder: Path) -> str:
    """The guide, with what its commands print when they are run in an empty folder."""
    for name, content in _FILE.findall(guide):
        (folder / name).write_text(content, "utf-8")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = {"PATH": path, "COLUMNS": "100", "XDG_CACHE_HOME": str(folder / "cache"), "PYTHONUNBUFFERED": "1"}

    def run(command: str) -> str:
        shell = ["sh", "-c", f"exec 2>&1; {command}"]
        printed = subprocess.run(
            shell, cwd=folder, env=os.environ | variables, stdout=subprocess.PIPE, text=True
        ).stdout
        return "".join(f"{line.rstrip()}\n" for line in [f"$ {command}", *printed.splitlines()])

    return _SESSION.sub(lambda session: "".join(map(run, re.findall(r"^\$ (.*)", session[0], re.MULTILINE))), guide)


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:]) if sys.argv[1:] else sorted(GUIDES.glob("*.md")):
        with tempfile.TemporaryDirectory() as scratch:
            page.write_text(refreshed(page.read_text("utf-8"), Path(scratch)), "utf-8")

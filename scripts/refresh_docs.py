"""Rewrites the manual's generated tables. With --run, it also runs the commands whose output the manual shows.

Usage: python scripts/refresh_docs.py [--run] [PAGE.md...]
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pydantic.fields import FieldInfo

from nnbench.measure.summary import ADVICE
from nnbench.options import Config, Options
from nnbench.problems.ops import OPS, Op
from nnbench.results.columns import MEANINGS
from nnbench.support.schema import spell

DOCS = Path(__file__).parent.parent / "docs"
_TABLE = re.compile(r"(<!-- generated: (\w+) -->\n).*?(?=<!-- end -->)", re.DOTALL)
_FILE = re.compile(r"[Ss]ave (?:this|it) as `([\w.]+)`:\n\n```\w+\n(.*?)```", re.DOTALL)
_CONSOLE = re.compile(r"(?<=```console\n).*?(?=```)", re.DOTALL)
_SCALING = re.compile(r"(x2?|[wabcy])_(scale|zero_point|range)")

Rows = Iterator[Iterable[str]]


def _named(key: str, field: FieldInfo) -> str:
    default = field.get_default(call_default_factory=True)
    return f"`{key}`" if field.is_required() or default in (None, "", (), {}) else f"`{key}={spell(default)}`"


def parameters() -> Rows:
    yield "op", "parameters"
    for name, op in OPS.items():
        own = [key for key in op.model_fields if key not in Op.model_fields and not _SCALING.fullmatch(key)]
        yield f"`{name}`", ", ".join(_named(key, op.model_fields[key]) for key in own)


def _options(keys: Iterable[str]) -> Rows:
    yield "option", "meaning"
    for key in keys:
        if (field := Options.model_fields[key]).description:
            yield _named(key, field), re.sub(r" Default: [\d.]+$", "", field.description)


TABLES: dict[str, Callable[[], Rows]] = {
    "parameters": parameters,
    "config": lambda: _options(Config.model_fields),
    "flags": lambda: _options(key for key in Options.model_fields if key not in Config.model_fields),
    "columns": lambda: iter([("column", "meaning"), *((f"`{key}`", text) for key, text in MEANINGS.items())]),
    "warnings": lambda: iter([("warning", "meaning"), *((f"`{key}`", text) for key, text in ADVICE.items())]),
}


def with_tables(page: str) -> str:
    def table(marked: re.Match[str]) -> str:
        header, *rows = (f"| {' | '.join(row)} |\n".replace("<", "\\<") for row in TABLES[marked[2]]())
        return "".join([marked[1], header, "|---|---|\n", *rows])

    return _TABLE.sub(table, page)


def with_output(page: str, folder: Path) -> str:
    """Returns the page with what its commands print when they are run in an empty folder."""
    for name, content in _FILE.findall(page):
        (folder / name).write_text(content, "utf-8")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = {"PATH": path, "COLUMNS": "100", "XDG_CACHE_HOME": str(folder / "cache"), "PYTHONUNBUFFERED": "1"}

    def run(command: str) -> str:
        shell = ["sh", "-c", f"exec 2>&1; {command}"]
        done = subprocess.run(shell, cwd=folder, env=os.environ | variables, stdout=subprocess.PIPE, text=True)
        return "".join(f"{line.rstrip()}\n" for line in [f"$ {command}", *done.stdout.splitlines()])

    return _CONSOLE.sub(lambda block: "".join(map(run, re.findall(r"^\$ (.*)", block[0], re.MULTILINE))), page)


if __name__ == "__main__":
    for file in [Path(each) for each in sys.argv[1:] if each != "--run"] or sorted(DOCS.glob("*.md")):
        text = with_tables(file.read_text("utf-8"))
        with tempfile.TemporaryDirectory() as scratch:
            file.write_text(with_output(text, Path(scratch)) if "--run" in sys.argv else text, "utf-8")

"""Runs one benchmark by name, or lists them all. Each imports only what it needs."""

import ast
import runpy
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
FILES = {path.stem: path for path in sorted(FOLDER.glob("[!_]*.py"))}
FILES |= {path.parent.name: path for path in FOLDER.glob("*/__main__.py")}

if len(sys.argv) > 1 and sys.argv[1] in FILES:
    runpy.run_module(f"benchmarks.{sys.argv.pop(1)}", run_name="__main__", alter_sys=True)
else:
    print("Usage: python -m benchmarks NAME [ARGUMENT...]\n")
    for name, path in FILES.items():
        about = ast.get_docstring(ast.parse(path.read_text("utf-8"))) or ""
        print(f"{name:14} {about.splitlines()[0]}")
    sys.exit(2 if sys.argv[1:] else 0)

"""The workloads and configs that come with nnbench."""

import os
from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the two folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


def files(kind: Literal["workloads", "configs"]) -> dict[str, Path]:
    return {path.stem: path for path in sorted((_ROOT / kind).glob("*.yaml"))}


def named(kind: Literal["workloads", "configs"], name: str) -> Path | None:
    return files(kind).get(name.lower().replace("_", "-"))


def passed_over(name: str, own: str) -> list[str]:
    """A line for the user if a file or folder here has the name of something of nnbench's, which `own` describes."""
    return [f"taken: {own}; to have the file or folder of that name, write ./{name}"] * os.path.exists(name)

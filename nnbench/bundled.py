"""The workloads and configs that come with nnbench."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).parent
# A wheel carries the two folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


def files(kind: Literal["workloads", "configs"]) -> dict[str, Path]:
    return {path.stem: path for path in sorted((_ROOT / kind).glob("*.yaml"))}


def named(kind: Literal["workloads", "configs"], name: str) -> Path | None:
    return files(kind).get(name.lower().replace("_", "-"))


def collision(name: str, own: str, usable: Callable[[Path], bool]) -> tuple[bool, str]:
    """Whether to take a file called `name` over what nnbench has by that name, and the line that says which was taken.

    `own` describes what nnbench has. The line is empty if there is no such file.
    """
    if not os.path.exists(name) or os.path.isdir(name):
        return False, ""
    if usable(Path(name)):
        return True, f"taken: the file ./{name}, and not {own}; to have that, rename the file"
    return False, f"taken: {own}, since the file ./{name} is of another kind"

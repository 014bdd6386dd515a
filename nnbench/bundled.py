"""The workloads and configs that come with nnbench."""

from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).parent
# A wheel carries the two folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


def files(kind: Literal["workloads", "configs"]) -> dict[str, Path]:
    return {path.stem: path for path in sorted((_ROOT / kind).glob("*.yaml"))}


def find(kind: Literal["workloads", "configs"], name: str) -> Path | None:
    """A file of that name if there is one, else the bundled one."""
    try:
        if Path(name).exists() and not Path(name).is_dir():
            return Path(name)
    except OSError:  # such as a name too long to be a file's
        return None
    return files(kind).get(name.lower().replace("_", "-"))

"""Refuses a variable that names a missing path. A driver would pass over it, and both sides would be the same."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from nnbench.runner.job import Job
from nnbench.support.errors import InputError, shown
from nnbench.tools.ab.sides import NAMES

_HOLDS_PATHS = re.compile(r"(PATHS?|FILES?|FILENAMES?|DIRS?|FOLDER|ROOT|HOME|PRELOAD|VENDORS)$")
_NOT_READ = re.compile(r"CACHE|DUMP|TE?MP|TOKEN|SECRET|PASSWORD|(^|_)(LOG|OUT|OUTPUT|TRACE|PROFILE|KEY)(_|FILE|DIR|$)")
"""Places that are written to, and secrets, which may look like paths."""
_LOOKS_LIKE_A_PATH = re.compile(r"(~|\.{0,2})[/\\]|[A-Za-z]:\\|.*\.(json|icd|so(\.\d+)*|dll|dylib|ya?ml|conf)$")


def require_paths(jobs: Sequence[Job], environ: Mapping[str, str]) -> None:
    """A remote device's paths cannot be seen from here."""
    for side, job in zip(NAMES, jobs, strict=True):
        if job.options.remote and not job.options.remote.startswith("local:"):
            continue
        for name, _, value in (each.partition("=") for each in job.options.device_env):
            inherited = environ.get(name, "").split(os.pathsep)  # as in PATH=new:$PATH
            for path in _paths(name.upper(), value):
                if path not in inherited and not os.path.exists(path):
                    fix = "mend it, or give the whole path"
                    raise InputError(f"--{side} {name}: {shown(path, 200)} does not exist; {fix}")


def _paths(name: str, value: str) -> Iterator[str]:
    if _NOT_READ.search(name) or "://" in value:
        return
    for part in re.split("[: ]", value) if name == "LD_PRELOAD" else value.split(os.pathsep):
        folder, slash, _ = part.partition("/")
        named = _HOLDS_PATHS.search(name) and not part.isdecimal()
        if part and (named or _LOOKS_LIKE_A_PATH.match(part) or (slash and os.path.isdir(folder))):
            yield part

"""Finds the user's library, and says how the harness is built against it."""

import mmap
from functools import cache
from pathlib import Path

from nnbench.backends.remote.transport.toolchain import Sources
from nnbench.support.errors import Unavailable

_HARNESS = Path(__file__).parent / "harness"
_USUAL_ROOTS = ("/usr/local", "/usr")
_SHARED, _STATIC = "libarm_compute.so", "libarm_compute-static.a"
_LIBRARY_FOLDERS = (".", "build", "build/*", "lib", "lib64", "lib/*", "usr/lib", "usr/lib/*")
_HEADER_FOLDERS = (".", "include", "include/*", "usr/include", "usr/include/*")
_HEADER = "arm_compute/runtime/IFunction.h"
NEON = "-DWITH_NEON"
_ENGINES = {NEON: b"NEConvolutionLayer", "-DWITH_OPENCL": b"CLConvolutionLayer"}
_HOW = "install it (Debian's package is libarm-compute-dev), or name its folder with --armcl-root"


@cache
def harness(root: str, self_contained: bool) -> Sources:
    """With `self_contained` it links the static library, if there is one, so that the device needs no copy."""
    roots = [Path(each).expanduser().absolute() for each in ([root] if root else _USUAL_ROOTS)]
    library = next(filter(None, (_library(each, self_contained) for each in roots)), None)
    if not library:
        raise Unavailable(f"there is no {_SHARED} in {' or '.join(map(str, roots))}; {_HOW}")
    headers = _headers(library)
    includes = (f"-I{each}" for each in (headers, headers / "include") if each.is_dir())
    return Sources("armcl harness", _HARNESS, ("-std=c++17", "-w", *includes, *_engines(library)), _link_flags(library))


def _library(root: Path, static: bool) -> Path | None:
    if root.is_file():
        return root if root.name.startswith("libarm_compute") else None
    for name in (_STATIC, _SHARED) if static else (_SHARED, _STATIC):
        found = (path for folder in _LIBRARY_FOLDERS for path in sorted(root.glob(f"{folder}/{name}")))
        builds = list({path.parent.resolve(): path for path in found if path.is_file()}.values())
        if len(builds) > 1:  # a release has builds with and without assertions, whose times differ
            folders = ", ".join(str(each.parent) for each in builds)
            raise Unavailable(f"{root} has several builds of the library; give --armcl-root one of {folders}")
        if builds:
            return builds[0]
    return None


def _headers(library: Path) -> Path:
    """Finds those nearest to the library. A folder that is named for an architecture must match the library's."""
    for above in library.parents[:3]:
        found = [path.parents[2] for folder in _HEADER_FOLDERS for path in sorted(above.glob(f"{folder}/{_HEADER}"))]
        if found:
            return next((each for each in found if each.name == library.parent.name), found[0])
    raise Unavailable(f"found {library}, but no headers near it; {_HOW}")


def _engines(library: Path) -> list[str]:
    """Every build has the headers of both, so only its symbols tell."""
    try:
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            flags = [flag for flag, symbol in _ENGINES.items() if contents.find(symbol) >= 0]
    except (OSError, ValueError) as error:
        raise Unavailable(f"{library} cannot be read: {error}") from None
    if not flags:
        raise Unavailable(f"{library} is no build of Arm Compute Library for NEON or OpenCL")
    return flags


def _link_flags(library: Path) -> tuple[str, ...]:
    """Older releases keep their kernels in a second library."""
    core = library.with_name(library.name.replace("libarm_compute", "libarm_compute_core"))
    files = [str(library), *[str(core)] * core.is_file()]
    if library.suffix == ".a":
        return "-s", "-Wl,--start-group", *files, "-Wl,--end-group"
    # The library may need a newer C++ runtime than the compiler's, which the device then has.
    return "-s", *files, "-Wl,--allow-shlib-undefined", "-Xlinker", "-rpath", "-Xlinker", str(library.parent)

"""The user's `settings`: choices that are taken away from the rules and the tuner."""

from collections.abc import Collection, Mapping, Sequence

from nnbench.kernels.user.file import UserKernel
from nnbench.kernels.variants import MEMORY_FORMAT, SETTINGS
from nnbench.problems.ops import Catalogue
from nnbench.support.errors import InputError, shown, suggest
from nnbench.support.schema import word


def require_known(settings: Mapping[str, str], kernels: Sequence[UserKernel], ops: Catalogue) -> None:
    known = [
        *(name for name in SETTINGS if name != "variant"),
        *(name for each in kernels for name in each.header.tune),
        MEMORY_FORMAT,
    ]
    for key in settings:
        op, _, name = key.rpartition(".")
        if op and word(op) not in ops:
            raise InputError(f"settings: {shown(op)} is not an op; {suggest(word(op), ops)}")
        if name not in known:
            fix = "use --variant" if word(name) == "variant" else suggest(word(name), known)
            raise InputError(f"settings: no kernel has a setting {shown(name)}; {fix}")


def pinned(settings: Mapping[str, str], op: str, names: Collection[str]) -> dict[str, str]:
    """Returns the settings among `names` that hold for this op, where `conv.tile` beats `tile`."""
    found = {}
    for key in sorted(settings, key=lambda key: "." in key):
        only, _, name = key.rpartition(".")
        if word(only) in ("", op) and name in names:
            found[name] = settings[key]
    return found

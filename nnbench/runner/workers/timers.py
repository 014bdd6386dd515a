"""Notices a Python kernel that has replaced one of the functions by which it is timed."""

import sys
from operator import attrgetter

_TIMERS = {
    "time": ("perf_counter",),
    "torch.cuda": (
        "synchronize",
        "Event",
        "Event.record",
        "Event.synchronize",
        "Event.elapsed_time",
        "CUDAGraph.replay",
    ),
}


class Timers:
    """It must be made once the backend has been loaded, and before any of the user's code."""

    def __init__(self) -> None:
        self._originals = {
            (module, name): attrgetter(name)(sys.modules[module])
            for module, names in _TIMERS.items()
            if module in sys.modules
            for name in names
        }

    def replaced(self) -> str:
        for (module, name), original in self._originals.items():
            if attrgetter(name)(sys.modules[module]) is not original:
                return f"it has replaced {module}.{name}, by which it would be timed"
        return ""

"""Parses Kineto's Chrome trace into trees of operator calls."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nnbench.support.errors import InputError
from nnbench.workload.importers.torch.trace import file

_STEP = "ProfilerStep#"
COMPILING = "(dynamo_timed)"
"""It ends the name of a phase of `torch.compile`, in which operators are called on tensors that have no data."""
UNLINKED = "kernels outside any operator"
_ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")


@dataclass(eq=False, slots=True)
class Inputs:
    """What `record_shapes` wrote of a call's arguments, by position. Equal calls share one of these."""

    dims: Any
    types: Any
    strides: Any
    values: Any


@dataclass(eq=False, slots=True)
class Event:
    name: str
    start: int
    end: int
    time: int
    """It is in nanoseconds and includes the children. In a trace of a GPU, it is the time of the call's kernels."""
    inputs: Inputs | None = None
    transfers: bool = False
    """It says whether the call copied between the host and a device."""
    children: "list[Event]" = field(default_factory=list)


@dataclass
class Trace:
    calls: list[Event]
    """They are the outermost calls of every thread, in the order of their starts."""
    steps: list[Event]
    on_device: bool


def read(path: Path) -> Trace:
    parser = _Parser()
    try:
        json.loads(file.text(path), object_hook=parser.take, strict=False)
    except json.JSONDecodeError as error:
        raise file.damaged(path, f"line {error.lineno}: {error.msg.removesuffix(' at')}") from None
    except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise file.damaged(path, f"an event is malformed: {error!r}") from None
    if not parser.operators:
        fix = "record it with torch.profiler.profile(record_shapes=True), with ProfilerActivity.CPU in any activities"
        raise InputError(f"{path}: the trace has no PyTorch operators; {fix}")
    if not parser.inputs:
        raise InputError(f"{path}: the trace has no shapes; record it with torch.profiler.profile(record_shapes=True)")
    if all(each.values is None for each in parser.inputs.values()):
        fix = "record it with a newer PyTorch, which writes them as Concrete Inputs"
        raise InputError(f"{path}: the trace has shapes, but no arguments such as strides and padding; {fix}")
    return parser.trace()


class _Parser:
    def __init__(self) -> None:
        self.inputs: dict[str, Inputs] = {}
        self.operators: dict[object, Event] = {}
        """It holds them by the id that their kernels name."""
        self._threads: dict[object, list[Event]] = defaultdict(list)
        self._kernels: list[tuple[int, Event]] = []
        self._steps: list[Event] = []

    def take(self, entry: dict[str, Any]) -> dict[str, Any] | None:
        """Keeps what is needed of an event as soon as it is parsed, so that the whole JSON is never in memory."""
        if "ph" not in entry:
            return entry
        category = entry.get("cat")
        if entry["ph"] != "X" or category not in ("cpu_op", "user_annotation", *_ON_DEVICE):
            return None
        start, time = round(float(entry["ts"]) * 1000), max(0, round(float(entry["dur"]) * 1000))
        event, args = Event(str(entry["name"]), start, start + time, time), dict(entry.get("args", ()))
        if category in _ON_DEVICE:
            self._kernels.append((int(args.get("External id", -1)), event))
        elif event.name.startswith(_STEP):
            self._steps.append(event)
        elif category == "cpu_op" or event.name.endswith(COMPILING):
            self._threads[entry["pid"], entry["tid"]].append(event)
            self.operators[args.get("External id", event)] = event
            if "Input Dims" in args:
                stated = args["Input Dims"], args["Input type"], args.get("Input Strides"), args.get("Concrete Inputs")
                event.inputs = self.inputs.setdefault(repr(stated), Inputs(*stated))
        return None

    def trace(self) -> Trace:
        unlinked = self._use_device_times() if self._kernels else []
        calls = [call for events in self._threads.values() for call in _nest(events, bool(self._kernels))]
        calls, steps = (sorted(each, key=lambda event: event.start) for each in (calls + unlinked, self._steps))
        return Trace(calls, steps, bool(self._kernels))

    def _use_device_times(self) -> list[Event]:
        """Gives each operator the time of its own kernels. Returns the other kernels, such as a CUDA graph's."""
        unlinked = []
        for events in self._threads.values():
            for event in events:
                event.time = 0
        for link, kernel in self._kernels:
            if operator := self.operators.get(link):
                operator.time += kernel.time
                operator.transfers |= kernel.name.startswith(("Memcpy HtoD", "Memcpy DtoH"))
            else:
                unlinked.append(Event(UNLINKED, kernel.start, kernel.end, kernel.time))
        return unlinked


def _nest(events: list[Event], add_times: bool) -> list[Event]:
    """Puts each of a thread's events under the one that it started in, and returns the outermost."""
    events.sort(key=lambda event: (event.start, -event.end))
    outermost, running = list[Event](), list[Event]()
    for event in events:
        while running and running[-1].end <= event.start:
            running.pop()
        (running[-1].children if running else outermost).append(event)
        running.append(event)
    if add_times:
        for event in reversed(events):
            event.time += sum(child.time for child in event.children)
    return outermost

"""Runs a lowering as a CUDA graph, so that neither Python nor the dispatcher is in the time."""

import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import TypeVar
from weakref import WeakSet

import torch

from nnbench.backends.common import quirks
from nnbench.backends.common.eviction import eviction_bytes
from nnbench.backends.libraries.torch.products import Call, Result
from nnbench.backends.libraries.torch.program import EagerProgram
from nnbench.checking.expected import LIBRARY_AMPLIFICATION
from nnbench.measure.cuda_contexts import switch_context
from nnbench.measure.sampling import Span
from nnbench.problems.ops import Op
from nnbench.problems.ops.conv import Convolution
from nnbench.tensors.tensor import Arrays

_HOLD_CYCLES = 1_000_000
"""The GPU is kept busy for about half a millisecond, in which the host hands over the graph."""
_TUNINGS, _TUNING_RUNS = 4, 8
"""cuDNN times each candidate once, host delays included, and often picks a slow one for a short kernel."""
_Result = TypeVar("_Result")
_replayed = WeakSet[torch.cuda.CUDAGraph]()


class _Graphs:
    """The graphs of one tuning. PyTorch remembers cuDNN's choice for each thread, so each has its own."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._captured: dict[int, tuple[torch.cuda.CUDAGraph, Result]] = {}
        self._thread = ThreadPoolExecutor(1, initializer=_enter, initargs=(capturing_stream(),))
        self._in_thread(call)

    def of(self, count: int) -> tuple[torch.cuda.CUDAGraph, Result]:
        """Returns a graph of `count` runs, and its output."""
        if count not in self._captured:
            self._captured[count] = self._in_thread(partial(self._capture, count))
        return self._captured[count]

    def in_turn(self, calls: Sequence[Call]) -> tuple[torch.cuda.CUDAGraph, list[Result]]:
        """Returns a graph that makes each call once, with this tuning's choices, and their outputs."""

        def capture() -> tuple[torch.cuda.CUDAGraph, list[Result]]:
            for call in calls:
                call()
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin()
            results = [call() for call in calls]
            graph.capture_end()
            return graph, results

        return self._in_thread(capture)

    def close(self) -> None:
        self._captured.clear()
        self._thread.shutdown()

    def _in_thread(self, work: Callable[[], _Result]) -> _Result:
        torch.cuda.synchronize()
        result = self._thread.submit(work).result()
        torch.cuda.synchronize()
        return result

    def _capture(self, count: int) -> tuple[torch.cuda.CUDAGraph, Result]:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        for _ in range(count - 1):
            self._call()
        y = self._call()
        graph.capture_end()
        return graph, y


class CudaProgram(EagerProgram):
    variant = "graph"
    max_batch = 256
    _cycle: tuple[torch.cuda.CUDAGraph, list[Result]] | None = None

    def __init__(self, op: Op) -> None:
        super().__init__(op, "cuda")
        for tensor in self._inputs.values():
            if tensor.is_floating_point():  # autotuning on zeros would favour the wrong kernels
                tensor.copy_(torch.rand(tensor.shape, device=tensor.device) * 2 - 1)
        self._graphs = _Graphs(self.call)
        if isinstance(op, Convolution):
            tunings = [self._graphs, *(_Graphs(self.call) for _ in range(_TUNINGS - 1))]
            self._graphs, *slower = sorted(tunings, key=_seconds)
            for graphs in slower:
                graphs.close()
        if quirks.cudnn_may_transform(op):
            self.amplification = self.amplification or LIBRARY_AMPLIFICATION
        self._result = self._graphs.of(1)[1]

    def feed(self, inputs: Arrays) -> None:
        super().feed(inputs)
        torch.cuda.synchronize()

    def run_plainly(self) -> None:
        graph, self._result = self._graphs.of(1)
        graph.replay()
        torch.cuda.synchronize()

    def run(self, count: int) -> Span:
        graph, self._result = self._graphs.of(count)
        return replay(graph)

    def run_cold(self) -> Span:
        evict()
        return self.run(1)

    def clone(self, shared: Collection[str] = ()) -> EagerProgram:
        return EagerProgram(self._op, "cuda", {name: self._buffers[name] for name in shared})

    def run_in_turn(self, others: Sequence[EagerProgram], cold: bool) -> Span:
        programs = [self, *others]
        self._cycle = self._cycle or self._graphs.in_turn([each.call for each in programs])
        for each, result in zip(programs, self._cycle[1], strict=True):
            each._result = result
        if cold:
            evict()
        return replay(self._cycle[0])

    def close(self) -> None:
        self._graphs.close()
        self._cycle = None
        del self._graphs, self.call, self._inputs, self._outputs, self._result, self._buffers
        torch.cuda.empty_cache()


@cache
def capturing_stream() -> torch.cuda.Stream:
    """A graph cannot be captured on the default stream, which is the current one once a user's function has run."""
    return torch.cuda.Stream()


def _enter(stream: torch.cuda.Stream) -> None:
    torch.set_grad_enabled(False)
    torch.cuda.set_device(stream.device)
    torch.cuda.set_stream(stream)


def _seconds(graphs: _Graphs) -> float:
    return min(replay(graphs.of(_TUNING_RUNS)[0]).device or 0.0 for _ in range(3))


def replay(graph: torch.cuda.CUDAGraph) -> Span:
    """A graph's first replay is a warm-up, which no sample uses. The switch after it undoes earlier work's effect."""
    first, last = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(_HOLD_CYCLES)
    first.record()
    graph.replay()
    last.record()
    first.synchronize()
    start = time.perf_counter()
    last.synchronize()
    span = Span(time.perf_counter() - start, first.elapsed_time(last) * 1e-3)
    if graph not in _replayed:
        _replayed.add(graph)
        switch_context()
    return span


def evict() -> None:
    _eviction_buffer().sum()


@cache
def _eviction_buffer() -> torch.Tensor:
    return torch.ones(eviction_bytes(cpu=False) // 4, device="cuda")

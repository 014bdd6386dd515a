"""Times a user's Python function on CUDA: by replaying a graph if one holds all of its work, and else by events."""

import time
import warnings
from contextlib import suppress

import torch

from nnbench.backends.libraries.torch.cuda import CudaProgram, capturing_stream, evict, replay
from nnbench.backends.libraries.torch.function import TorchFunction
from nnbench.backends.libraries.torch.products import Result
from nnbench.backends.libraries.torch.program import as_integers
from nnbench.measure.sampling import Span
from nnbench.problems.user_code import CodeFault
from nnbench.tensors.array_api import DEVICE_PIECE
from nnbench.tensors.tensor import Arrays

_LONG_HOLD_CYCLES = 40_000_000
"""They take about 20 ms, in which the host queues the function's work."""
_ALIKE = 0.02
"""Two runs of one function differ by less than this share of the largest output, and runs on other operands by more."""
_ELSEWHERE = "it leaves work on another stream, which is not ordered with the current one"

Outputs = dict[str, torch.Tensor]


class CudaFunction(TorchFunction):
    """Outside a graph it runs on the default stream, as in an application. CuPy and most extensions launch there."""

    variant, max_batch = "graph", CudaProgram.max_batch
    _uncaptured = _violation = ""
    _vetted = False

    def upload(self, inputs: Arrays) -> None:
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Result]] = {}  # they hold what `prepare` last made
        torch.cuda.set_stream(torch.cuda.default_stream())
        super().upload(inputs)
        start = time.perf_counter()
        self._eagerly()  # it compiles and tunes itself, neither of which can be captured
        self.compile_seconds = time.perf_counter() - start
        if not self._vetted:
            self._vetted = True
            self._vet()
        super().feed(inputs)  # the function may have changed them

    def _vet(self) -> None:
        """Work that escapes a graph or a stream is done on other operands here, so that the outputs show it."""
        right = self._eagerly()
        operands = {x.name: self._inputs[x.name].clone() for x in self._op.inputs() if x.may_be_shuffled}

        def put(shifted: bool) -> None:
            for name, each in operands.items():
                self._inputs[name].copy_(as_integers(each).roll(1).view(each.dtype) if shifted else each)

        put(shifted=True)
        self._eagerly()
        torch.cuda._sleep(_LONG_HOLD_CYCLES)
        put(shifted=False)
        early = self._copied(self.call())
        if not _alike(early, right) and _alike(self._eagerly(), right):
            self._violation = _ELSEWHERE
        put(shifted=True)
        try:
            graph, result = self._captured(1)
        except (RuntimeError, CodeFault) as error:
            self._uncaptured = "it waits for the GPU, or does something else that a graph cannot hold"
            self._violation = _ELSEWHERE if "unjoined" in str(error) else self._violation
        else:
            put(shifted=False)
            graph.replay()
            if not _alike(self._copied(result), right):
                self._uncaptured = "it launches work outside PyTorch's current stream"
        if self._uncaptured:
            self.variant, self._graphs = "events", {}

    def _eagerly(self) -> Outputs:
        torch.cuda.synchronize()
        result = self.call()
        torch.cuda.synchronize()
        return self._copied(result)

    def _copied(self, result: Result) -> Outputs:
        return {name: each.detach().flatten().clone() for name, each in self._op.by_output(result).items()}

    def _captured(self, count: int) -> tuple[torch.cuda.CUDAGraph, Result]:
        if count not in self._graphs:
            graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
            torch.cuda.synchronize()
            with torch.cuda.stream(capturing_stream()), warnings.catch_warnings(action="ignore"):
                self.call()  # libraries make a workspace for each stream
                torch.cuda.synchronize()
                graph.capture_begin(pool)
                try:
                    for _ in range(count - 1):
                        self.call()
                    result = self.call()
                finally:
                    _end_capture(graph, pool)
            torch.cuda.synchronize()
            self._graphs[count] = graph, result
        return self._graphs[count]

    def run_plainly(self) -> None:
        if self._uncaptured:
            self._result = self.call()
        else:
            graph, self._result = self._captured(1)
            graph.replay()
        torch.cuda.synchronize()
        how = f"it is timed by events, with the host's time between launches, since {self._uncaptured}"
        self.note = "; ".join(filter(None, (self._uncaptured and how, self.call.note)))

    def run(self, count: int) -> Span:
        if not self._uncaptured:
            graph, self._result = self._captured(count)
            return replay(graph)
        first, last = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda.synchronize()
        start = time.perf_counter()
        first.record()
        super().run(count)
        torch.cuda.synchronize()  # of every stream, so that no work is left out
        last.record()
        last.synchronize()
        return Span(time.perf_counter() - start, first.elapsed_time(last) * 1e-3)

    def run_cold(self) -> Span:
        evict()
        return self.run(1)

    def host_steps(self) -> int:
        return super().host_steps() if self._uncaptured else 0

    def guard_violation(self) -> str:
        return super().guard_violation() or self._violation

    def close(self) -> None:
        vars(self).clear()
        torch.cuda.empty_cache()


def _end_capture(graph: torch.cuda.CUDAGraph, pool: tuple[int, int]) -> None:
    """After a failed capture, PyTorch's allocator would go on serving the graph."""
    try:
        graph.capture_end()
    except RuntimeError:
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
        raise


def _alike(got: Outputs, right: Outputs) -> bool:
    def close(one: torch.Tensor, other: torch.Tensor) -> bool:
        pieces = list(zip(one.split(DEVICE_PIECE), other.split(DEVICE_PIECE), strict=True))
        reach = max(float(each.double().nan_to_num(0, 0, 0).abs().max()) for _, each in pieces)
        return all(torch.allclose(x.double(), y.double(), 0, _ALIKE * reach, equal_nan=True) for x, y in pieces)

    return all(close(got[name], each) for name, each in right.items())

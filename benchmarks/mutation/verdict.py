"""Has the checker judge a function, with default settings. It needs no worker, since a mutant cannot crash one."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from benchmarks.mutation.mutants import Kernel
from benchmarks.mutation.search import result
from nnbench.backends.base import Program
from nnbench.backends.common.arrays import CallProgram
from nnbench.backends.libraries.numpy.program import NumpyBackend
from nnbench.checking.oracle import Oracle
from nnbench.kernels.launch import DEFAULTS, Settings
from nnbench.options import Config
from nnbench.problems.ops import Op
from nnbench.runner.checker import Checker
from nnbench.runner.workers.process import Failure
from nnbench.runner.workers.service import Service
from nnbench.runner.workers.timers import Timers


class _OneKernel(NumpyBackend):
    probed = False

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    def build(self, op: Op, kernel: object, wanted: Settings = DEFAULTS) -> Program:
        program = CallProgram(op)
        program.call = lambda: result(self._kernel, op, program.read_inputs())
        return program


class _InProcess(Service):
    closed = False

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(lambda _: None)
        self._device, self._timers = _OneKernel(kernel), Timers()

    def call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(self, *arguments)
        except Exception as error:
            raise Failure("run_error", repr(error)) from None

    def submit(self, method: Callable[..., Any], *arguments: Any) -> Any:
        return SimpleNamespace(result=lambda *_: self.call(method, *arguments))


def fault(kernel: Kernel, oracle: Oracle) -> str:
    """Returns why the row would not be `ok`, if it would not."""
    worker = _InProcess(kernel)
    checker = Checker(cast(Any, worker), oracle, Config(seed=oracle.seed))
    try:
        with np.errstate(all="ignore"):
            worker.build(oracle.case, None)
            checker.ordinary()
            checker.in_depth(timed=False)
    except Failure as failure:
        return failure.line
    return checker.vacuous()

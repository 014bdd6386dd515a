"""Any executable, through files, variables and an exit status. docs/kernels.md has the protocol."""

import math
import shlex
import signal
import sys

import numpy as np

from nnbench.backends.base import Backend, Program
from nnbench.backends.common.builds import build_digest
from nnbench.backends.common.folder import LocalFolder
from nnbench.backends.remote.devices.base import OnAgent
from nnbench.backends.remote.devices.folder import RemoteFolder
from nnbench.kernels.launch import DEFAULTS, Settings
from nnbench.kernels.user import macros
from nnbench.kernels.user.file import UserKernel
from nnbench.measure.sampling import Span
from nnbench.options import Config
from nnbench.problems.ops import Op
from nnbench.support import schema
from nnbench.support.device import Device
from nnbench.support.errors import CompileError, Crashed, Unavailable, Unsupported, shown
from nnbench.tensors.tensor import Array, Arrays, Tensor
from nnbench.workload.compat import ck

Folder = LocalFolder | RemoteFolder

UNSUPPORTED_STATUS, COMPILE_STATUS = 3, 4
_CALL_SECONDS, _MOST_RUNS = 0.2, 1000
"""Each start of the program is asked for about this much work."""
_OVERSIZE, _SLACK_BYTES = 8, 2**20
"""No more of a file is read than that many times the size that it should have, and this much besides."""


class Executable(Backend):
    name = "program"
    probed = False  # it is given only the cases that its user chose

    @classmethod
    def devices(cls) -> list[Device]:
        if not (programs := cls.config.programs):
            raise Unavailable("none is named; list yours under `programs` in a config")
        return [
            Device(cls.name, index, name, "other", shlex.join(arguments))
            for index, (name, arguments) in enumerate(programs.items())
        ]

    def __init__(self, device: Device) -> None:
        self._arguments = self.config.programs[device.name]

    def build(self, op: Op, kernel: UserKernel | None, wanted: Settings = DEFAULTS) -> Program:
        return ExecutableProgram(op, self._folder(), build_digest(self._arguments), self.config)

    def _folder(self) -> Folder:
        return LocalFolder(self._arguments)


class RemoteExecutable(OnAgent, Executable):
    def _folder(self) -> Folder:
        return RemoteFolder(self.agent, self._arguments)


def variables(op: Op, config: Config) -> dict[str, str]:
    """Returns the case, under the names that would set it, and with pairs also taken apart."""
    parameters = op.parameters() | {"op": op.name, "threads": config.threads, "seed": config.seed}
    named = {
        key: int(value) if isinstance(value, bool) else value for key, value in (macros.names(op) | parameters).items()
    }
    values = {f"NNBENCH_{key.upper()}": schema.spell(value) for key, value in named.items()}
    values["NNBENCH_INPUTS"] = " ".join(tensor.name for tensor in op.inputs())
    return values | ck.write(op, config.seed)


class ExecutableProgram(Program):
    max_batch, resident = 1, False

    def __init__(self, op: Op, folder: Folder, digest: str, config: Config) -> None:
        self._op, self._folder, self.kernel_hash = op, folder, digest
        self._variables = variables(op, config) | {"NNBENCH_DIR": folder.path}
        self._elapsed = 0.0
        self._unused: list[float] = []
        self._runs = 1

    def upload(self, inputs: Arrays) -> None:
        for tensor in self._op.inputs():
            self._folder.write(f"{tensor.name}.bin", tensor.to_bytes(inputs[tensor.name]).tobytes())
        if scales := macros.channel_scales(self._op):
            self._folder.write("w_scales.bin", np.array(scales, np.float32).tobytes())

    def read_inputs(self) -> Arrays:
        left = (each for each in self._op.inputs() if self._folder.size(f"{each.name}.bin") is not None)
        return {each.name: self._read(each) for each in left}

    def poison(self, byte: int) -> None:
        """Each start of the program begins with no output file."""

    def run_plainly(self) -> float:
        self._start(1)
        return self._elapsed

    def run(self, count: int) -> Span:
        self._unused = self._unused or self._start(self._runs)[::-1]
        seconds = self._unused.pop()
        return Span(seconds, seconds)

    def download(self) -> Arrays:
        return {each.name: self._read(each) for each in self._op.outputs()}

    def _read(self, tensor: Tensor) -> Array:
        """A file of the wrong size comes back flat, for the check to refuse."""
        data = np.frombuffer(bytearray(self._contents(f"{tensor.name}.bin", _OVERSIZE * tensor.nbytes)), np.uint8)
        if data.size == tensor.nbytes:
            return tensor.from_bytes(data)
        return data if data.size % tensor.dtype.numpy.itemsize else data.view(tensor.dtype.numpy)

    def close(self) -> None:
        self._folder.close()

    def _contents(self, name: str, most: int) -> bytes:
        return self._folder.read(name, min(self._folder.size(name) or 0, most + _SLACK_BYTES))

    def _start(self, runs: int) -> list[float]:
        """Starts the program, and returns the seconds of each run."""
        written = [*(f"{name}.bin" for name in self._op.output_names), "times.txt"]
        for name in written:
            self._folder.remove(name)
        status, elapsed, errors, _ = self._folder.execute(self._variables | {"NNBENCH_RUNS": str(runs)})
        self._elapsed, said = elapsed, errors.decode(errors="replace")
        sys.stderr.write(said)
        _require_success(status, (said.strip().splitlines() or ["it gave no reason"])[-1])
        if missing := [name for name in written if self._folder.size(name) is None]:
            raise RuntimeError(f"the program exited without writing {' or '.join(missing)}")
        seconds = [_seconds(word) for word in self._contents("times.txt", 0).decode("utf-8-sig").split()]
        if len(seconds) != runs:
            raise RuntimeError(f"times.txt has {len(seconds)} times, and NNBENCH_RUNS was {runs}")
        if sum(seconds) > elapsed:
            raise RuntimeError(
                f"its times add up to {sum(seconds):.3g} s, but it ran for {elapsed:.3g}; write microseconds"
            )
        self._runs = min(_MOST_RUNS, math.ceil(_CALL_SECONDS * runs / sum(seconds)))
        return seconds


def _require_success(status: int, reason: str) -> None:
    if status < 0:
        raise Crashed(f"the program was killed by signal {-status} ({signal.strsignal(-status)}): {reason}")
    if status in (UNSUPPORTED_STATUS, COMPILE_STATUS):
        raise (Unsupported if status == UNSUPPORTED_STATUS else CompileError)(reason)
    if status:
        raise RuntimeError(f"the program exited with status {status}: {reason}")


def _seconds(word: str) -> float:
    try:
        return schema.number(word, 1e-6) * 1e-6
    except ValueError:
        raise RuntimeError(f"times.txt holds {shown(word)}, which is not a positive number of microseconds") from None

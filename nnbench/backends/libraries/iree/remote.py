"""IREE on a remote device. Its runtime comes as no library, so each batch of runs starts `iree-benchmark-module`."""

import io
import json
import re
import signal
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache

import numpy as np
import onnx

from nnbench.backends.base import NO_EVICTION, Program
from nnbench.backends.libraries import onnx_graph
from nnbench.backends.libraries.iree import targets
from nnbench.backends.libraries.iree.base import IreeBase
from nnbench.backends.libraries.iree.compiler import VERSION, compile_model, importable
from nnbench.backends.libraries.model import ModelProgram, RuntimeProgram, WholeOnnxModel
from nnbench.backends.remote.devices import library
from nnbench.backends.remote.devices.base import OnAgent
from nnbench.backends.remote.devices.folder import DeviceFolder
from nnbench.backends.remote.transport.connection import Agent
from nnbench.measure.sampling import Span
from nnbench.problems.models.model import Model
from nnbench.problems.ops import Op
from nnbench.support.device import Device
from nnbench.support.errors import Crashed, Unavailable, Unsupported
from nnbench.tensors.tensor import Array, Arrays

_BENCHMARK, _CPU_INFO = "iree-benchmark-module", "iree-cpuinfo"
_LIBRARY = library.Wanted(
    _BENCHMARK, (_CPU_INFO,), f"the wheel of iree-base-runtime {VERSION}, or a folder of its tools"
)
_MODULE, _PRINTED = "module.vmfb", "printed.txt"
_FIRST_BATCHES, _MOST_BATCHES, _START_SECONDS = 8, 1000, 0.25
"""A start of the tool times twice as many batches as the last, until that takes so long."""


class Tools:
    def __init__(self, agent: Agent, paths: Sequence[str]) -> None:
        self.pushed, self.folder = library.push(agent, paths, _LIBRARY), DeviceFolder(agent)
        self._emulator, self.peak_bytes = agent.address.emulator, 0
        if not self.pushed.companions:
            raise Unavailable(f"{_CPU_INFO} must lie beside {_BENCHMARK}; build that tool too")
        self.cpu_features = re.findall(r"^([\w.-]+) +1$", self.run(_CPU_INFO), re.M)
        self.devices: list[tuple[str, str]] = [(targets.CPU_DRIVER, agent.machine.cpu)]
        """Each is an address and a name."""
        with suppress(RuntimeError, Crashed):  # the device has no driver, or the tool was built without Vulkan
            listed = self.run(_BENCHMARK, "--dump_devices=vulkan")
            self.devices += re.findall(r"^# --device=(vulkan://\S*)\n# +(.*)", listed, re.M)

    def run(self, tool: str, *arguments: str) -> str:
        """Returns what it printed."""
        command = *self._emulator, f"{self.pushed.folder}/{tool}", *arguments
        status, _, said, peak = self.folder.run(["sh", "-c", f'exec "$@" > {_PRINTED}', "sh", *command], {})
        reason = next(iter(said.decode(errors="replace").strip().splitlines()), "it gave no reason")
        if status < 0:
            raise Crashed(f"{tool} was killed by signal {-status} ({signal.strsignal(-status)}): {reason}")
        if status:
            raise RuntimeError(f"{tool} exited with status {status}: {reason}")
        self.peak_bytes = peak or 0
        return self.folder.read(_PRINTED).decode(errors="replace")


_tools = cache(Tools)


class RemoteIree(IreeBase, OnAgent):
    @classmethod
    def limit_threads(cls, threads: int) -> None:
        for name in cls.thread_variables:
            cls.connect().set_variable(name, str(threads))

    @classmethod
    def devices(cls) -> list[Device]:
        tools = _tools(cls.connect(), cls.config.device_library)
        return [
            cls.described(index, address.partition(":")[0], name, f"{VERSION}, {tools.pushed.build},")
            for index, (address, name) in enumerate(tools.devices)
        ]

    def __init__(self, device: Device) -> None:
        self.tools = _tools(self.agent, self.config.device_library)
        self.address = self.tools.devices[device.index][0]
        super().__init__(device, self.address.partition(":")[0], self._target(device))

    def _target(self, device: Device) -> list[str]:
        if self.address == targets.CPU_DRIVER:
            return targets.other_cpu(self.agent.platform.architecture, self.tools.cpu_features)
        from nnbench.backends.remote.devices.vulkan import physicals  # which needs Vulkan's loader

        return targets.vulkan(device.name, physicals(self.agent))

    def layer_program(self, op: Op) -> Program:
        return RemoteIreeLayer(op, self, onnx_graph.tensors(op), self.driver)

    def build_model(self, model: Model, variant: str) -> Program:
        return RemoteIreeModel(model, self, self.driver)


class _BenchmarkedModule(RuntimeProgram[RemoteIree]):
    resident = False

    def _push(self, model: onnx.ModelProto) -> None:
        self.runtime.tools.folder.write(_MODULE, compile_model(model, self.runtime.flags))
        self._outputs = [f"output-{number}.npy" for number in range(len(model.graph.output))]

    def _feed(self, inputs: Iterable[Array]) -> None:
        self._inputs, self._unused = list[str](), defaultdict[int, list[float]](list)
        self._batches = defaultdict[int, int](lambda: _FIRST_BATCHES)
        for number, values in enumerate(inputs):
            self._inputs.append(name := f"input-{number}.npy")
            np.save(file := io.BytesIO(), values.copy(order="C"))
            self.runtime.tools.folder.write(name, file.getvalue())

    def _read(self, number: int) -> Array:
        return np.asarray(np.load(io.BytesIO(self.runtime.tools.folder.read(self._outputs[number]))))

    def _start(self, count: int, batches: int, warmup: float) -> list[float]:
        """Returns the seconds of each batch of `count` runs. The outputs are those of the very last run."""
        runtime = self.runtime
        for name in self._outputs:
            runtime.tools.folder.remove(name)
        flags = {"device": runtime.address, "module": _MODULE, "function": "main", "enable_output_processing": "true"}
        timing = {"min_time": f"{count}x", "repetitions": batches, "min_warmup_time": warmup, "out": "times.json"}
        runtime.tools.run(
            _BENCHMARK,
            *(f"--{key}={value}" for key, value in flags.items()),
            *(f"--benchmark_{key}={value}" for key, value in timing.items()),
            *(f"--task_topology_group_count={runtime.threads}", "--time_unit=ns"),
            *(f"--input=@{name}" for name in self._inputs),
            *(f"--output=@{name}" for name in self._outputs),
        )
        runtime.peak_bytes = runtime.tools.peak_bytes
        listed = json.loads(runtime.tools.folder.read("times.json"))["benchmarks"]
        return [each["real_time"] * count * 1e-9 for each in listed if each["run_type"] == "iteration"]

    def run_plainly(self) -> float:
        return self._start(1, 1, 0.0)[0]

    def run(self, count: int) -> Span:
        if not self._unused[count]:
            self._unused[count] = seconds = self._start(count, self._batches[count], self.runtime.config.warmup)
            self._batches[count] = min(_MOST_BATCHES, len(seconds) * (2 if sum(seconds) < _START_SECONDS else 1))
        return Span(self._unused[count].pop(), None)

    def run_cold(self) -> Span:
        raise Unsupported(NO_EVICTION)

    def close(self) -> None:
        self.runtime.tools.folder.close()


class RemoteIreeLayer(_BenchmarkedModule, ModelProgram[RemoteIree]):
    def load(self, inputs: Arrays) -> None:
        self._push(onnx_graph.model(self.op, inputs))

    def feed(self, inputs: Arrays) -> None:
        self._feed(self.tensors[name].to_device(inputs[name]) for name in self.operands)

    def read(self, name: str) -> Array:
        return self._read(self.op.output_names.index(name)).view(self.tensors[name].dtype.numpy)

    def read_inputs(self) -> Arrays:
        """The tool writes back only outputs. An input that it spoilt shows in those, after a batch."""
        return {}


class RemoteIreeModel(_BenchmarkedModule, WholeOnnxModel[RemoteIree]):
    def load(self, inputs: Arrays) -> None:
        self._push(importable(self.model))

    def feed(self, inputs: Arrays) -> None:
        self._feed(inputs.values())

    def download(self) -> Arrays:
        return {f"output {number}": self._read(number) for number in range(len(self._outputs))}

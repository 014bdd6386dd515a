"""Calls a user's Python function on a case's tensors, and sees to it that its results are finished work."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

from nnbench.backends.base import Program
from nnbench.backends.common.arrays import ArrayMemory
from nnbench.backends.reproducer import FailingRun, Reproducer
from nnbench.kernels.launch import Settings
from nnbench.kernels.user import planner
from nnbench.kernels.user.file import UserKernel
from nnbench.kernels.user.function import Loaded
from nnbench.problems.ops import Op
from nnbench.problems.user_code import CodeFault, describe
from nnbench.support.errors import CompileError, Unsupported, WrongOutput, suggest
from nnbench.support.file_names import file_name

_OPTIONAL = ("bias", "c", "mask", "w_scales", "x2")
"""A case may lack these inputs, which are then None."""
_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_MANY = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class FunctionCall:
    """Calling it runs the kernel once. `tensors` are the library's, in their logical shapes and the case's layout."""

    def __init__(
        self, op: Op, kernel: UserKernel, wanted: Settings, tensors: Mapping[str, Any], memory: ArrayMemory
    ) -> None:
        assert kernel.function
        self._op, self._tensors, self._code, self._file = op, tensors, kernel.function, kernel.function.file
        self._plan, self._memory = planner.plan(kernel, op, wanted), memory
        self._strided = op.strided or kernel.header.strided
        self._function, self._prepare = self._loaded(kernel)
        self._tuning = planner.tuning_values(kernel, self._plan)
        self._values = planner.arguments(op) | dict.fromkeys(_OPTIONAL) | self._tuning | dict(tensors)
        self._values |= {"prepared": None} if self._prepare else {}
        self._returned = [name for name in op.output_names if name not in _parameters(self._function)]
        self._copied: list[str] = []
        self._bound, self._plain = self._bind(self._function, self._values), False
        self.note = ""

    def _loaded(self, kernel: UserKernel) -> Loaded:
        return self._code.load()

    def label(self, program: Program) -> None:
        program.settings, program.kernel_hash = self._plan.describe(), self._plan.digest()

    def load(self) -> None:
        """It is called once new constants are in place."""
        if self._prepare:
            self._values["prepared"] = self._guarded(self._bind(self._prepare, self._constants()))
            self._bound = self._bind(self._function, self._values)
        self._plain = False

    def __call__(self) -> Any:
        """An only output comes bare, so that timing a small function adds little to it."""
        return self._guarded(self._bound if self._plain else self._finish)

    def reproducer(self, template: str, failing: FailingRun, **facts: Any) -> Reproducer | None:
        """A function that was passed from Python has no file to send, and the program would pack strided inputs."""
        if self._code.pickled or self._strided:
            return None
        calls = {"entry": (self._code.entry, *self._arguments(self._function, self._values))}
        if self._prepare:
            calls["prepare"] = self._code.prepare, *self._arguments(self._prepare, self._constants())
        named = {name for _, positions, keywords in calls.values() for name in (*positions, *keywords)}
        values = {name: each for name, each in self._values.items() if name in named and name not in self._tensors}
        stem, own = f"sources/1-{file_name(self._code.entry)}", [each for each in self._code.dependencies if each.path]
        source = f"{stem}/{Path(self._file).name}" if own else f"{stem}.py"
        files = {f"{stem}/{each.name}": Path(each.path).read_bytes() for each in own} | {source: self._code.code.source}
        files |= {
            f"data/{number}-{each.name}.bin": run.inputs[each.name].tobytes()
            for number, run in enumerate(failing.runs, 1)
            for each in self._op.inputs()
        }
        facts |= {"source": source, "calls": calls, "values": values, "returned": self._returned}
        facts |= {"tensors": self._op.all_tensors(), "runs": failing.runs}
        layout = {each.name: replace(each, channels_last=False) for each in self._op.all_tensors()}
        return Reproducer(template, layout, files, facts)

    def _constants(self) -> dict[str, Any]:
        changing = [each.name for each in self._op.all_tensors() if not each.constant]
        return {name: each for name, each in self._values.items() if name not in (*changing, "prepared")}

    def _guarded(self, call: Callable[[], Any]) -> Any:
        try:
            return call()
        except (Unsupported, WrongOutput):
            raise
        except Exception as error:
            if type(error).__name__ in ("NotImplementedError", "OutOfResources"):  # the second is Triton's
                raise Unsupported(describe(error, self._file)) from None
            raise CodeFault(describe(error, self._file)) from error

    def _finish(self) -> dict[str, Any]:
        outputs = {name: self._tensors[name] for name in self._op.output_names}
        result = self._bound()
        if not self._returned:
            return outputs
        inputs = [self._tensors[each.name] for each in self._op.inputs()]
        for name, each in self._by_name(result).items():
            tensor = self._checked(name, each)
            if name not in self._copied and self._memory.is_finished(each, outputs[name], inputs):
                outputs[name] = each
                continue
            self._memory.copy(tensor.reshape(outputs[name].shape), outputs[name])
            if name not in self._copied:
                self._copied.append(name)
                self.note = (
                    f"its time includes a copy of {' and '.join(self._copied)}, since it returned a view of an input, "
                    "a lazy result, or a tensor in another order or place"
                )
        self._plain = len(outputs) == 1 and not self._copied and result is outputs[self._returned[0]]
        return outputs

    def _by_name(self, result: Any) -> dict[str, Any]:
        names = self._returned
        if isinstance(result, dict) and set(result) == set(names):
            return result
        if isinstance(result, tuple | list) and len(result) == len(names):
            return dict(zip(names, result, strict=True))
        if len(names) > 1:
            raise WrongOutput(f"it must return {', '.join(names)}, in that order or in a dict")
        return {names[0]: result}

    def _checked(self, name: str, result: Any) -> Any:
        like = self._tensors[name]
        if (tensor := self._memory.as_tensor(result)) is None:
            what = "None" if result is None else f"a {type(result).__name__}"
            raise WrongOutput(f"it returned {what}; return {name}, or name {name} in its signature and fill it")
        if [size for size in tensor.shape if size != 1] != [size for size in like.shape if size != 1]:
            raise WrongOutput(f"it returned the shape {list(tensor.shape)}, and {name} is {list(like.shape)}")
        if tensor.dtype != like.dtype:
            raise WrongOutput(f"it returned {tensor.dtype}, and {name} is {like.dtype}")
        return tensor

    def _bind(self, function: Callable[..., Any], values: Mapping[str, Any]) -> Callable[[], Any]:
        positions, keywords = self._arguments(function, values)
        return partial(function, *(values[name] for name in positions), **{name: values[name] for name in keywords})

    def _arguments(self, function: Callable[..., Any], values: Mapping[str, Any]) -> tuple[list[str], list[str]]:
        """A function that names none of the inputs, as `torch.relu` does not, gets them in order."""
        parameters = _parameters(function)
        inputs = [each.name for each in self._op.inputs() if each.name in values]
        named = {name: each for name, each in parameters.items() if each.kind not in _MANY}
        positions, keywords = list[str](), list[str]()
        if not {*inputs, "prepared"} & set(named):
            unknown = [name for name, each in named.items() if each.kind in _BY_POSITION and name not in values]
            positions = inputs
            named = {name: each for name, each in named.items() if name not in unknown[: len(inputs)]}
        for name, each in named.items():
            if name in values:
                (positions if each.kind == each.POSITIONAL_ONLY else keywords).append(name)
            elif each.default is each.empty:
                fix = suggest(name, values, f"the tensors are {', '.join(x for x in self._tensors if x in values)}")
                raise CompileError(f"{self._file}: {name} is no tensor, parameter or tuning value of the case; {fix}")
        if any(each.kind == each.VAR_KEYWORD for each in parameters.values()):
            keywords += [name for name in self._tuning if name not in parameters]
        return positions, keywords


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """A module's are those of its `forward`. A function in C may tell of none."""
    try:
        return inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):
        return {}


def lines_run(call: Callable[[], object]) -> int:
    """Counts how many lines of Python one call goes through."""
    count, before = 0, sys.gettrace()

    def trace(frame: FrameType, event: str, argument: object) -> Any:
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(before)
    return count

"""A kernel that is a Python function. Only a worker loads it."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from nnbench.kernels.user import pickling
from nnbench.kernels.user.dependencies import Dependency
from nnbench.problems.user_code import Code, CodeFault, describe, module_of
from nnbench.support.errors import CompileError, suggest

Loaded = tuple[Callable[..., Any], Callable[..., Any] | None]


@dataclass(frozen=True)
class Function:
    code: Code
    entry: str
    prepare: str = ""
    """It names a function of the constants, which is not timed."""
    pickled: bytes = b""
    """It holds both functions, if they were passed from Python. `code` then only tells where they are from."""
    dependencies: tuple[Dependency, ...] = ()

    @property
    def file(self) -> str:
        """It is the name that tracebacks give its code."""
        return self.code.file

    def defined(self) -> dict[str, Any]:
        """Runs the code, and returns its names."""
        sys.path.append(str(Path(self.file).resolve().parent))  # for the modules beside it
        return vars(module_of(self.code))

    def adapted(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A suite may call its functions in a way of its own."""
        return function

    @cache  # noqa: B019 - a worker keeps each function that it has loaded
    def load(self) -> Loaded:
        """Returns the kernel and its `prepare`, or raises CompileError."""
        file = self.code.file
        if changed := next((each.path for each in self.dependencies if each.has_changed()), None):
            raise CompileError(f"error: {changed} is missing here, or has changed since the run began; run it again")
        if self.pickled:
            try:
                loaded: Loaded = pickling.loads(self.pickled)
            except Exception as error:
                raise CompileError(f"error: a worker could not load the function: {describe(error, file)}") from error
            return loaded
        try:
            names = self.defined()
        except CodeFault as fault:
            raise CompileError(str(fault)) from None
        for name in filter(None, (self.entry, self.prepare)):
            if not callable(names.get(name)):
                known = [key for key, each in names.items() if callable(each)]
                raise CompileError(f"{file}: no function is named {name}; {suggest(name, known, 'define it')}")
        return self.adapted(names[self.entry]), names.get(self.prepare)

"""Parameters set from outside the workload: `--set`, `NNBENCH_*` and ck-nntest's `CK_*`."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from nnbench.problems.base import Problem
from nnbench.problems.ops import OPS, Catalogue
from nnbench.support import schema
from nnbench.support.errors import InputError, shown, suggest
from nnbench.workload.compat import ck

PREFIX = "NNBENCH_"
_OUTER_COMMA = re.compile(r",(?![^\[\]]*\])")


@dataclass(frozen=True)
class Override:
    source: str
    """It is as the user typed it, such as `--set batch=8` or `NNBENCH_BATCH=8`."""
    key: str
    values: tuple[str, ...]
    op: str | None = None

    def matches(self, op: type[Problem]) -> bool:
        return self.op in (None, op.name) and self.key in op.model_fields


def variables_for(op: type[Problem], key: str) -> list[str]:
    """Returns the variables that set a parameter, strongest first."""
    own = [f"{PREFIX}{op.name}_{key}".upper(), f"{PREFIX}{key}".upper()]
    return own + [name for name, target in ck.variables(op).items() if target == key]


def is_override(variable: str) -> bool:
    return variable.upper().startswith((PREFIX, ck.PREFIX))


class Overrides:
    def __init__(
        self, assignments: Iterable[str], environ: Mapping[str, str], options: Collection[str], ops: Catalogue = OPS
    ) -> None:
        """`options` are the variables that set run options, which are no concern of workloads."""
        self._environ = {name: value.strip() for name, value in environ.items() if value.strip()}
        flags = [_from_flag(assignment, ops) for assignment in assignments]
        _refuse_repeats(flags)
        variables = _from_variables(self._environ, options, ops)
        self._explicit = [
            override for group in (variables, flags) for override in sorted(group, key=lambda o: o.op is not None)
        ]
        """The weakest comes first."""

    def for_op(self, op: type[Problem]) -> dict[str, Override]:
        """Returns the strongest override of each parameter."""
        chosen = {
            key: Override(f"{variable}={self._environ.get(variable, text)}", key, _split(text, variable), op.name)
            for key, (variable, text) in ck.read(op, self._environ).items()
        }
        return chosen | {override.key: override for override in self._explicit if override.matches(op)}

    def require_matches(self, ops: Collection[type[Problem]]) -> None:
        for override in self._explicit:
            if not any(override.matches(op) for op in ops):
                present = ", ".join(sorted(op.name for op in ops))
                raise InputError(f"{override.source}: matches no case (the ops here are {present}); remove it")


def _from_flag(assignment: str, ops: Catalogue) -> Override:
    source = f"--set {assignment}"
    target, equals, text = assignment.partition("=")
    if not equals:
        raise InputError(f"{source}: expected [OP.]KEY=VALUE, such as batch=8 or conv.kernel=3,1")
    op, _, key = schema.word(target).rpartition(".")
    known = ops.find(op, source).model_fields if op else ops.parameters
    if key not in known:
        hint = suggest(key, known, "`nnbench ops OP` lists the parameters")
        raise InputError(f"{source}: {op or 'nnbench'} has no parameter {shown(key)}; {hint}")
    return Override(source, key, _split(text, source), op or None)


def _refuse_repeats(flags: list[Override]) -> None:
    seen: dict[tuple[str | None, str], Override] = {}
    for flag in flags:
        if (first := seen.setdefault((flag.op, flag.key), flag)).values != flag.values:
            raise InputError(f"{flag.source}: already set by {first.source}; to sweep, list the values with commas")


def _from_variables(environ: Mapping[str, str], options: Collection[str], ops: Catalogue) -> list[Override]:
    known: dict[str, tuple[str | None, str]] = {}
    for op in ops.values():
        for key in op.model_fields:
            specific, general, *_ = variables_for(op, key)
            known |= {specific: (op.name, key), general: (None, key)}
    overrides = []
    for name, text in sorted(environ.items()):
        if not name.upper().startswith(PREFIX) or name in options:
            continue
        if name not in known:
            # The shared prefix would make every name look alike.
            names = {other.removeprefix(PREFIX) for other in (*known, *options)}
            hint = suggest(name.upper().removeprefix(PREFIX), names, "`nnbench ops OP` lists the variables")
            raise InputError(f"{name}: unknown variable; {hint.replace('you mean ', 'you mean ' + PREFIX)}")
        op_name, key = known[name]
        overrides.append(Override(f"{name}={text}", key, _split(text, name), op_name))
    return overrides


def _split(text: str, source: str) -> tuple[str, ...]:
    values = tuple(value.strip() for value in (_OUTER_COMMA.split(text) if "]" in text else text.split(",")))
    if not all(values):
        raise InputError(f"{source}: a value is missing; write VALUE, or VALUE,VALUE for a sweep")
    return values

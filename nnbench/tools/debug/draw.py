"""Random valid cases, rich in the sizes at which kernels break."""

import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, get_args, get_origin

from pydantic import ValidationError

from nnbench.checking.expected import require_reference
from nnbench.kernels.user import expression
from nnbench.kernels.user import planner as user
from nnbench.kernels.user.file import UserKernel
from nnbench.problems.ops import Op
from nnbench.support import schema
from nnbench.support.errors import InputError, Unsupported
from nnbench.tensors.dtypes import DTYPES, FLOAT32

_SIZES = (*range(1, 10), 1, 3, 7, 11, 12, 13, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 127, 128, 129, 257)
_LONG = (255, 256, 257, 511, 1000, 1023, 1024, 1025, 2049, 4097)
_WHERE_DEFAULT_IS_ONE = (1, 1, 1, 1, 2, 2, 3, 4)
_WINDOWS, _PADS = (1, 2, 3, 3, 3, 4, 5, 7), (0, 0, 1, 1, 1, 2, 3)
_FACTORS = (0.0, 1.0, 0.5, -1.0, 2.0, 0.125)
_MOST_FLOPS, _MOST_BYTES = 2e7, 2**21
_STEPS, _STEPS_FOR_A_SMALL_CASE = 3000, 300


class Drawer:
    """It changes a random case of one op a parameter at a time, until all of a kernel's conditions hold."""

    def __init__(self, op: type[Op], fixed: Mapping[str, Sequence[str]], kernel: UserKernel | None, seed: int) -> None:
        """`fixed` has the values that overrides allow."""
        self._op, self._fixed, self._kernel = op, fixed, kernel
        self._random = random.Random(f"{seed} {op.name} {kernel and kernel.name}")
        when = kernel.header.when if kernel else ""
        try:
            self._conditions = expression.conditions(when) if when else []
            self._named = expression.numbers(when) if when else []
        except ValueError as error:
            raise InputError(f"{kernel and kernel.places['when']}: {error}") from None
        plain = (key for key, field in op.model_fields.items() if field.default is not None and key != "math")
        # An optional parameter is a feature of its own, which a kernel takes on by naming it.
        unasked = [key for key in op.optional() if kernel and key not in when]
        self._keys = list(dict.fromkeys([*plain, *op.choices]))
        self._unset = dict.fromkeys(unasked)
        self._refusal = ""

    def draw(self) -> Op:
        values = {key: self._value(key, {}) for key in (*self._keys, *self._fixed)}
        best, op = self._score(values)
        for step in range(_STEPS):
            # A case that the user's sizes make large is taken once no smaller one has turned up.
            if op and (best[1] == -1 or step > _STEPS_FOR_A_SMALL_CASE):
                break
            changed = self._random.sample(list(values), self._random.choice((1, 1, 2, 3)))
            other = values | {key: self._value(key, values) for key in changed}
            score, built = self._score(other)
            if score >= best:
                values, best, op = other, score, built
        if not op:
            place = f"{self._kernel.places.get('when', self._kernel.name)}: " if self._kernel else ""
            raise InputError(f"{place}no {self._op.name} could be drawn: {self._refusal}; fix other sizes with --set")
        return op

    def _score(self, values: dict[str, Any]) -> tuple[tuple[int, float], Op | None]:
        """Higher is nearer to a case that may be run, which is also returned."""
        sizes, fitted = dict(values), {}
        for key in self._fixed:
            with suppress(ValueError):
                numbers = tuple(schema.integer(each, -schema.MAX_SIZE) for each in schema.parts(values[key]))
                sizes[key] = numbers if key == "shape" or numbers[1:] else numbers[0]
        with suppress(TypeError, ZeroDivisionError):  # the validation names a fixed value that is no size
            fitted = {key: each for key, each in self._op.fitted(sizes).items() if key not in self._fixed}
        try:
            op = self._op.model_validate(values | fitted)
            require_reference(op)
        except (ValidationError, Unsupported) as error:
            reason = (
                schema.explain(error.errors()[0], self._op)[0] if isinstance(error, ValidationError) else str(error)
            )
            self._refusal = self._refusal or reason
            return (-1, 0.0), None
        excess = max(1.0, op.flops() / _MOST_FLOPS, op.bytes_moved() / _MOST_BYTES)
        met = sum(self._holds(each, op) for each in self._conditions)
        try:
            if self._kernel:
                user.plan(self._kernel, op.allowing(self._kernel.header.math))
        except Unsupported as error:
            self._refusal = str(error)
            return (met, -excess), None
        return (len(self._conditions) + 1, -excess), op

    def _holds(self, condition: str, op: Op) -> bool:
        """One that names a tuning value is left to the planner."""
        with suppress(ValueError):
            return bool(expression.evaluate(condition, user.expression_names(op)))
        return True

    def _value(self, key: str, values: dict[str, Any]) -> Any:
        pick, chance = self._random.choice, self._random.random()
        if key in self._fixed:
            return pick(self._fixed[key])
        if key in self._unset:
            return None
        if key in self._op.choices:
            named = [each for each in self._named if values and type(self._op.choices[key][-1]) is int]
            return pick([*self._op.choices[key], *named])
        if key == "dtype":
            return pick(self._kernel.header.dtypes if self._kernel else (FLOAT32, FLOAT32, FLOAT32, *DTYPES))
        field = self._op.model_fields[key]
        kind, default = field.annotation, field.default
        if get_origin(kind) is Literal:
            return pick(get_args(kind))
        if kind is bool:
            return chance < 0.5
        if kind is float:
            return default if chance < 0.5 else pick((*_FACTORS, *self._named))
        if get_origin(kind) is tuple:
            pool = list(_WINDOWS if field.is_required() else _WHERE_DEFAULT_IS_ONE if all(default) else _PADS)
            pool += [each for each in self._named if values and type(each) is int and 0 < each < 32]
            count = len(get_args(kind) if field.is_required() else default)
            return (pick(pool),) * count if chance < 0.5 else tuple(pick(pool) for _ in range(count))
        if values and chance < 0.3:  # what the conditions name, a multiple of that, or another of the sizes
            named = [each * times for each in self._named if type(each) is int and each > 0 for times in (1, 1, 2, 3)]
            return pick([1, *named, *(each for each in values.values() if type(each) is int)])
        if default == 1 and chance < 0.75:
            return pick(_WHERE_DEFAULT_IS_ONE)
        return pick(_LONG if chance > 0.93 else _SIZES)

"""The base of the user's own ops, which state only their parameters, shapes and reference."""

import math
import operator
import re
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from types import FunctionType
from typing import Any, Literal, Self, get_args, get_origin

import numpy as np
from pydantic import ValidationInfo, field_validator, model_validator

from nnbench.problems import unread
from nnbench.problems.arithmetic import usual_sum_growth
from nnbench.problems.legal import LegalValues
from nnbench.problems.ops import rounding, sensitivity
from nnbench.problems.ops.base import Op
from nnbench.problems.ops.calibration import CalibrationTrials
from nnbench.problems.tensor_problem import Calibration, Sizes
from nnbench.problems.user_code import Code, CodeFault, guarded, module_of
from nnbench.support import schema
from nnbench.support.errors import InputError, shown, suggest
from nnbench.support.schema import MAX_SIZE
from nnbench.tensors import dtypes, generate
from nnbench.tensors.tensor import Array, Arrays, Tensor

Shapes = Mapping[str, Any]
"""It gives each tensor's shape, or a dictionary of that and its details."""

_DETAILS = ("shape", "dtype", "constant", "spread", "domain", "bounds", "largest", "masked")
_TYPES = (*dtypes.FLOATS, dtypes.INT32)
_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)
_MOST_UNDEFINED = 0.25
_whole = partial(schema.integer, low=-MAX_SIZE)
_PARSERS: dict[object, Callable[[object], object]] = {bool: schema.boolean, int: _whole, float: schema.number}
_BEYOND_WHOLE_NUMBERS = 2.0**27
"""Past 2^24 float32 skips whole numbers, which breaks the usual way of reducing a function's range."""


class UserOp(Op):
    """The base of the user's own ops. Its annotated attributes are its parameters."""

    axis_names = ()
    estimated = True
    reference_runs_in = "main thread"

    @abstractmethod
    def input_shapes(self) -> Shapes:
        """Returns the inputs in the order in which a kernel gets them. A ValueError refuses the parameters."""

    @abstractmethod
    def output_shapes(self) -> Shapes: ...

    @abstractmethod
    def compute(self, *arguments: Any, **inputs: Any) -> Any:
        """Returns the output in float64, or a dictionary or tuple of several. Each input comes as a keyword."""

    def accepts(self, *arguments: Any, **tensors: Any) -> Any:
        """An op with several right answers has this. It gets the inputs and a kernel's outputs as keywords.

        It returns a dictionary that says, for each output that it judges, which of the elements are right.
        """
        return {}

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        for key, member in list(vars(cls).items()):
            if isinstance(member, FunctionType) and key in dir(UserOp):
                setattr(cls, key, guarded(member, member.__code__.co_filename))
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
        cls.estimated = cls.magnitude is UserOp.magnitude

    def __reduce__(self) -> tuple[Any, ...]:
        kind = type(self)
        return _rebuilt, ((code, kind.__name__) if (code := Code.of(kind)) else kind, dict(vars(self)))

    @classmethod
    def file(cls) -> str:
        return getattr(sys.modules.get(cls.__module__), "__file__", None) or cls.__module__

    @classmethod
    def own_parameters(cls) -> list[str]:
        return [key for key in cls.model_fields if key not in Op.model_fields]

    @property
    def output_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self.output_shapes())

    def inputs(self) -> list[Tensor]:
        return [self._tensor(*each, output=False) for each in self.input_shapes().items()]

    def outputs(self) -> list[Tensor]:
        return [self._tensor(*each, output=True) for each in self.output_shapes().items()]

    def output(self) -> Tensor:
        return self.outputs()[0]

    def identity(self) -> dict[str, Any]:
        """The user may edit a default, and a `case_id` must not then come to mean another case."""
        return super().identity() | {key: getattr(self, key) for key in self.own_parameters()}

    def least_work(self) -> tuple[float, float]:
        return self.flops(), sum(each.nbytes for each in self.outputs())

    def gain(self) -> float:
        return 32.0

    def legal_values(self, tensor: Tensor, together: bool) -> LegalValues:
        given = self.input_shapes()[tensor.name]
        details = given if isinstance(given, Mapping) else {}
        largest = self.largest_for_any_function(tensor, together)
        if stated := details.get("largest"):
            stated /= tensor.largest_drawn if tensor.constant else 1
        largest = min(largest, stated or _BEYOND_WHOLE_NUMBERS)
        rows = (-1,) if tensor.dtype.is_float and (len(tensor.shape) > 1 or tensor == self.inputs()[0]) else ()
        masks = (-math.inf,) if details.get("masked") else ()
        return LegalValues(largest, rows, masks=masks, masks_rows=bool(masks) and tensor.size > tensor.shape[-1])

    def unread_parts(self, values: Arrays) -> list[unread.InputMask]:
        with np.errstate(all="ignore"):
            real = {each.name: each.real(values[each.name]) for each in self.inputs()}
            return unread.unread_ends(self._results, real, self._float_inputs())

    @property
    def has_several_answers(self) -> bool:
        return type(self).accepts is not UserOp.accepts

    def accepted(self, values: Arrays, outputs: Arrays) -> Arrays:
        tensors = _copies(self.all_tensors(), values | outputs)
        shapes = {each.name: each.shape for each in self.outputs()}
        try:
            verdicts = self.accepts(**tensors)
        except CodeFault as fault:
            if not isinstance(fault.__cause__, IndexError):
                raise
            return {each.name: np.zeros(each.shape, bool) for each in self.outputs() if each.dtype.is_integer}
        with suppress(AttributeError, KeyError, ValueError):
            return {name: np.broadcast_to(np.asarray(each, bool), shapes[name]) for name, each in verdicts.items()}
        raise self._fault("accepts must return a dictionary of outputs' names and arrays of their shapes")

    def reference(self, values: Arrays) -> Array | Arrays:
        results = self._results(values)
        return results if len(results) > 1 else results[self.output().name]

    def magnitude(self, values: Arrays, y: Any) -> Sizes | dict[str, Sizes]:
        exact: Arrays = self.by_output(y)
        sizes = sensitivity.magnitudes(self._results, values, exact, self._float_inputs())
        with suppress(CodeFault):  # nothing obliges it to take float32
            for name, single in self._results(values, np.float32).items():
                sizes[name] = np.maximum(sizes[name], sensitivity.cancellation(exact[name], single))
        return dict(sizes)

    def terms(self) -> int:
        return _longest_sum(self)

    def calibration(self, values: Arrays, y: Any, magnitudes: Arrays, one_way: bool) -> dict[str, Calibration]:
        trials = CalibrationTrials(self, self._followed, values, one_way)
        return {x.name: trials.calibration(x, self.by_output(y)[x.name], magnitudes[x.name]) for x in self.outputs()}

    def error_growth(self, values: Arrays) -> Sizes:
        """A `magnitude` of the user's may be that of a sum of positive terms."""
        terms = 0 if self.estimated else self.terms()
        return min(terms, usual_sum_growth(terms, self.sum_type.unit_roundoff))

    def hard_growth(self, values: Arrays) -> Sizes:
        return 0 if self.estimated else self.terms()

    def undefined(self, output: Tensor, exact: Array, hard: bool) -> Array | bool:
        """Nothing says that hard inputs are legal for this op, or that its reference does not overflow on them."""
        if hard:
            return np.asarray(~(np.abs(exact) < (output.dtype.largest / 2 if output.dtype.is_float else 2**31)))
        if (share := np.mean(missing := np.isnan(exact))) > _MOST_UNDEFINED:
            fix = "give its inputs a `domain`, such as numpy.abs, or refuse such sizes with a ValueError"
            raise self._fault(f"{share:.0%} of {output.name} is NaN on ordinary inputs; {fix}")
        return np.asarray(missing)

    def _results(self, values: Arrays, real: type[np.floating] = np.float64) -> Arrays:
        return self._named(self.compute(**_copies(self.inputs(), values, real)), real)

    def _followed(self, values: Arrays, arithmetic: rounding.RandomRounding, roundoffs: Mapping[str, float]) -> Arrays:
        given = {name: arithmetic.held(each, roundoffs[name]) for name, each in _copies(self.inputs(), values).items()}
        with arithmetic.in_place_of_numpy(type(self).compute):
            return self._named(self.compute(**given), np.float64)

    def _named(self, returned: Any, real: type[np.floating]) -> Arrays:
        outputs = self.outputs()
        if not isinstance(returned, Mapping):
            members = returned if isinstance(returned, tuple) else (returned,)
            returned = dict(zip(self.output_names, members, strict=True)) if len(members) == len(outputs) else {}
        if returned.keys() != set(self.output_names):
            raise self._fault(f"compute must return {', '.join(self.output_names)}; give several in a dictionary")
        return {each.name: self._result(each, rounding.before_storing(returned[each.name]), real) for each in outputs}

    def _result(self, output: Tensor, result: Array, real: type[np.floating]) -> Array:
        if result.dtype not in (real, np.float64) and result.dtype.kind not in "iub":
            raise self._fault(f"compute returned {output.name} as {result.dtype}; compute it in float64")
        if (result.shape or (1,)) != output.shape:
            raise self._fault(f"compute returned {output.name} of shape {result.shape}, and not {output.shape}")
        return result.astype(np.float64, copy=False).reshape(output.shape)

    def _float_inputs(self) -> list[str]:
        return [each.name for each in self.inputs() if each.dtype.is_float]

    def _fault(self, text: str) -> InputError:
        case = schema.spell_pairs(self.identity())
        return InputError(f"{self.file()}: {self.name} with {case or 'no parameters'}: {text}")

    def _tensor(self, name: str, given: Any, output: bool) -> Tensor:
        details = dict(given) if isinstance(given, Mapping) else {"shape": given}
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise self._fault(f"{shown(name)} cannot name a tensor; use letters, digits and _")
        if unknown := [str(key) for key in details if key not in _DETAILS]:
            raise self._fault(f"{name} has the unknown detail {shown(unknown[0])}; {suggest(unknown[0], _DETAILS)}")
        try:
            sizes: list[Any] = schema.listed(details.pop("shape", None))
            shape = tuple(map(operator.index, sizes)) or (1,)
        except TypeError:
            raise self._fault(f"the shape of {name} must be whole numbers, such as (self.batch, 64)") from None
        try:
            dtype = dtypes.parse(schema.spell(details.pop("dtype")), _TYPES) if "dtype" in details else self.dtype
        except ValueError as error:
            raise self._fault(f"the dtype of {name}: {error}") from None
        if dtype == dtypes.INT32 and not output and len(details.get("bounds", ())) != 2:
            raise self._fault(f"{name} holds integers, so give its least and greatest value as `bounds`")
        details.pop("masked", None)
        if not isinstance(largest := details.pop("largest", 1), int | float) or not largest > 0:
            raise self._fault(f"the `largest` of {name} must be a positive number")
        if "domain" in details:
            details["domain"] = guarded(details["domain"], self.file())
        return Tensor(name, shape, dtype, output=output, **details)

    @field_validator("*", mode="before")
    @classmethod
    def _parse(cls, value: object, info: ValidationInfo) -> object:
        key = info.field_name or ""
        parse = None if key in Op.model_fields else parser(cls.model_fields[key].annotation)
        return parse(value) if parse else value

    @model_validator(mode="after")
    def _has_tensors(self) -> Self:
        try:
            if not all(isinstance(x, Mapping) and x for x in (self.input_shapes(), self.output_shapes())):
                raise self._fault("input_shapes and output_shapes must each return a dictionary of names and shapes")
            tensors = self.all_tensors()
        except CodeFault as fault:
            if isinstance(fault.__cause__, ValueError | ArithmeticError | AssertionError):
                raise ValueError(str(fault)) from None
            raise
        if len({each.name.lower() for each in tensors}) < len(tensors):
            raise self._fault("two tensors have the same name; rename one")
        for each in tensors:
            if min(each.shape) < 1 or each.size > MAX_SIZE:
                raise ValueError(f"{each.name} would have the shape {each.shape}; change the sizes")
        return self


def _copies(tensors: Iterable[Tensor], values: Arrays, real: type[np.floating] = np.float64) -> Arrays:
    """The user's code may change what it is given."""
    return {x.name: values[x.name].astype(real if x.dtype.is_float else np.int64) for x in tensors}


def parser(annotation: Any) -> Callable[[object], object] | None:
    """Returns the parser of a type that a parameter may have. Free text has none, since parameters become macros."""
    members = get_args(annotation)
    if get_origin(annotation) is Literal and all(isinstance(x, str) and re.fullmatch(r"\w+", x) for x in members):
        return schema.choice(annotation).func  # type: ignore[return-value]
    if get_origin(annotation) is tuple and members and set(members) <= {int, ...}:
        return lambda value: _wholes(value, 0 if ... in members else len(members))
    return _PARSERS.get(annotation)


def _wholes(value: object, count: int) -> tuple[int, ...]:
    """One number stands for all of a fixed count, as in `kernel: 3`."""
    numbers = tuple(map(_whole, schema.parts(value)))
    if count and len(numbers) not in (1, count):
        raise ValueError(f"expected one number or {count}, got {shown(value)}")
    return numbers * count if count and len(numbers) == 1 else numbers


@lru_cache(maxsize=64)
def _longest_sum(op: UserOp) -> int:
    """No sum is taken to have more terms than its result has inputs, or than the shapes suggest."""
    inputs = op.inputs()
    longest_axis = max(max(each.shape) for each in inputs)
    shrinkage = max(each.size for each in inputs) // min(each.size for each in op.outputs())
    values = {x.name: generate.reals(x, [0, index, 0]).astype(np.float64) for index, x in enumerate(inputs)}
    with np.errstate(all="ignore"):
        return min(sensitivity.fan_in(op._results, values, op._float_inputs()), max(longest_axis, shrinkage))


def _rebuilt(kind: tuple[Code, str] | type[UserOp], values: dict[str, Any]) -> UserOp:
    if isinstance(kind, tuple):
        code, name = kind
        kind = next(x for x in vars(module_of(code)).values() if isinstance(x, type) and x.__name__ == name)
    assert isinstance(kind, type)
    return kind.model_construct(**values)

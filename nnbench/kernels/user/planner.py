"""Turns a user's kernel and a case into a plan."""

import itertools
import math
import re
import shlex
from dataclasses import replace
from typing import Any

import numpy as np

from nnbench.kernels.launch import DEFAULTS, Launch, Packed, Plan, Settings, Triple
from nnbench.kernels.sizes import round_up
from nnbench.kernels.user import macros
from nnbench.kernels.user.expression import evaluate
from nnbench.kernels.user.file import TUNED_OPTIONS, UserKernel, UserLaunch
from nnbench.problems.ops import Op
from nnbench.support.errors import InputError, Unsupported, shown, suggest
from nnbench.workload.faults import reported_at

_VERSION_LINE = re.compile(r"^[ \t]*#[ \t]*version\b.*\n", re.MULTILINE)


class Excluded(Unsupported):
    """The kernel itself says that it is not for this case."""


def plan(kernel: UserKernel, op: Op, wanted: Settings = DEFAULTS) -> Plan:
    """It needs no device, so a fault in the file (InputError) can be found before anything runs."""
    header = kernel.header
    if op.dtype not in header.dtypes:
        raise Excluded(f"the kernel's dtypes do not include {op.dtype}")
    values = expression_names(op)
    result = Plan(kernel.name)
    settings = _choose(kernel, values, result, wanted)
    options = () if kernel.function else tuple(shlex.split(str(settings.pop(TUNED_OPTIONS, ""))))
    values |= settings
    if header.when and not _evaluate(header.when, values, kernel.places["when"]):
        raise Excluded(f"the kernel needs {header.when}")

    buffers = [tensor.name for tensor in op.all_tensors()]
    if function := kernel.function:  # one call, which the digest and `--emit-source` take as a launch
        arguments = result.describe(), kernel.digest()
        source = function.code.source.decode()
        result.launches.append(Launch(source, function.entry, (1, 1, 1), None, tuple(buffers), arguments))
        return result
    if scales := macros.channel_scales(op):
        result.packed["w_scales"] = Packed(4 * len(scales), lambda _: np.array(scales, np.float32))
        buffers.append("w_scales")
    for name, size in header.scratch.items():
        if name in buffers:
            raise InputError(f"{kernel.places['scratch']}: {name} is one of the op's tensors; choose another name")
        result.scratch[name] = 4 * _size(size, values, kernel.places["scratch"])
    buffers += result.scratch
    defined = macros.macros(op, kernel.language) | {name: macros.constant(value) for name, value in settings.items()}
    for launches, written in ((result.prepare, kernel.prepare), (result.launches, kernel.launches)):
        launches += [
            _launch(kernel, replace(each, options=each.options + options), values, defined, buffers) for each in written
        ]
    for name in op.output_names:
        if not any(name in launch.buffers for launch in result.launches):
            place = kernel.launches[-1].places["buffers"]
            raise InputError(f"{place}: no timed launch has {name} among its buffers; add it")
    return result


def accepts(kernel: UserKernel, op: Op) -> bool:
    """Tells whether the kernel's `dtypes` and `when` let the case in."""
    try:
        plan(kernel, op.allowing(kernel.header.math))
    except Unsupported as error:
        return not isinstance(error, Excluded)
    return True


def tuning_values(kernel: UserKernel, chosen: Plan) -> dict[str, Any]:
    """Returns the plan's settings, each of the type that the kernel lists it in."""
    spelt = {name: {str(each): each for each in listed} for name, listed in kernel.header.tune.items()}
    return {name: spelt[name][value] for name, value in chosen.settings.items()}


def arguments(op: Op) -> dict[str, Any]:
    """Returns what a Python function can name besides tensors and tuning values."""
    given = dict.fromkeys(op.optional()) | macros.names(op) | op.parameters()
    tensors = [each.name for each in op.all_tensors()]
    return {name: str(each) if isinstance(each, str) else each for name, each in given.items() if name not in tensors}


def expression_names(op: Op) -> dict[str, Any]:
    """A parameter that the case leaves unset is 0."""
    return {"true": True, "false": False} | dict.fromkeys(op.optional(), 0) | macros.names(op)


def _choose(kernel: UserKernel, values: dict[str, Any], result: Plan, wanted: Settings) -> dict[str, Any]:
    """Chooses each setting in turn, from the values with which the later ones can still meet the constraints."""
    rules, place = kernel.header.constraints, kernel.places.get("constraints", "")
    pinned = {
        name: [each for each in listed if str(each) == wanted[name]]
        for name, listed in kernel.header.tune.items()
        if name in wanted
    }
    chosen: dict[str, Any] = {}

    def possible(fixed: dict[str, Any]) -> bool:
        space = kernel.header.tune | {name: each for name, each in pinned.items() if each} | fixed
        points = (dict(zip(space, point, strict=True)) for point in itertools.product(*space.values()))
        return any(all(_evaluate(rule, values | point, place) for rule in rules) for point in points)

    if not possible({}):
        raise Unsupported("none of the kernel's tuning values meets its constraints")
    for name, listed in kernel.header.tune.items():
        before = {key: [value] for key, value in chosen.items()}
        chosen[name] = result.choose(name, [each for each in listed if possible(before | {name: [each]})], wanted)
    return chosen


def _launch(
    kernel: UserKernel, written: UserLaunch, values: dict[str, Any], defined: dict[str, str], buffers: list[str]
) -> Launch:
    step, places = written.step, written.places
    items = _triple(step.items, values, places["global"])
    local = _triple(step.local, values, places["local"]) if step.local else None
    if local:
        x, y, z = map(round_up, items, local)
        items = x, y, z
        defined = defined | {f"NN_LOCAL_{axis}": str(size) for axis, size in zip("XYZ", local, strict=True)}
    bound = [name for name in step.buffers or buffers if name != "bias" or name in buffers]
    for name in bound:
        if name not in buffers:
            raise InputError(f"{places['buffers']}: unknown buffer {shown(name)}; {suggest(name, buffers)}")
    launch = Launch(written.code, step.entry, items, local, tuple(bound))
    if not kernel.language.shader:
        shared = _size(step.shared_bytes, values, places["shared_bytes"]) if step.shared_bytes else 0
        return replace(launch, source=_with_macros(written.code, defined), options=written.options, shared_bytes=shared)
    given = {name: value or "1" for name, _, value in (option[2:].partition("=") for option in written.options)}
    if kernel.language.from_glsl:  # constants come last, where they move no line and follow any `enable`
        constants = "".join(f"const {name} = {value};\n" for name, value in (defined | given).items())
        return replace(launch, source=f"{written.code}\n{constants}")
    # A shader has one entry point, so a source that serves several launches tells them apart by a macro.
    defined = defined | {f"NN_ENTRY_{step.entry.upper()}": "1"} | given
    version = _VERSION_LINE.search(written.code)
    return replace(launch, source=_with_macros(written.code, defined, version.end() if version else 0), entry="main")


def _with_macros(code: str, defined: dict[str, str], at: int = 0) -> str:
    """`#line` keeps the compiler's messages in step with the user's file."""
    lines = "".join(f"#define {name} {value}\n" for name, value in defined.items())
    line = code.count("\n", 0, at) + 1
    return f"{code[:at]}{lines}#line {line}\n{code[at:]}"


def _triple(expressions: tuple[str, ...], values: dict[str, Any], place: str) -> Triple:
    x, y, z, *_ = (*(_size(expression, values, place) for expression in expressions), 1, 1)
    return x, y, z


def _size(expression: str, values: dict[str, Any], place: str) -> int:
    value = _evaluate(expression, values, place)
    if isinstance(value, str) or not 0 < value < 2**63:
        raise InputError(f"{place}: {shown(expression)} is {shown(value)} for a case; exclude such cases with `when`")
    return math.ceil(float(value))


def _evaluate(expression: str, values: dict[str, Any], place: str) -> Any:
    with reported_at(place):
        return evaluate(expression, values)

"""Operators with subgraphs, and the optional values that pass between them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ValueInfoProto, helper

from nnbench.problems.models.operators.registry import NodeContext, operator, require
from nnbench.tensors.tensor import Array


@operator("If")
def branch(condition: Array, *, then_branch: GraphProto, else_branch: GraphProto, call: NodeContext) -> tuple[Any, ...]:
    return tuple(call.run(then_branch if condition.item() else else_branch, []))


@operator("Loop")
def loop(
    trips: Array | None = None, condition: Any = None, *initial: Any, body: GraphProto, call: NodeContext
) -> tuple[Any, ...]:
    state, count = list(initial), len(initial)
    steps: list[list[Array]] = []
    conditional = condition is not None
    require(conditional or trips is not None, "no end")
    condition = condition if conditional else np.array(True)
    while condition.item() and (trips is None or len(steps) < trips.item()):
        condition, *results = call.run(body, [np.array(len(steps), np.int64), condition, *state])
        state = results[:count]
        steps.append(results[count:])
    # ONNX says that such a loop goes on, and runtimes stop it.
    require(conditional or len(steps) == trips, "a condition that only its body has")
    return *state, *_stacked(steps, body.output[1 + count :])


@operator("Scan")
def scan(
    *inputs: Array,
    body: GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    call: NodeContext,
) -> tuple[Array, ...]:
    require(call.opset >= 9, "a batch axis")
    count, steps = len(inputs) - num_scan_inputs, []
    state, sources = list(inputs[:count]), list(inputs[count:])
    for at, axis in enumerate(scan_input_axes):
        sources[at] = np.moveaxis(sources[at], axis, 0)
    for at in np.flatnonzero(scan_input_directions).tolist():
        sources[at] = sources[at][::-1]
    for items in zip(*sources, strict=True):
        results = call.run(body, [*state, *items])
        state = results[:count]
        steps.append(results[count:])
    outputs = _stacked(steps, body.output[count:])
    for at in np.flatnonzero(scan_output_directions).tolist():
        outputs[at] = outputs[at][::-1]
    for at, axis in enumerate(scan_output_axes):
        outputs[at] = np.moveaxis(outputs[at], 0, axis)
    return *state, *outputs


@operator("Optional")
def optional(value: Any = None, *, type: object = None) -> Any:
    require(value is not None, "no element")
    return value


def _stacked(steps: list[list[Array]], declared: Sequence[ValueInfoProto]) -> list[Array]:
    if steps:
        return [np.stack(each) for each in zip(*steps, strict=True)]
    return [
        np.zeros([0, *(dim.dim_value for dim in each.shape.dim)], helper.tensor_dtype_to_np_dtype(each.elem_type))
        for each in (output.type.tensor_type for output in declared)
    ]

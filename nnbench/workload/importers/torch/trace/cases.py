"""Makes a case of one call, by giving it to the mapping of ATen operators as a graph of one node."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from nnbench.problems.ops import Dense, Op
from nnbench.support import schema
from nnbench.support.errors import Unsupported
from nnbench.workload.importers.mapping import network
from nnbench.workload.importers.mapping.findings import Treatment, build
from nnbench.workload.importers.mapping.graph import FLOATS, Edge, Node
from nnbench.workload.importers.torch import aten
from nnbench.workload.importers.torch.trace import arguments, shapes, strides
from nnbench.workload.importers.torch.trace.arguments import StridedEdge
from nnbench.workload.importers.torch.trace.events import Event
from nnbench.workload.importers.torch.trace.shapes import Arguments

Notes = list[tuple[Treatment, str]]

_SCALAR_TYPES = {5: "float16", 6: "float32", 7: "float64", 15: "bfloat16"}
"""A `dtype` argument is a number of `c10::ScalarType`."""
_PAD_MODES = {"reflection": "reflect", "replication": "replicate"}


def case_of(event: Event, list_dtype: str) -> tuple[Op, Notes]:
    """Raises Unsupported for a call that has no case. `list_dtype` is for tensors in a list, which have no type."""
    if event.transfers:
        raise Unsupported("it copies between the host and a device")
    stated = arguments.named(event.name, event.inputs)
    name, given = _usual_form(arguments.operator(event.name).strip("_"), stated)
    use_gelu, out = given.pop("use_gelu", None), given.pop("out", None)
    tensors = [each for value in given.values() for each in schema.listed(value) if isinstance(each, StridedEdge)]
    notes = _set_types(name, given, tensors, list_dtype)
    dtype = (
        _SCALAR_TYPES.get(given["dtype"], "another type") if given.get("dtype") is not None else _output_type(tensors)
    )
    y = Edge("y", given.pop("y_dtype", dtype), shapes.output(name, given))
    node = Node(name, name, name, list(tensors), [y])
    if name.endswith("with_indices"):
        node.outputs.append(Edge("indices", "int64", y.sizes, is_output=True))
    aten.translate(node, given)
    strides.mark_transposed(node)
    found = network.findings(Path(), "PyTorch", (), [node])
    if not node.taken_by:
        raise Unsupported(next((reason for _, _, reason in found.notes), "it only copies its input"))
    op = found.cases[0].op
    values, differences = strides.follow(op, node.taken_by, tensors + [out] * bool(out))
    if use_gelu is not None:
        if not isinstance(op, Dense):
            raise Unsupported("nnbench fuses an activation only into a dense layer")
        values["activation"] = "gelu" if use_gelu else "relu"
    if name == "gelu" or use_gelu:
        notes.append(("assumed", "its GELU is the exact one, since a trace does not record approximate='tanh'"))
    if any(each.strides is None for each in tensors):
        notes.append(("assumed", "its tensors are contiguous, since the trace has no strides"))
    notes += [(treatment, reason) for treatment, _, reason in found.notes]
    notes += [("approximated", reason) for reason in differences]
    return build(type(op), op.identity() | values) if values else op, list(dict.fromkeys(notes))


def _usual_form(name: str, given: Arguments) -> tuple[str, Arguments]:
    """Restates one of the operators that PyTorch calls within others as the one that a program would call."""
    if name == "copy":
        return _copy(given["self"], given["src"])
    if mode := _PAD_MODES.get(name.partition("_pad")[0]):
        return "pad", {"self": given["self"], "pad": given["padding"], "mode": mode}
    if name == "softmax" and given.pop("half_to_float"):
        given["y_dtype"] = "float32"
    if name == "cat":  # an empty tensor, such as a new cache, may have any rank
        given["tensors"] = [each for each in given["tensors"] if 0 not in each.sizes]
        if not given["tensors"]:
            raise Unsupported("it has no elements")
    if "flash_attention" in name:
        return "scaled_dot_product_attention", given
    return name.removesuffix("_activation"), given


def _copy(target: StridedEdge, source: Any) -> tuple[str, Arguments]:
    """This is the work of `to`, `contiguous` and a `reshape` that cannot be a view."""
    if isinstance(source, StridedEdge) and source.shape == target.shape:
        before, after = strides.dense_order(source), strides.dense_order(target)
        if before and after:
            x = replace(source, sizes=tuple(source.shape[axis] for axis in before))
            x.strides = source.strides and tuple(source.strides[axis] for axis in before)
            moves, converts = not strides.is_stored_in(target, before), source.dtype != target.dtype
            if converts and not moves:
                return "to_copy", {"self": x, "y_dtype": target.dtype}
            if moves and not converts:
                return "permute", {"self": x, "dims": [before.index(axis) for axis in after]}
    raise Unsupported("nnbench reads a copy only if it either casts or transposes a whole tensor")


def _set_types(name: str, given: Arguments, tensors: list[StridedEdge], list_dtype: str) -> Notes:
    notes: Notes = []
    if name == "cat":
        if not list_dtype:
            raise Unsupported("a trace has no types for a list of tensors, and no call before it suggests one")
        notes.append(("assumed", "it has the type of the call before it, since a trace has none for a list of tensors"))
    for each in tensors:
        each.dtype = each.dtype or tensors[0].dtype or list_dtype
    if "other" in given and (full := [each for each in tensors if each.sizes]):
        for each in tensors:  # a Python number is recorded as a tensor of float64 or int64, and promotes no float
            if not each.sizes and full[0].dtype in FLOATS:
                each.dtype = full[0].dtype
    if name in ("sum", "mean") and tensors[0].dtype not in FLOATS:
        raise Unsupported("it works on plain integers")
    if len({each.dtype for each in tensors if each.dtype in FLOATS}) > 1:
        notes.append(("approximated", "its tensors have one type, and the trace's have several"))
    return notes


def _output_type(tensors: list[StridedEdge]) -> str:
    """Returns the type of the output, which only a function of two tensors promotes."""
    types = {each.dtype for each in tensors}
    if tensors[-1].name != "other" or len(types) == 1:
        return tensors[0].dtype
    floats = types & {*FLOATS}
    return floats.pop() if len(floats) == 1 else "float64" if "float64" in floats else "float32" if floats else "int64"

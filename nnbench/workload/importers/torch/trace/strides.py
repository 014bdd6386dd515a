"""Follows the order that a call's tensors have in memory, as far as an op can state it."""

from collections.abc import Sequence
from typing import Any

from nnbench.problems.ops import Concat, Dense, Elementwise, Op
from nnbench.workload.importers.mapping.graph import Layer, Node
from nnbench.workload.importers.torch.trace.arguments import StridedEdge

_CHANNELS_LAST = (0, 2, 3, 1)


def is_stored_in(tensor: StridedEdge, order: Sequence[int]) -> bool:
    """Tells whether it has no gaps, with its axes in that order from the outermost."""
    if tensor.strides is None or tensor.sizes is None or 0 in tensor.sizes:
        return list(order) == sorted(order)
    expected = 1
    for axis in reversed(order):
        if tensor.sizes[axis] > 1 and tensor.strides[axis] != expected:
            return False
        expected *= tensor.sizes[axis]
    return True


def dense_order(tensor: StridedEdge) -> list[int] | None:
    """Returns its axes from the outermost, or None if it has gaps or repeats."""
    axes, strides = list(range(len(tensor.shape))), tensor.strides
    if strides is None or is_stored_in(tensor, axes):
        return axes
    axes.sort(key=lambda axis: (-strides[axis], tensor.shape[axis] == 1))
    return axes if is_stored_in(tensor, axes) else None


def mark_transposed(node: Node) -> None:
    """Tells a product which of its operands are stored transposed, before it is mapped."""
    if node.kind in ("MatMul", "Gemm"):
        for key, tensor in zip(("transA", "transB"), node.inputs, strict=False):
            if isinstance(tensor, StridedEdge) and _is_transposed(tensor):
                *batch, rows, columns = tensor.shape
                tensor.sizes, tensor.strides = (*batch, columns, rows), _swapped(tensor.strides or ())
                node.attributes[key] = 1


def follow(op: Op, layer: Layer, tensors: list[StridedEdge]) -> tuple[dict[str, Any], list[str]]:
    """Returns the parameters that the strides change, and the ways in which the case still differs."""
    node, x = layer.nodes[0], layer.inputs.get("x")
    values, odd = dict[str, Any](), [each for each in tensors if not _is_contiguous(each)]
    if any(map(_is_channels_last, odd)) and (values := _channels_last(op, x, tensors)):
        images = [each for each in tensors if each.name != "weight" and len(each.sizes or ()) == 4]
        odd = [each for each in tensors if (each in odd or each in images) and not _is_channels_last(each)]
    elif odd and isinstance(op, Elementwise) and op.fn != "scale_shift":
        full = [each for each in tensors if each.sizes]
        order = dense_order(odd[0])
        if order and all(each.sizes == node.y.sizes and is_stored_in(each, order) for each in full):
            odd = []  # the order of the elements is nothing to a function of each
    names = ", ".join(dict.fromkeys(each.name.replace("self", "input") for each in odd))
    reasons = [f"nnbench ignores the strides of its {names}"] * bool(odd)
    if isinstance(op, Dense) and node.kind == "Gemm" and not node.attributes.get("transB"):
        reasons += ["its weights are stored as [out, in], and the trace's as [in, out]"] * (
            1 not in node.operand(1).shape
        )
    return values, reasons


def _channels_last(op: Op, x: object, tensors: list[StridedEdge]) -> dict[str, Any]:
    if not (isinstance(x, StridedEdge) and _is_channels_last(x)):
        return {}
    if isinstance(op, Concat) and all(map(_is_channels_last, tensors)):
        return {"shape": tuple(op.shape[axis] for axis in _CHANNELS_LAST), "axis": _CHANNELS_LAST.index(op.axis)}
    image = tuple(getattr(op, key, None) for key in ("batch", "channels", "height", "width"))
    return {"layout": "NHWC"} if image == x.shape and getattr(op, "layout", "") in ("NCHW", None) else {}


def _swapped(values: Sequence[int]) -> tuple[int, ...]:
    return *values[:-2], values[-1], values[-2]


def _is_contiguous(tensor: StridedEdge) -> bool:
    return is_stored_in(tensor, range(len(tensor.sizes or ())))


def _is_channels_last(tensor: StridedEdge) -> bool:
    return len(tensor.sizes or ()) == 4 and is_stored_in(tensor, _CHANNELS_LAST)


def _is_transposed(tensor: StridedEdge) -> bool:
    """Tells whether its columns are contiguous and its rows are not, whatever the order of its matrices."""
    if not tensor.strides or len(tensor.shape) < 2 or 1 in tensor.shape[-2:]:
        return False
    return tensor.strides[-2] == 1 != tensor.strides[-1]

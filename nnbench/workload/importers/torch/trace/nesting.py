"""Decides at which depth a nest of calls is read, so that each piece of work counts once."""

from dataclasses import dataclass, replace

from nnbench.workload.importers.torch.trace import arguments
from nnbench.workload.importers.torch.trace.events import COMPILING, UNLINKED, Event

_BACKWARD = "autograd::engine::evaluate_function: "
_WRAPPERS = {
    *("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "_convolution_mode"),
    *("to", "_to_copy", "type_as", "contiguous", "clone", "reshape", "reshape_as", "flatten", "dropout", "dropout_"),
    *("pad", "softmax", "einsum", "tensordot", "concat", "concatenate", "hstack", "vstack"),
    *("rsub", "multiply", "divide", "true_divide", "subtract", "clip", "clip_"),
}
"""These leave their work to the calls within them, which show what the trace omits, such as a mode of padding."""
_FUSED = ("_transformer_encoder_layer_fwd", "_native_multi_head_attention")
"""These call other operators, and may also do work of their own."""
_VIEWS = {
    *(
        "view",
        "view_as",
        "_unsafe_view",
        "_reshape_alias",
        "unflatten",
        "squeeze",
        "squeeze_",
        "unsqueeze",
        "unsqueeze_",
    ),
    *("t", "t_", "numpy_T", "mT", "transpose", "transpose_", "permute", "movedim", "swapaxes", "expand", "expand_as"),
    *("slice", "select", "narrow", "split", "split_with_sizes", "unsafe_split", "chunk", "unsafe_chunk", "unbind"),
    *(
        "as_strided",
        "as_strided_",
        "alias",
        "detach",
        "detach_",
        "lift_fresh",
        "result_type",
        "resolve_conj",
        "resolve_neg",
    ),
    *("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "resize_", "set_"),
}
"""These move no data when PyTorch runs eagerly. The call that reads such a view has its strides."""


@dataclass(slots=True)
class Part:
    """A call, and the time that no other part has."""

    event: Event
    time: int
    is_view: bool = False
    reason: str = ""
    """It says why the call has no case, where that does not depend on its arguments."""
    kind: str = ""
    """It is what the call is listed under, if not its own name."""


def parts(event: Event) -> list[Part]:
    name = event.name.removeprefix("aten::")
    if name.startswith(_BACKWARD):
        reason, function = "nnbench has only forward passes", name.removeprefix(_BACKWARD)
        return [Part(replace(event, name=function), event.time, reason=reason, kind="backward")]
    if name in ("dynamo", "entire_frame_compile") or name.endswith(COMPILING):
        reason = "its calls only trace the model; run the model once before you profile it"
        return [Part(event, event.time, reason=reason, kind="torch.compile")]
    if name == UNLINKED:
        return [Part(event, event.time, reason="the trace has no shapes for them")]
    if name == event.name or name in _FUSED:  # also a custom operator, or a region that torch.compile made
        inner = [part for child in event.children for part in parts(child)]
        if all(part.is_view for part in inner):
            return [Part(event, event.time, reason="nnbench has no such op")]
        return [*inner, Part(event, _rest(event, inner), reason="only the ATen calls within it are read")]
    if name in _VIEWS:
        return [Part(event, event.time, is_view=True)]
    if name not in _WRAPPERS and not _redispatches(event):
        reason = "a tensor subclass runs it, so its shapes and types may not be those that ran"
        return [Part(event, event.time, reason=reason if _has_subclass(event) else "")]
    inner = [part for child in event.children for part in parts(child) if not part.is_view]
    if len(inner) == 1:
        return [replace(inner[0], time=event.time)]
    return [*inner, Part(event, _rest(event, inner), is_view=True, kind="dispatch" if inner else "")]


def _rest(event: Event, inner: list[Part]) -> int:
    return max(0, event.time - sum(part.time for part in inner))


def _has_subclass(event: Event) -> bool:
    return any(child.name == "PythonSubclass" or _has_subclass(child) for child in event.children)


def _redispatches(event: Event) -> bool:
    """Tells whether the work is that of an inner call of the same name: another overload, or autocast's."""
    inner = next((child for child in event.children if child.name == event.name), None)
    if not (inner and inner.inputs and event.inputs):
        return False
    return not arguments.names(event.name, event.inputs) or arguments.were_cast(event.inputs, inner.inputs)

"""What a node may state that no mapper needs to read. Anything else that was not read is reported."""

from nnbench.workload.importers.fields import Fields, ignored, irrelevant_to
from nnbench.workload.importers.mapping.graph import Node

_IRRELEVANT = {
    # The shapes and types of the node's tensors already follow from these.
    "Reshape Flatten Squeeze Unsqueeze Expand Tile": "input 1, shape, allowzero, axis, axes",
    "Slice Split": "input [1-4], output *, starts, ends, axis, axes, split, num_outputs",
    "ReduceMean ReduceMax ReduceSum": "input 1, axes, keepdims, noop_with_empty_axes",
    "Conv ConvInteger ConvTranspose": "kernel_shape, output_padding, output_shape",
    "Resize Upsample": "input [13], height_scale, width_scale, keep_aspect_ratio_policy",
    "Cast": "to, saturate=1, round_mode",
    "Concat": "input *, axis",
    "LSTM": "input 2, output [12], hidden_size, output_sequence, activation_alpha, activation_beta",
    # These are operands, or values that a case generates.
    "Add Sub Mul Div Pow Sum Max Min PRelu SquaredDifference": "input 1, broadcast",
    "Where": "input [12]",
    "BatchNormalization InstanceNormalization GroupNormalization": "input [1-4], epsilon, momentum",
    "QuantizeLinear DequantizeLinear": "input [12], axis, output_dtype, saturate=1, block_size=0, precision=0",
    "DynamicQuantizeLinear": "output [12]",
    "nnbench.Case": "input *",
    # These change nothing in the forms that have a case.
    "Dropout": "input 1, input 2=0, ratio, seed, is_test",
    "BatchNormalization": "spatial=1, is_test, training_mode=0",
    "LayerNormalization RMSNormalization GroupNormalization": "stash_type=1",
    "Resize": "cubic_coeff_a, exclude_outside, extrapolation_value, nearest_mode",
    "Pad": "input 2, value",
    "Gemm": "transB, beta",
    "CumSum": "exclusive=0, reverse=0",
    "TopK": "k, largest=1, sorted=1",
    "MaxPool": "storage_order",
    "nnbench.MatMulNBits": "input 2, accuracy_level=[01], weight_prepacked=0",
    # Their cases are listed as another function already.
    "Elu Selu": "alpha, gamma",
}


def reasons(node: Node) -> list[str]:
    """Says what was not read of a node that a case or a view stands for."""
    irrelevant = f"input 0, output 0, consumed_inputs, {irrelevant_to(node.kind, _IRRELEVANT)}"
    ports: dict[str, float | None] = {f"input {at}": edge.scalar for at, edge in enumerate(node.inputs) if edge}
    ports |= {f"output {at}": None for at, edge in enumerate(node.outputs) if edge.users or edge.is_output}
    unread = Fields({key: ports[key] for key in ports if key not in node.read}).unread(irrelevant)
    if isinstance(node.attributes, Fields):  # the other formats' readers make the attributes, and check their own
        unread[:0] = node.attributes.unread(irrelevant)
    return ignored(unread)

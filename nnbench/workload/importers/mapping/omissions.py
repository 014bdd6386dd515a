"""Estimates the work of the nodes that have no case."""

import math
import re
from collections.abc import Iterable

from nnbench.problems.coverage import work
from nnbench.workload.importers.mapping.graph import Node

VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout")
_PRODUCTS = re.compile("conv|matmul|gemm|fully|einsum|lstm|gru|rnn", re.I)
_LOOKUPS = re.compile("gather|embed|slice", re.I)
_UNTOLD = re.compile("attention|loop|scan|while", re.I)
"""The shapes of these do not tell how many keys are seen, or how many turns are made."""
_HEAVY_SHARE, _HEAVY_BODY = 0.01, 5
"""A node is heavy above this share of a model's weights, or with more than this many nodes in a branch."""


def is_view(node: Node) -> bool:
    if node.kind in VIEWS:
        return True
    if node.kind not in ("Cast", "Concat", "Expand", "Slice", "Split", "Transpose") or node.y.sizes is None:
        return False
    if node.kind == "Transpose" and node.x.sizes is not None:
        order = node.optional(1).data if node.optional(1) else node.attributes.get("perm")  # type: ignore[union-attr]
        axes = range(len(node.x.sizes))
        moved = [axis for axis in (axes[::-1] if order is None else order) if node.x.sizes[axis] > 1]
        return moved == sorted(moved)
    return (node.x.sizes, node.x.dtype) == (node.y.sizes, node.y.dtype)


def weights(nodes: Iterable[Node]) -> int:
    """Counts the elements of the constants that the nodes multiply by."""
    edges = {edge for node in nodes if not _LOOKUPS.search(node.kind) for edge in node.inputs if edge and edge.constant}
    return sum(abs(math.prod(edge.sizes)) for edge in edges if edge.sizes and len(edge.sizes) > 1)


def work_of(node: Node, all_weights: int) -> float | None:
    """Estimates it, or gives None where the shapes are unknown or do not tell how much a heavy node does."""
    own, product = weights([node]), bool(_PRODUCTS.search(node.kind))
    heavy = own > _HEAVY_SHARE * all_weights
    edges = [edge for edge in (*node.inputs, node.y) if edge]
    if node.inner > _HEAVY_BODY or (heavy and (node.inner or ("." in node.kind and not product))):
        return None
    if any(edge.sizes is None for edge in edges) or _UNTOLD.search(node.label):
        return None
    if _LOOKUPS.search(node.kind):
        return work(0, 2 * node.y.nbytes)
    outputs = math.prod(node.y.sizes or ())
    flops = float(outputs)
    if product and outputs and node.y.sizes:
        channels = node.y.sizes[1 if "Conv" in node.kind and not node.channels_last else -1]
        flops *= 2 * (own / channels if own else (node.x.sizes or (1,))[-1])
    return work(abs(flops), sum(each.nbytes for each in edges))

"""Attention, which an exporter may write out as a product, a mask, a softmax and another product."""

import math
from collections.abc import Iterator

import numpy as np

from nnbench.problems.ops import Attention
from nnbench.problems.ops.attention_shape import MOST_HEAD_SIZE
from nnbench.support.errors import Unsupported
from nnbench.workload.importers.mapping import epilogue, products
from nnbench.workload.importers.mapping.graph import FLOATS, Edge, Layer, Node
from nnbench.workload.importers.mapping.specs import OpSpec, logit_scale

_COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_MOST_ANCESTORS = 200
_ROUNDING = 1e-3
_HIDING = -1e3
"""A mask below this hides its key."""


def written_out(softmax: Node) -> Layer | None:
    shape, nodes = softmax.x.sizes, [softmax]
    if not shape or len(shape) not in (3, 4) or softmax.attributes["axis"] % len(shape) != len(shape) - 1:
        return None
    scores, scale, masks = _before(softmax.x, nodes)
    if not (first := scores.sole_producer("MatMul")) or not (second := _after(softmax.y, nodes)):
        return None
    q, k, v = first.x, first.operand(1), second.operand(1)
    if q.dtype not in FLOATS or k.constant or v.constant or any(map(second.attributes.get, ("transA", "transB"))):
        return None
    if max(q.shape[-1], v.shape[-1]) > MOST_HEAD_SIZE or {len(each.shape) for each in (q, k, v)} != {len(shape)}:
        return None
    product = products.product(first, first.attributes.get("alpha", 1))
    nodes += [*product.nodes, second]
    batch, heads = shape[:2] if len(shape) == 4 else (1, shape[0])
    keys = _untransposed(product.inputs["b"], nodes)
    kv_heads = max(_own_heads(keys, nodes), _own_heads(v, nodes)) if len(shape) == 4 else heads
    values = {"batch": batch, "heads": heads, "kv_heads": kv_heads, "queries": shape[-2], "keys": shape[-1]}
    spec = OpSpec(Attention, values | {"head_size": q.shape[-1], "value_size": v.shape[-1]})
    scale *= product.spec.values["alpha"] * softmax.attributes.get("beta", 1)
    spec.values["logit_scale"] = logit_scale(scale, q.shape[-1], _ROUNDING)
    for mask in masks:
        _set_mask(spec, mask)
    return Layer(spec, nodes, {"q": q}, second.y)


def fused(node: Node) -> Layer:
    """Maps PyTorch's `scaled_dot_product_attention`."""
    q, k, v, nodes = node.x, node.operand(1), node.operand(2), [node]
    causal, rank = node.attributes.get("is_causal", False), len(q.shape)
    if causal and q.shape[-2] != k.shape[-2]:
        raise Unsupported("nnbench's causal mask ends at the last key")
    heads = math.prod(q.shape[-3:-2])
    kv_heads = max(_own_heads(k, nodes), _own_heads(v, nodes)) if rank == 4 else math.prod(k.shape[-3:-2])
    values = {"batch": math.prod(q.shape[:-3]), "heads": heads, "kv_heads": kv_heads, "queries": q.shape[-2]}
    spec = OpSpec(Attention, values | {"keys": k.shape[-2], "head_size": q.shape[-1], "causal": causal})
    spec.values["value_size"] = v.shape[-1]
    spec.values["logit_scale"] = logit_scale(node.attributes.get("scale", q.shape[-1] ** -0.5), q.shape[-1], _ROUNDING)
    if mask := node.optional(3):
        _set_mask(spec, mask)
    return Layer(spec, nodes, {"q": q}, node.y)


def _set_mask(spec: OpSpec, mask: Edge) -> None:
    """A mask that only hides later keys becomes `causal`, so that kernels may skip them."""
    values = spec.values
    queries, keys = values["queries"], values["keys"]
    if mask.data is not None and mask.data.size > 1:
        grid = mask.data
        plain, causal = grid.all() if mask.dtype == "bool" else (grid == 0).all(), False
        if (1, *grid.shape)[-2:] == (queries, keys):  # one that is broadcast is no triangle
            later = ~np.tri(queries, keys, keys - queries, bool)
            if mask.dtype == "bool":
                causal = bool((grid == later).all() or (grid != later).all())
            else:
                causal = bool(np.where(later, grid < _HIDING, grid == 0).all())
        if plain or (causal and keys >= queries):
            values["causal"] = values.get("causal", False) or not plain
            return
    elif 1 < queries <= keys and any(_is_triangle(each, keys) for each in _ancestors(mask)):
        values["causal"] = True
        if mask.constant:
            spec.notes.append(("assumed", "it is causal, since its mask is made from a triangle"))
            return
    add_mask(spec, mask)


def add_mask(spec: OpSpec, mask: Edge) -> None:
    values = spec.values
    values["mask"] = True
    if mask.sizes is None or math.prod(mask.sizes) != values["batch"] * values["queries"] * values["keys"]:
        spec.approximate("its mask has one value for each query and key, and the model's has another shape")


def _before(edge: Edge, nodes: list[Node]) -> tuple[Edge, float, list[Edge]]:
    """Goes back from the softmax over factors and masks, and adds them to `nodes`."""
    scale, masks = 1.0, []
    while node := edge.sole_producer("Add", "Mul", "Div", "Where", "Cast", "Max"):
        whole = [each for each in node.inputs if each and not each.constant and each.sizes == edge.sizes]
        if not (source := next(filter(_follows_a_product, whole), None)):
            break
        if node.kind in ("Mul", "Div"):
            if not (number := epilogue.factor(node, source)):
                break
            scale *= number
        elif node.kind in ("Add", "Where"):
            masks.append(node.other(source) if node.kind == "Add" else node.x)
        nodes.append(node)
        edge = source
    return edge, scale, masks


def _follows_a_product(edge: Edge, depth: int = 5) -> bool:
    if not (node := edge.producer) or not depth:
        return False
    sources = (each for each in node.inputs if each and each.sizes == edge.sizes)
    return node.kind == "MatMul" or any(_follows_a_product(each, depth - 1) for each in sources)


def _after(edge: Edge, nodes: list[Node]) -> Node | None:
    """Returns the product that takes the weights. PyTorch first clears those of a query that sees no key."""
    while True:
        if [user.kind for user in edge.users] == ["IsNaN", "Where"] and not edge.is_output:
            nodes += edge.users
            edge = edge.users[1].y
        elif node := edge.sole_user("Cast", "Dropout", "Identity"):
            nodes.append(node)
            edge = node.y
        else:
            return node if (node := edge.sole_user("MatMul")) and node.x is edge else None


def _untransposed(keys: Edge, nodes: list[Node]) -> Edge:
    """PyTorch transposes the keys between two reshapes."""
    after = keys.sole_producer("Reshape")
    swap = after and after.x.sole_producer("Transpose")
    before = swap and swap.x.sole_producer("Reshape")
    if not (after and swap and before and swap.attributes.get("perm") == [0, 2, 1] and len(before.x.shape) == 4):
        return keys
    nodes += [after, swap, before]
    return before.x


def _own_heads(edge: Edge, nodes: list[Node]) -> int:
    """Counts the heads of keys or values, from before they were repeated for each head of the queries."""
    merge = edge.sole_producer("Reshape")
    if merge and (repeat := merge.x.sole_producer("Expand", "Tile")) and len(repeat.x.shape) == 5:
        nodes += [merge, repeat]
        return repeat.x.shape[1]
    return edge.shape[1]


def _ancestors(mask: Edge) -> Iterator[Edge]:
    found = [mask]
    for edge in found:
        yield edge
        if edge.producer and edge.producer.kind not in ("Shape", "Size") and len(found) < _MOST_ANCESTORS:
            found += [each for each in edge.producer.inputs if each and each not in found]


def _is_triangle(edge: Edge, keys: int) -> bool:
    """Tells whether it is cut from a triangle, compares a query's place with a key's, or is a large stored square."""
    if not (node := edge.producer):
        last = (edge.sizes or ())[-2:]
        if not edge.constant or len(last) < 2 or not keys <= last[0] == last[1] or math.prod(edge.shape[:-2]) > 1:
            return False
        return edge.data is None or np.array_equal(edge.data.reshape(last) != 0, np.tri(last[0], dtype=bool))
    if node.kind in _COMPARISONS:
        lengths = [(1, 1, *(each.sizes or ()))[-2:] for each in node.inputs if each]
        return sorted((rows > 1, columns > 1) for rows, columns in lengths) == [(False, True), (True, False)]
    return node.kind == "Trilu"

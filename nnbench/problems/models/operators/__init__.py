"""Evaluates one ONNX node in NumPy, by `onnx.reference` except where that is missing, wrong or slow."""

from collections import ChainMap
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator, ops
from onnx.reference.ops import aionnxml

from nnbench.problems.models.operators import (  # noqa: F401  importing them registers their operators
    arithmetic,
    attention,
    control,
    indexing,
    quantised,
    recurrent,
    resampling,
    sampling,
    windows,
)
from nnbench.problems.models.operators.registry import OPERATORS, NodeContext, UnsupportedFeature, require
from nnbench.support.errors import Unsupported

__all__ = ["evaluate", "is_random"]

_HALVES = (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16))
_FLOATS = (*_HALVES, np.dtype(np.float32), np.dtype(np.float64))
_FIXED_TYPES = {"tensor(int64)": np.int64, "tensor(int32)": np.int32, "tensor(float)": np.float32, "tensor(bool)": bool}
_NO_ARITHMETIC = {
    *("BitCast", "Cast", "CastLike", "Concat", "Expand", "EyeLike", "Flatten", "Gather", "Identity", "If", "Loop"),
    *("Optional", "OptionalGetElement", "Reshape", "Scan", "SequenceConstruct", "SequenceInsert", "Shape", "Size"),
    *("Slice", "Split", "SplitToSequence", "Squeeze", "Transpose", "Unsqueeze"),
}
"""These must see their inputs' own types, or would only lose time by widening them."""


def evaluate(
    node: onnx.NodeProto, opsets: Mapping[str, int], values: Mapping[str, Any], rng: np.random.Generator
) -> dict[str, Any]:
    """Returns the node's named outputs. One that shares memory with an input is read-only."""
    domain = "" if node.domain == "ai.onnx" else node.domain
    name = f"{domain}.{node.op_type}" if domain else node.op_type
    opset = opsets.get(domain) or opsets.get(domain or "ai.onnx", 1)
    schema, given = _schema(domain, node.op_type, opset), [values[each] if each else None for each in node.input]
    computes = name not in _NO_ARITHMETIC
    inputs = [_prepared(each, computes) for each in given]
    try:
        for each in node.attribute:
            known = schema is None or each.name in schema.attributes
            require(known and not each.ref_attr_name, f"the attribute {each.name}")
        with np.errstate(all="ignore"):
            if own := OPERATORS.get(name):
                results = own(NodeContext(node, opset, rng, partial(_run_graph, opsets, values, rng)), inputs)
            elif schema and (library := _library(domain, node.op_type, opset)):
                results = _run_library(library, schema, node, {**opsets, domain: opset}, inputs)
            else:
                raise Unsupported(f"the reference has no {name}")
            outputs = {}
            for index, output in enumerate(node.output):
                if output:
                    require(index < len(results) and results[index] is not None, f"output {index}")
                    dtype = _output_type(schema, node, index, given, results[index]) if computes else None
                    result = results[index]
                    outputs[output] = result if isinstance(result, list) else np.asarray(result, dtype)
            return outputs
    except UnsupportedFeature as error:
        raise Unsupported(f"the reference has no {name} with {error}") from None
    except (MemoryError, Unsupported):
        raise
    except Exception as error:  # onnx.reference refuses with errors of every kind
        reason = str(error.__cause__ or error).strip().partition("\n")[0][:120] or type(error).__name__
        raise Unsupported(f"the reference cannot compute this {name}: {reason}") from error


def is_random(node: onnx.NodeProto, values: Mapping[str, Any]) -> bool:
    """Tells whether the node, or one in its subgraphs, may draw random numbers."""
    if node.op_type == "Dropout":
        mode = node.input[2] if len(node.input) > 2 else ""
        return bool(mode) and bool(values.get(mode, True))
    inner = (each for attribute in node.attribute if attribute.HasField("g") for each in attribute.g.node)
    return node.op_type in sampling.RANDOM or any(is_random(each, values) for each in inner)


def _prepared(value: Any, widen: bool) -> Any:
    """Gives what an operator cannot change the caller's value through."""
    if value is None:
        return None
    if isinstance(value, list):
        return [_prepared(each, False) for each in value]
    value = np.asarray(value)
    view = value.astype(np.float32) if widen and value.dtype in _HALVES else value.view()
    view.flags.writeable = False
    return view


@cache
def _schema(domain: str, op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        return None


@cache
def _library(domain: str, op_type: str, opset: int) -> Any:
    try:
        if domain == "ai.onnx.ml":
            return aionnxml.load_op(domain, op_type, opset)
        return None if domain else ops.load_op(domain, op_type, opset, evaluator_cls=ReferenceEvaluator)
    except RuntimeError:
        return None


def _run_library(
    library: Any, schema: onnx.defs.OpSchema, node: onnx.NodeProto, opsets: dict[str, int], inputs: list[Any]
) -> tuple[Any, ...]:
    require(len(inputs) <= schema.max_input, f"{len(inputs)} inputs")
    require(not any(each.HasField("g") for each in node.attribute), "a subgraph")
    return tuple(library(node, {"opsets": opsets, "new_ops": {}, "log": lambda *_: None}).run(*inputs))


def _output_type(
    schema: onnx.defs.OpSchema | None, node: onnx.NodeProto, index: int, inputs: list[Any], result: Any
) -> Any:
    """Returns the element type that ONNX gives an output, or None if the operator itself has chosen it."""
    if schema:
        variable = schema.outputs[min(index, len(schema.outputs) - 1)].type_str
        for formal, value in zip(schema.inputs, inputs, strict=False):
            if formal.type_str == variable and isinstance(value, np.ndarray | np.generic):
                return None if value.dtype.kind in "OU" else value.dtype
        choices = (each.allowed_type_strs for each in schema.type_constraints if each.type_param_str == variable)
        if fixed := _FIXED_TYPES.get(" ".join(next(choices, [variable]))):
            return fixed
        if schema.domain or (index and "stash_type" in schema.attributes):
            return None
        if any(each.name in ("dtype", "output_dtype") and each.i for each in node.attribute):
            return None
    if getattr(result, "dtype", None) != np.float32:
        return None
    floats = (each.dtype for each in inputs if isinstance(each, np.ndarray | np.generic) and each.dtype in _FLOATS)
    return next(floats, None)


def _run_graph(
    opsets: Mapping[str, int],
    outer: Mapping[str, Any],
    rng: np.random.Generator,
    graph: onnx.GraphProto,
    inputs: list[Any],
) -> list[Any]:
    require(not graph.sparse_initializer, "sparse initialisers")
    local: dict[str, Any] = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    local.update(zip((each.name for each in graph.input), inputs, strict=False))
    scope: Mapping[str, Any] = ChainMap(local, outer)  # type: ignore[arg-type]
    for node in graph.node:
        local.update(evaluate(node, opsets, scope, rng))
    return [scope[each.name] for each in graph.output]

"""Reads an ONNX model's graph. Weights are not needed, so external data is never opened."""

import math
from functools import cache
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from nnbench.problems.models.language import LanguageStep
from nnbench.problems.models.model import Model
from nnbench.problems.models.onnx import external_files, inlined, nested
from nnbench.support import document
from nnbench.support.errors import InputError
from nnbench.workload.faults import reading
from nnbench.workload.importers.dims import Dims
from nnbench.workload.importers.mapping import network
from nnbench.workload.importers.mapping.findings import Findings
from nnbench.workload.importers.mapping.graph import MAX_KEPT
from nnbench.workload.importers.onnx import shapes as onnx_shapes
from nnbench.workload.importers.onnx import tracing
from nnbench.workload.importers.onnx.constants import constant
from nnbench.workload.tensors import require_feeds

_MAX_BYTES = 2**31
_MAX_INLINED, _NODE_BYTES = 20_000_000, 200
"""Inlining may add this many bytes to a model, where each node counts as at least so many."""


def read(path: Path, dims: Dims) -> Findings:
    model = _load(path)
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = {each.name: onnx_shapes.declared(each.type) for each in model.graph.input if each.name not in stored}
    shapes, sizes = dims.bind(path, {name: shape for name, shape in inputs.items() if shape is not None})
    try:
        walk = onnx_shapes.ShapeInference(model, shapes, dims.given)
        findings = network.findings(path, "ONNX", sizes, walk.nodes)
        whole = network.whole_model(path, "onnx", sizes, [walk.edge(name) for name in inputs], walk.nodes)
        if dims.inputs:
            require_feeds(Path(dims.inputs), whole.feeds)
        generated = [each for each in whole.feeds if each.name not in dims.shapes]
        deciding = tracing.deciding_inputs(model.graph, [each for each in generated if each.is_guessed])
        if guessed := tuple(filter(deciding.get, deciding)):
            fix = "their values decide the work, so give them with --model-inputs"
            findings.note("assumed", "inputs", ", ".join(guessed), fix)
        elif not deciding and (trace := tracing.trace(whole.model_copy(update={"given": dims.inputs}), walk.nodes)):
            walk = onnx_shapes.ShapeInference(model, shapes, dims.given, trace)
            findings = network.findings(path, "ONNX", sizes, walk.nodes)
            whole = network.whole_model(path, "onnx", sizes, [walk.edge(name) for name in inputs], walk.nodes)
            flags = "".join(f", with {x.name} true" for x in generated if x.dtype == "bool" and x.shape in ((), (1,)))
            findings.note("assumed", "model", path.name, f"its shapes and branches are those of one run{flags}")
        weights = tuple(str(each) for each in external_files(path, model) if each.is_file())
        findings.model, findings.step = (
            whole.model_copy(update={"guessed": guessed, "weight_files": weights}),
            _step(model, whole),
        )
        return findings
    except network.MALFORMED as error:
        fix = f"check that the model takes {', '.join(sizes)}" if sizes else "export the model again"
        raise InputError(f"{path}: {error}; {fix}") from None


def _step(model: onnx.ModelProto, whole: Model) -> LanguageStep | None:
    """A decoder's export takes `input_ids` and its cache, whose axes are the batch, heads, tokens and channels."""
    tokens = next((each.shape for each in whole.feeds if each.name == "input_ids"), None)
    past = [each for each in whole.inputs() if each.name.startswith("past") and len(each.shape) == 4]
    if not (tokens and len(tokens) == 2 and (own := [each for each in past if "encoder" not in each.name])):
        return None
    graphs = model.graph, *(each.g for node in nested(model.graph.node) for each in node.attribute)
    weights = sum(constant("", each).nbytes for graph in graphs for each in graph.initializer)
    added = sum(math.prod((*each.shape[:2], tokens[1], each.shape[3])) * each.dtype.bits // 8 for each in own)
    return LanguageStep(*tokens, own[0].shape[2], round(weights), sum(each.nbytes for each in past) + added)


def _load(path: Path) -> onnx.ModelProto:
    damaged = f"{path}: not an ONNX model, or one that was cut short"
    with reading(path):
        if path.stat().st_size >= _MAX_BYTES:
            raise InputError(f"{path}: larger than ONNX's limit of 2 GiB; save its weights as external data")
        data = path.read_bytes()
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: only a Git LFS pointer to the model; fetch it with `git lfs pull`")
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(data)
    except DecodeError:
        raise InputError(f"{damaged}; export or copy it again") from None
    if not model.HasField("graph") or not model.opset_import:
        raise InputError(f"{damaged}: it has no graph or no opset; export or copy it again")
    for each in external_files(path, model):
        document.require_regular(each, f"{path}: its external data")  # a runtime would open it
    if not model.functions:
        return model
    for tensor in model.graph.initializer:  # the inliner copies the model several times
        if len(tensor.raw_data) > 8 * MAX_KEPT:
            tensor.ClearField("raw_data")
    try:
        if _inlined_bytes(model) > _MAX_INLINED + len(data):
            raise ValueError(f"they would add more than the limit of {_MAX_INLINED // 10**6} MB")
        return inlined(model)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"{path}: its functions cannot be inlined: {error}; export it without functions") from None


def _inlined_bytes(model: onnx.ModelProto) -> int:
    """Estimates what inlining adds, since a few functions that each call the next twice would fill any memory."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    bodies = (model.graph, *model.functions)
    calls = (node for body in bodies for node in nested(body.node) if _called(node) in functions)
    passed = [each for node in calls for each in node.attribute]
    passed += [each for function in model.functions for each in function.attribute_proto]
    largest = max((each.ByteSize() for each in passed), default=0)

    @cache
    def size(key: tuple[str, str, str]) -> int:
        nodes = nested(functions[key].node) if key in functions else ()
        return sum(
            max(_NODE_BYTES, node.ByteSize() + largest * sum(bool(each.ref_attr_name) for each in node.attribute))
            + size(_called(node))
            for node in nodes
        )

    return sum(size(_called(node)) for node in nested(model.graph.node))


def _called(node: onnx.NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload

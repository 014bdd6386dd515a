"""Works out every shape of an ONNX graph, one node at a time.

ONNX's own inference follows few of the chains that exporters compute shapes with, so small constants are evaluated
on the way.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

import onnx
from onnx import AttributeProto, GraphProto, NodeProto, TypeProto, helper, numpy_helper

from nnbench.problems.models.onnx import nested
from nnbench.support.errors import Unsupported, shown
from nnbench.workload.importers.fields import Fields
from nnbench.workload.importers.mapping import windows
from nnbench.workload.importers.mapping.graph import Edge, Node
from nnbench.workload.importers.onnx import lowering as onnx_lowering
from nnbench.workload.importers.onnx.constants import DTYPES, ELEMENTS, MAX_FOLDED, ConstantFolder, attribute, constant
from nnbench.workload.importers.onnx.decomposition import OWN_DOMAIN
from nnbench.workload.importers.onnx.tracing import Trace

_REFUSED = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, onnx.defs.SchemaError, RuntimeError)
_MAX_RANK = 64


def declared(kind: TypeProto) -> list[int | str] | None:
    """Returns a shape whose dynamic dimensions are their names, or "" for none."""
    if not kind.tensor_type.HasField("shape"):
        return None
    return [
        each.dim_value if each.HasField("dim_value") and each.dim_value >= 0 else each.dim_param.strip("?")
        for each in kind.tensor_type.shape.dim
    ]


class ShapeInference:
    """Raises ValueError for a graph that cannot run."""

    def __init__(
        self,
        model: onnx.ModelProto,
        inputs: Mapping[str, Sequence[int]],
        dims: Mapping[str, int],
        trace: Trace | None = None,
    ) -> None:
        self.nodes: list[Node] = []
        self._dims, self._trace = dims, trace or Trace({}, {})
        self._opsets = {"" if each.domain == "ai.onnx" else each.domain: each.version for each in model.opset_import}
        self._folder = ConstantFolder(self._opsets)
        self._edges: dict[str, Edge] = {}
        self._declared: dict[str, TypeProto] = {}
        for each in model.graph.input:
            sizes = tuple(inputs[each.name]) if each.name in inputs else None
            dtype = DTYPES.get(each.type.tensor_type.elem_type, "")
            self._edges[each.name] = Edge(each.name, dtype, sizes, f"input {shown(each.name)} has none")
        self._graph(model.graph)
        for each in model.graph.output:
            self.edge(each.name).is_output = True

    def edge(self, name: str) -> Edge:
        if name not in self._edges:
            raise ValueError(f"no earlier node gives {shown(name)}")
        return self._edges[name]

    def _graph(self, graph: GraphProto) -> None:
        self._declared |= {each.name: each.type for each in (*graph.value_info, *graph.output)}
        self._edges |= {tensor.name: constant(tensor.name, tensor) for tensor in graph.initializer}
        for sparse in graph.sparse_initializer:
            name, dtype = sparse.values.name, DTYPES[sparse.values.data_type]
            self._edges[name] = Edge(name, dtype, tuple(sparse.dims), constant=True)
        for proto in graph.node:
            try:
                if not (steps := onnx_lowering.lower(proto, self._edges)):
                    self._node(proto, proto.op_type)
                    continue
                for step in steps.nodes:
                    own = step.op_type in proto.op_type or step.domain == OWN_DOMAIN
                    self._node(step, proto.op_type if own else step.op_type)
                last = self.nodes[-1]
                last.notes = steps.notes
                last.read |= {f"output {at}" for at in range(len(last.outputs))}  # the steps have accounted for them
            except (LookupError, ValueError) as error:
                raise ValueError(f"{proto.op_type} node {shown(proto.name or proto.output[:1])}: {error}") from None

    def _node(self, proto: NodeProto, label: str) -> None:
        kind = proto.op_type if proto.domain in ("", "ai.onnx") else f"{proto.domain}.{proto.op_type}"
        if kind == "Constant" and proto.attribute[0].type == AttributeProto.TENSOR:
            self._edges[proto.output[0]] = constant(proto.output[0], proto.attribute[0].t)
            return
        opset = self._opsets.get("", 1)
        for each in [each for each in proto.attribute if each.name == onnx_lowering.OWN_OPSET]:
            opset = each.i
            proto.attribute.remove(each)
        inputs = [self.edge(name) if name else None for name in proto.input]
        outputs = [Edge(name) for name in proto.output]
        attributes = Fields({each.name: attribute(each) for each in proto.attribute})
        node = Node(kind, label, proto.name or next(filter(None, proto.output), kind), inputs, outputs, attributes)
        if kind == "If" and (taken := self._trace.taken.get(proto.output[0], node.x.scalar)) is not None:
            self._graph(branch := attributes["then_branch" if taken else "else_branch"])
            self._edges |= {name: self.edge(each.name) for name, each in zip(proto.output, branch.output, strict=True)}
            return
        _, *inner = nested([proto])
        node.inner = len(inner)
        node.inputs += [self._edges[name] for each in inner for name in each.input if name in self._edges]
        self._infer(proto, node)
        if proto.domain == OWN_DOMAIN and "sizes" in attributes:
            node.y.sizes, node.y.dtype = tuple(attributes["sizes"]), attributes["dtype"]
        if any(len(edge.sizes or ()) > _MAX_RANK for edge in outputs):  # each Gather could double the number
            raise ValueError(f"its output has more than the limit of {_MAX_RANK} dimensions")
        self._folder.fold(proto, node)
        _apply_opset(node, opset)
        self._edges |= {edge.name: edge for edge in outputs if edge.name}
        self.nodes.append(node)

    def _infer(self, proto: NodeProto, node: Node) -> None:
        if any(each.name == "strides" and min(each.ints, default=1) < 1 for each in proto.attribute):
            raise ValueError("its strides must be 1 or more")  # older versions of ONNX divide by them, and die
        known, types = [edge for edge in node.inputs if edge], {}
        why_unknown = f"ONNX cannot tell that of the {node.label} that it comes from"
        if unknown := next((edge for edge in known if edge.sizes is None), None):
            why_unknown = unknown.why_unknown
        if all(edge.dtype in ELEMENTS for edge in known):
            given = {edge.name: edge for edge in known} | {name: self._edges[name] for name in proto.input if name}
            kinds = {name: helper.make_tensor_type_proto(ELEMENTS[e.dtype], e.sizes) for name, e in given.items()}
            if node.kind == "STFT" and len(node.x.sizes or ()) == 2:  # runtimes take a real signal with no last axis
                kinds[proto.input[0]].tensor_type.shape.dim.add().dim_value = 1
            data = {
                name: numpy_helper.from_array(edge.data)
                for name, edge in given.items()
                if edge.data is not None and edge.data.size <= (MAX_FOLDED if edge.dtype == "int64" else 8)
            }
            opsets = [helper.make_opsetid(*each) for each in self._opsets.items()]
            try:
                if schema := self._schema(proto):
                    types = onnx.shape_inference.infer_node_outputs(schema, proto, kinds, data, opset_imports=opsets)
            except _REFUSED as error:
                if not unknown and not node.inner and isinstance(error, onnx.shape_inference.InferenceError):
                    raise ValueError(str(error).rpartition("] ")[2].strip().rstrip(".")) from None
                why_unknown = f"ONNX refuses {node.label} {shown(node.name)}: {str(error).splitlines()[0]}"
        for edge in node.outputs:
            edge.why_unknown = why_unknown
            edge.dtype, edge.sizes = self._trace.tensors.get(edge.name, (edge.dtype, edge.sizes))
            for kind in filter(None, (types.get(edge.name), self._declared.get(edge.name))):
                edge.dtype = edge.dtype or DTYPES[kind.tensor_type.elem_type].replace("undefined", "")
                if edge.sizes is None and (shape := declared(kind)) is not None:
                    sizes = [self._dims.get(size, -1) if isinstance(size, str) else size for size in shape]
                    edge.sizes = None if -1 in sizes else tuple(sizes)

    def _schema(self, proto: NodeProto) -> onnx.defs.OpSchema | None:
        """Takes the model's version, or else the latest: ONNX Runtime had some ops first, and some had no inference."""
        domain = "" if proto.domain == "ai.onnx" else proto.domain
        for version in (self._opsets.get(domain, 1), onnx.defs.onnx_opset_version()):
            with suppress(onnx.defs.SchemaError):
                schema = onnx.defs.get_schema(proto.op_type, version, domain)
                if schema.has_type_and_shape_inference_function:
                    return schema
        return None


def _apply_opset(node: Node, opset: int) -> None:
    """Gives a node the meaning that it has at the model's version, in ONNX Runtime."""
    attributes = node.attributes
    if node.kind == "Softmax":
        attributes.update(axis=attributes.get("axis", 1 if opset < 13 else -1), flattens=opset < 13)
    elif node.kind == "Upsample" or (node.kind == "Resize" and opset < 11):
        attributes.update(coordinate_transformation_mode="asymmetric", nearest_mode="floor", scales_input=1)
    elif node.kind == "Resize":
        attributes["scales_input"] = 2
    elif node.kind in ("MaxPool", "AveragePool") and node.x.sizes:
        # Before version 22, inference keeps a last window that starts in the padding, which runtimes drop.
        found = windows.axes(node, node.x.sizes[2:], attributes["kernel_shape"])
        for edge in node.outputs:
            edge.sizes = (*node.x.sizes[:2], *(axis.out for axis in found))
    with suppress(Unsupported):
        if node.kind == "Reshape" and math.prod(node.x.shape) != math.prod(node.y.shape):
            raise ValueError(f"{list(node.x.shape)} does not fit {list(node.y.shape)}")
    if node.kind in ("Conv", "MaxPool", "AveragePool") and min(node.y.sizes or [1]) < 1 <= min(node.x.sizes or [0]):
        raise ValueError(f"its input of {list(node.x.shape)} is smaller than its window")

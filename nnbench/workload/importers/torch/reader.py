"""Reads the graph in a `.pt2` archive. It is JSON, so PyTorch is not needed, and no pickle or weight is opened."""

from pathlib import Path
from typing import Any

from nnbench.problems.models import pt2_archive
from nnbench.support.errors import InputError
from nnbench.workload.faults import reading
from nnbench.workload.importers.dims import Dims
from nnbench.workload.importers.mapping import network
from nnbench.workload.importers.mapping.findings import Findings
from nnbench.workload.importers.mapping.graph import Edge, Node
from nnbench.workload.importers.torch import aten


def read(path: Path, dims: Dims) -> Findings:
    try:
        with reading(path), pt2_archive.opened(path) as archive:
            walk = _GraphReader(archive.program())
    except network.MALFORMED as error:
        raise InputError(f"{path}: its graph is damaged ({error!r}); save it again with torch.export.save") from None
    findings = network.findings(path, "PyTorch", (), walk.nodes)
    findings.model = network.whole_model(path, "pt2", (), walk.inputs, walk.nodes)
    if walk.dynamic:
        findings.note("assumed", "sizes", "dynamic dimensions", "they are those of the example inputs")
    return findings


class _GraphReader:
    def __init__(self, module: dict[str, Any]) -> None:
        graph, self.dynamic = module["graph"], False
        self._edges = {name: self._edge(name, meta) for name, meta in graph["tensor_values"].items()}
        self._integers = graph["sym_int_values"]
        self.inputs: list[Edge] = []
        for ((kind, spec),) in (each.items() for each in module["signature"]["input_specs"]):
            if kind in ("parameter", "buffer", "tensor_constant"):
                edge = self._edges[spec["arg"]["name"]]
                edge.name, edge.constant = str(spec[f"{kind}_name"]), True
            elif kind == "user_input" and "as_tensor" in spec["arg"]:
                self.inputs.append(self._value(spec["arg"]))
        self.nodes = [node for each in graph["nodes"] if (node := self._node(each))]
        for edge in self._tensors(graph["outputs"]):
            edge.is_output = True

    def _edge(self, name: str, meta: dict[str, Any]) -> Edge:
        sizes = [self._size(each) for each in meta["sizes"]]
        known = tuple(size for size in sizes if size is not None)
        whole = known if len(known) == len(sizes) else None
        return Edge(name, pt2_archive.DTYPES.get(meta["dtype"], ""), whole, "it depends on the data")

    def _size(self, size: dict[str, Any]) -> int | None:
        if "as_int" in size:
            return int(size["as_int"])
        self.dynamic, example = True, size["as_expr"].get("hint")
        return int(example["as_int"]) if example else None

    def _value(self, argument: dict[str, Any]) -> Any:
        ((kind, value),) = argument.items()
        if kind == "as_tensor":
            return self._edges[value["name"]]
        if kind == "as_tensors":
            return [self._edges[each["name"]] for each in value]
        if kind in ("as_optional_tensors", "as_sym_ints"):
            return [self._value(each) for each in value]
        if kind == "as_sym_int":
            return self._value(value)
        if kind == "as_name":
            return self._size(self._integers[value])
        return None if kind == "as_none" else float(value) if kind == "as_float" else value

    def _tensors(self, arguments: list[dict[str, Any]]) -> list[Edge]:
        values = (self._value(each) for each in arguments)
        listed = (each for value in values for each in (value if isinstance(value, list) else [value]))
        return [each for each in listed if isinstance(each, Edge)]

    def _node(self, call: dict[str, Any]) -> Node | None:
        if not (outputs := self._tensors(call["outputs"])):  # an assertion, or arithmetic on sizes
            return None
        arguments = [each["arg"] for each in call["inputs"]]
        space, name, *_ = call["target"].removeprefix("torch.ops.").split(".")
        scope = call["metadata"].get("nn_module_stack", "").rpartition(";")[2].split(",")
        label, place = name if space == "aten" else f"{space}.{name}", "".join(scope[1:2]) or outputs[0].name
        node = Node(label, label, place, list(self._tensors(arguments)), outputs)
        node.inner = sum(len(each["as_graph"]["graph"]["nodes"]) for each in arguments if "as_graph" in each)
        fixed = all(each and each.constant for each in node.inputs) or name.startswith("new_") or name.endswith("_like")
        for edge in outputs:
            edge.constant, edge.producer = fixed, node
        if space == "aten":
            aten.translate(node, {each["name"]: self._value(each["arg"]) for each in call["inputs"]})
        return node

"""Reads the graph in a `.pt2` archive. It is JSON, so PyTorch is not needed, and no pickle or weight is opened."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

from nnbench.support import document
from nnbench.support.errors import InputError
from nnbench.workload.faults import reading
from nnbench.workload.importers.dims import Dims
from nnbench.workload.importers.mapping import network
from nnbench.workload.importers.mapping.findings import Findings
from nnbench.workload.importers.mapping.graph import Edge, Node
from nnbench.workload.importers.torch import aten

_GRAPHS = ("/models/model.json", "serialized_exported_program.json")
_MAX_BYTES, _MAX_MARKS = 100_000_000, 5_000_000
"""These limit a graph's size, and its commas and opening brackets, each of which may become an object in memory."""
_MAX_RATIO, _SMALL = 20, 5_000_000
"""A graph that is not small may have this many times its packed size. PyTorch does not compress it at all."""
_DTYPES = {1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32", 8: "float64"}
_DTYPES |= {12: "bool", 13: "bfloat16", 29: "float8_e4m3"}


def read(path: Path, dims: Dims) -> Findings:
    try:
        walk = _GraphReader(_load(path)["graph_module"])
    except network.MALFORMED as error:
        raise InputError(f"{path}: its graph is damaged ({error!r}); save it again with torch.export.save") from None
    findings = network.findings(path, "PyTorch", (), walk.nodes)
    if walk.dynamic:
        findings.note("assumed", "sizes", "dynamic dimensions", "they are those of the example inputs")
    return findings


def _load(path: Path) -> Any:
    try:
        with reading(path), zipfile.ZipFile(path) as archive:
            entry = next((archive.getinfo(each) for each in archive.namelist() if each.endswith(_GRAPHS)), None)
            if not entry:
                raise InputError(f"{path}: holds no exported program; save one with torch.export.save")
            if entry.file_size > _MAX_BYTES:
                raise InputError(f"{path}: its graph is over the limit of {_MAX_BYTES // 10**6} MB; export a part")
            if entry.file_size > max(_SMALL, _MAX_RATIO * path.stat().st_size):
                raise InputError(
                    f"{path}: its graph unpacks to over {_MAX_RATIO} times the file's size; "
                    "save it uncompressed, as torch.export.save does"
                )
            with document.open_member(archive, entry.filename) as file:
                data = file.read(entry.file_size)  # which may be less than it really holds
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError):
        raise InputError(f"{path}: not a .pt2 archive, or one that was cut short; save or copy it again") from None
    if sum(map(data.count, b",[{")) > _MAX_MARKS:
        raise InputError(f"{path}: its graph is over the limit of {_MAX_MARKS:,} values; export a part")
    return json.loads(data)


class _GraphReader:
    def __init__(self, module: dict[str, Any]) -> None:
        graph, self.dynamic = module["graph"], False
        self._edges = {name: self._edge(name, meta) for name, meta in graph["tensor_values"].items()}
        self._integers = graph["sym_int_values"]
        for ((kind, spec),) in (each.items() for each in module["signature"]["input_specs"]):
            if kind in ("parameter", "buffer", "tensor_constant"):
                edge = self._edges[spec["arg"]["name"]]
                edge.name, edge.constant = str(spec[f"{kind}_name"]), True
        self.nodes = [node for each in graph["nodes"] if (node := self._node(each))]
        for edge in self._tensors(graph["outputs"]):
            edge.is_output = True

    def _edge(self, name: str, meta: dict[str, Any]) -> Edge:
        sizes = [self._size(each) for each in meta["sizes"]]
        known = tuple(size for size in sizes if size is not None)
        whole = known if len(known) == len(sizes) else None
        return Edge(name, _DTYPES.get(meta["dtype"], ""), whole, "it depends on the data")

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

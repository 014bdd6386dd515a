"""Builds a module from a `.pt2` archive's graph and raw weights, since `torch.export.load` would run the file's code.

FX turns a graph into Python text. So no name of the file enters the graph, and each value is converted to its type.
"""

import math
import operator
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import fx

from nnbench.problems.models import pt2_archive
from nnbench.support.errors import InputError, Unsupported, shown

_TYPES = pt2_archive.DTYPES | {10: "complex64", 11: "complex128", 29: "float8_e4m3fn", 30: "float8_e5m2"}
_ENUMS: dict[str, dict[int, Any]] = {
    "as_scalar_type": {code: getattr(torch, name) for code, name in _TYPES.items()},
    "as_layout": {7: torch.strided},
    "as_memory_format": dict(
        enumerate((torch.contiguous_format, torch.channels_last, torch.channels_last_3d, torch.preserve_format), 1)
    ),
}
_NUMBERS: dict[str, Callable[[Any], Any]] = {"as_int": int, "as_float": float, "as_bool": bool}
_ARITHMETIC = "add sub mul truediv floordiv mod pow neg pos eq ne lt le gt ge and_ or_"
_ON_SIZES = {f"_operator.{name}": getattr(operator, name) for name in _ARITHMETIC.split()} | {"math.trunc": math.trunc}
_ON_SIZES |= {f"torch.sym_{name}": getattr(torch, f"sym_{name}") for name in ("int", "float", "not", "min", "max")}
_ON_SIZES |= {"torch.sym_ite": torch.sym_ite, "torch._sym_sqrt": torch.sym_sqrt}
_ASSERTION = re.compile(r"torch\.ops\.aten\.(_assert_|sym_constrain_range)")
_BARRED = re.compile(r"from_file|_print|\.from$")  # `from` cannot be written in Python
_PLAIN_TEXT = re.compile(r"[\w ,.>-]*", re.ASCII)
"""It admits modes and einsum's equations, and nothing that could end a string in a compiler's generated code."""
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def load(path: Path, device: str = "cpu") -> torch.nn.Module:
    """The module takes the program's tensor inputs in order, and returns a tuple of its tensor outputs."""
    try:
        with pt2_archive.opened(path) as archive:
            return _module(archive.program(), _Weights(archive, torch.device(device)))
    except InputError as error:
        raise Unsupported(str(error)) from None
    except _MALFORMED as error:
        raise Unsupported(f"the archive is damaged ({shown(error)}); save it again with torch.export.save") from None


class _Weights:
    def __init__(self, archive: pt2_archive.Pt2Archive, device: torch.device) -> None:
        self._archive, self.device = archive, device
        self._storages: dict[str, torch.UntypedStorage] = {}
        self._entries: dict[str, tuple[str, Any]] = {}
        for kind in ("weights", "constants"):
            if (index := f"data/{kind}/model_{kind}_config.json") not in archive:
                raise Unsupported(f"the archive's {kind} are pickled; save it again with PyTorch 2.9 or later")
            for name, entry in archive.parsed(index, f"list of {kind}")["config"].items():
                if entry["use_pickle"]:
                    raise Unsupported(f"{shown(name)} is pickled in the archive; export the model with plain tensors")
                self._entries[name] = f"data/{kind}/{entry['path_name']}", entry["tensor_meta"]

    def tensor(self, name: str) -> torch.Tensor:
        member, meta = self._entries[name]
        dtype, offset = _enum("as_scalar_type", meta["dtype"]), int(meta["storage_offset"]["as_int"])
        sizes, strides = ([int(each["as_int"]) for each in meta[key]] for key in ("sizes", "strides"))
        last = offset + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
        fits = 0 in sizes or (last + 1) * dtype.itemsize <= self._archive.size(member)  # `set_` would enlarge it
        if not fits or not all(0 <= each < 2**63 for each in (offset, *sizes, *strides, math.prod(sizes))):
            raise Unsupported(f"{shown(name)} does not fit its storage; export the model again with real weights")
        if member not in self._storages:
            self._archive.require_room(member, what := f"tensor {shown(name)}")
            raw = torch.empty(self._archive.size(member), dtype=torch.uint8)
            self._archive.read_into(member, what, raw.numpy().data)
            self._storages[member] = raw.to(self.device).untyped_storage()
        return torch.empty(0, dtype=dtype, device=self.device).set_(self._storages[member], offset, sizes, strides)


def _module(program: Any, weights: _Weights) -> fx.GraphModule:
    graph, signature = program["graph"], program["signature"]
    builder, state = _FxGraphBuilder(weights.device), {}
    specs = [_only(each) for each in signature["input_specs"]]
    given = [spec["arg"] for kind, spec in specs if kind == "user_input"]
    builder.take([each for each in given if "as_tensor" in each])
    for name in (each["as_sym_int"]["as_name"] for each in given if "as_sym_int" in each):
        builder.values[name] = int(graph["sym_int_values"][name]["as_expr"]["hint"]["as_int"])
    for kind, spec in specs:
        if kind in ("parameter", "buffer", "tensor_constant"):
            tensor = weights.tensor(name := spec[f"{kind}_name"])
            held = builder.hold(torch.nn.Parameter(tensor, requires_grad=False) if kind == "parameter" else tensor)
            state[name] = builder.values[spec["arg"]["name"]] = held
        elif kind not in ("user_input", "constant_input"):
            raise Unsupported(f"the model takes a {shown(kind)}, which is no tensor; export it without custom objects")
    builder.add(graph)
    outputs = []
    for kind, spec in map(_only, signature["output_specs"]):
        if kind == "user_output" and "as_tensor" in spec["arg"]:
            outputs.append(builder.value(spec["arg"]))
        elif kind.endswith("_mutation"):
            changed = (builder.values if kind == "user_input_mutation" else state)[spec[kind[:-8] + "name"]]
            builder.call(torch.ops.aten.copy_.default, changed, builder.values[spec["arg"]["name"]])
    return builder.finish(outputs)


class _FxGraphBuilder:
    def __init__(self, device: torch.device) -> None:
        self._device, self._graph = device, fx.Graph()
        self._held: dict[str, Any] = {}
        self.values: dict[str, Any] = {}

    def take(self, inputs: Sequence[Any]) -> None:
        for index, each in enumerate(inputs):
            self._bind(each, self._graph.placeholder(f"input_{index}"))

    def hold(self, value: torch.Tensor | torch.nn.Module) -> fx.Node:
        self._held[name := f"held_{len(self._held)}"] = value
        return self._graph.get_attr(name)

    def call(self, target: Any, /, *arguments: Any, **keywords: Any) -> fx.Node:
        return self._graph.call_function(target, arguments, keywords)

    def add(self, graph: Any) -> None:
        for node in graph["nodes"]:
            if not _ASSERTION.match(node["target"]):
                results = self._results(node, graph)
                for output, result in zip(node["outputs"], results, strict=False):  # what returns nothing has a None
                    self._bind(output, result)

    def finish(self, outputs: Sequence[Any]) -> fx.GraphModule:
        self._graph.output(tuple(outputs))
        pure = {operator.getitem, *_ON_SIZES.values()}
        self._graph.eliminate_dead_code(lambda node: node.target not in pure)
        return fx.GraphModule(self._held, self._graph).eval()

    def value(self, argument: Any) -> Any:
        kind, value = _only(argument)
        if kind in _NUMBERS:
            return _NUMBERS[kind](value)
        if kind in _ENUMS:
            return _enum(kind, value)
        match kind:
            case "as_none":
                return None
            case "as_device":
                return self._device
            case "as_tensor" | "as_name":
                return self.values[value["name"] if kind == "as_tensor" else value]
            case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor":
                return self.value(value)
            case "as_complex":
                return complex(float(value["real"]), float(value["imag"]))
            case "as_string" if _PLAIN_TEXT.fullmatch(value):
                return value
            case "as_graph":
                inner = _FxGraphBuilder(self._device)
                inner.take(value["graph"]["inputs"])
                inner.add(value["graph"])
                return self.hold(inner.finish([inner.value(each) for each in value["graph"]["outputs"]]))
            case _ if kind.endswith("s") and isinstance(value, list):
                return [self.value({kind[:-1]: each}) for each in value]
        raise Unsupported(f"the model has the argument {shown(argument)}; export it with plain tensors and numbers")

    def _results(self, node: Any, graph: Any) -> list[fx.Node]:
        target, inputs = node["target"], node["inputs"]
        if target in _ON_SIZES:
            return [self.call(_ON_SIZES[target], *(self.value(each["arg"]) for each in inputs))]
        if target.startswith("torch.ops.higher_order."):
            result = self._wrapper(target.removeprefix("torch.ops.higher_order."), inputs, graph)
        else:
            result = self._aten(op := _operator(target), inputs)
            if len(op._schema.returns) < 2:
                return [result]
        return [self.call(operator.getitem, result, index) for index in range(len(node["outputs"]))]

    def _aten(self, op: Any, inputs: Sequence[Any]) -> fx.Node:
        given = {each["name"]: self.value(each["arg"]) for each in inputs}
        arguments, keywords = list[Any](), dict[str, Any]()
        for index, each in enumerate(op._schema.arguments):
            if each.name in given and index == len(arguments) and not each.kwarg_only:
                arguments.append(given.pop(each.name))
            elif each.name in given:
                keywords[each.name] = given.pop(each.name)
            elif each.name == "device":  # or a new tensor would be made on the CPU
                keywords[each.name] = self._device
        if given:
            raise Unsupported(f"{op} has no argument {shown(next(iter(given)))}; export the model with this PyTorch")
        return self.call(op, *arguments, **keywords)

    def _wrapper(self, name: str, inputs: Sequence[Any], graph: Any) -> fx.Node:
        if name not in ("cond", "wrap_with_autocast", "wrap_with_set_grad_enabled"):
            raise Unsupported(f"the model uses the higher-order operator {shown(name)}; export it without that")
        arguments = [self.value(each["arg"]) for each in inputs]
        if name == "cond":
            arguments[3] = tuple(arguments[3])
        elif name == "wrap_with_autocast":  # it had no effect if it named another device than the tensors'
            applied = any(meta["device"]["type"] == arguments[0] for meta in graph["tensor_values"].values())
            arguments[0], arguments[2] = self._device.type, applied and arguments[2]
        return self.call(getattr(torch.ops.higher_order, name), *arguments)

    def _bind(self, output: Any, result: fx.Node) -> None:
        kind, value = _only(output)
        if kind == "as_tensors":
            for index, each in enumerate(value):
                self.values[each["name"]] = self.call(operator.getitem, result, index)
        elif kind != "as_none":
            self.values[value["name" if kind == "as_tensor" else "as_name"]] = result


def _operator(target: str) -> Any:
    if target not in _aten_targets():
        raise Unsupported(f"the model calls {shown(target)}, which nnbench does not run; export it with ATen operators")
    return operator.attrgetter(target.removeprefix("torch.ops.aten."))(torch.ops.aten)


@cache
def _aten_targets() -> set[str]:
    """Only the dispatcher's operators count, since `torch.ops.aten` also holds TorchScript's, such as `save`."""
    names = (each[6:] for each in torch._C._dispatch_get_all_op_names() if each.startswith("aten::"))
    return {f"torch.ops.aten.{each}{'' if '.' in each else '.default'}" for each in names if not _BARRED.search(each)}


def _enum(kind: str, code: int) -> Any:
    if code not in _ENUMS[kind]:
        what = kind.removeprefix("as_").replace("_", " ")
        raise Unsupported(f"the model uses the {what} {shown(code)}; export it with dense tensors of the usual types")
    return _ENUMS[kind][code]


def _only(union: dict[str, Any]) -> tuple[str, Any]:
    ((kind, value),) = union.items()
    return kind, value

"""Small ONNX models, and the comparison of an imported case with what its source computes."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from click.testing import CliRunner
from onnx import helper, numpy_helper

from nnbench.cli import main
from nnbench.workload.expand import expand
from nnbench.workload.overrides import Overrides
from nnbench.workload.sources import read_workload


def imported(source, *dims):
    """The cases, and the lines about what was left out."""
    workload = read_workload(str(source), dims)
    return expand([workload], Overrides((), {}, ())).cases, workload.left_out


def only_op(source, *dims):
    """The op of a source that is exactly one layer."""
    (case,), left_out = imported(source, *dims)
    assert (left_out, case.count) == ([], 1)
    return case.op


def assert_computes(op, y, tolerance=2e-4, **values):
    """`values` and `y` are real numbers in logical order, in any shape."""
    shaped = {each.name: np.asarray(values[each.name], float).reshape(each.shape) for each in op.inputs()}
    expected = op.by_output(op.reference(shaped))["y"]
    assert expected.size == y.size, op
    np.testing.assert_allclose(y.reshape(expected.shape), expected, atol=tolerance, rtol=2e-4, err_msg=repr(op))


class Net:
    """`net.Conv(x, w, group=2)` adds a node and returns its output's name. Arrays and numbers become constants."""

    def __init__(self, opset=20, seed=0):
        self.opset, self.rng = opset, np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs, self.values, self.functions = [], [], [], {}, []

    def draw(self, *shape):
        return self.rng.standard_normal(shape).astype("float32")

    def input(self, *shape, declared=None, values=None):
        name = f"x{len(self.inputs)}"
        self.values[name] = values = self.draw(*shape) if values is None else values
        element = helper.np_dtype_to_tensor_dtype(values.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, element, declared or values.shape))
        return name

    def _name(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand, "float32" if isinstance(operand, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, kind):
        def add(*operands, **attributes):
            output = f"y{len(self.nodes)}"
            self.nodes.append(helper.make_node(kind, list(map(self._name, operands)), [output], **attributes))
            return output

        return add

    def model(self, *others):
        outputs = [onnx.ValueInfoProto(name=name) for name in (self.nodes[-1].output[0], *others)]
        graph = helper.make_graph(self.nodes, "net", self.inputs, outputs, self.constants)
        opsets = [helper.make_opsetid(*each) for each in (("", self.opset), ("com.microsoft", 1), ("local", 1))]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=self.functions)

    def save(self, *others):
        onnx.save(self.model(*others), "net.onnx")
        return Path("net.onnx")

    def run(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(self.model().SerializeToString(), options).run(None, self.values)[0]


def invoke(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def dataset(name, tag, **shapes):
    (folder := Path("ck", f"tensor-{name}", ".cm")).mkdir(parents=True)
    files = [f"shape-{key}" for key in shapes]
    (folder / "meta.json").write_text(json.dumps({"tags": ["dataset", f"tensor-{tag}"], "dataset_files": files}))
    for file, values in zip(files, shapes.values(), strict=True):
        if values is not None:
            text = json.dumps({f"CK_{key}": value for key, value in values.items()})
            (folder.parent / f"{file}.json").write_text(text, "utf-8-sig")
    return folder.parent


IMAGE = {"IN_SHAPE_C": 2, "IN_SHAPE_H": 6, "IN_SHAPE_W": 6}


MICROSOFT = {"domain": "com.microsoft"}


def split_heads(values, heads):
    return values.reshape(*values.shape[:2], heads, -1).swapaxes(1, 2)


def run_onnx(kind, inputs, dtype=np.float32, opset=19, **attributes):
    """`inputs` may hold None for an optional input that is left out."""
    names = [f"in{index}" if value is not None else "" for index, value in enumerate(inputs)]
    constants = [
        onnx.numpy_helper.from_array(np.asarray(value), name) for name, value in zip(names, inputs, strict=True) if name
    ]
    output = onnx.helper.make_tensor_value_info("y", onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), None)
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(kind, names, ["y"], **attributes)], "g", [], [output], constants
    )
    opsets = [onnx.helper.make_opsetid("", opset), onnx.helper.make_opsetid("com.microsoft", 1)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})[0]

"""Times `nnbench import`, start-up included, on an ONNX model of 1,000 layers that all differ in shape."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

LAYERS = 1000


def model() -> onnx.ModelProto:
    """Each layer is a convolution that takes one row off the image, a batch normalisation and a ReLU."""
    nodes, constants = [], []
    for index in range(LAYERS):
        shapes = {f"w{index}": (32, 32, 2, 3)} | {f"{name}{index}": (32,) for name in ("scale", "shift", "mean", "var")}
        constants += [numpy_helper.from_array(np.ones(shape, "float32"), name) for name, shape in shapes.items()]
        w, *moments = shapes
        nodes += [
            helper.make_node("Conv", [f"x{index}", w], [f"conv{index}"], pads=[0, 1, 0, 1]),
            helper.make_node("BatchNormalization", [f"conv{index}", *moments], [f"norm{index}"]),
            helper.make_node("Relu", [f"norm{index}"], [f"x{index + 1}"]),
        ]
    x = helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, ["batch", 32, LAYERS + 8, 8])
    return helper.make_model(helper.make_graph(nodes, "deep", [x], [onnx.ValueInfoProto(name=f"x{LAYERS}")], constants))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model(), source := Path(folder, "deep.onnx"))
        command = [sys.executable, "-m", "nnbench", "import", str(source), "--dim", "batch=1"]
        start = time.perf_counter()
        subprocess.run([*command, "-o", str(source.with_suffix(".yaml"))], check=True)
        print(f"{time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()

"""Small LiteRT models."""

from pathlib import Path

import numpy as np

from nnbench.backends.libraries.litert.flatbuffer import TfliteModel

PATH = Path("m.tflite")


def small(weights="float32", activation=1, dynamic=False):
    """A strided convolution, a sum with a fused activation, and a dense layer over the pixels."""
    model = TfliteModel()

    def tensor(*shape):
        signature = {"shapeSignature": [-1 if size == 1 else size for size in shape]} if dynamic else {}
        return model.tensor(shape, "float32", **signature)

    x, w = tensor(1, 1 if dynamic else 8, 8, 2), model.constant(np.ones((4, 3, 3, 2), weights))
    if weights == "float16":
        w = model.operator("DEQUANTIZE", [w], model.tensor((4, 3, 3, 2), "float32"))
    rows, bias = 1 if dynamic else 4, model.constant(np.ones(4, "float32"))
    y = model.operator("CONV_2D", [x, w, bias], tensor(1, rows, 4, 4), "Conv2D", strideH=2, strideW=2)
    y = model.operator("ADD", [y, y], tensor(1, rows, 4, 4), "Add", fusedActivationFunction=activation)
    w = model.constant(np.ones((3, 4), "float32"))
    y = model.operator("FULLY_CONNECTED", [y, w, -1], tensor(1 if dynamic else 16, 3), "FullyConnected")
    PATH.write_bytes(model.serialise([x], [y]))
    return PATH

"""A backend in a package of its own. It can only add."""

import time

import numpy as np

from nnbench.plugin import Backend, Device, Program, Span, Unsupported


class Adder(Backend):
    name = "adder"

    @classmethod
    def devices(cls):
        return [Device(cls.name, 0, "abacus", "cpu", "1.0")]

    def __init__(self, device):
        pass

    def build(self, op, kernel):
        if op.name != "elementwise" or op.fn != "add" or op.dtype != "float32":
            raise Unsupported("it can only add floats")
        return Sum(op.output())


class Sum(Program):
    def __init__(self, output):
        self.y = np.empty(output.shape, output.dtype)

    def upload(self, inputs):
        self.inputs = inputs["x"], inputs["x2"]

    def poison(self, byte):
        self.y.view(np.uint8)[...] = byte

    def run(self, count):
        start = time.perf_counter()
        for _ in range(count):
            np.add(*self.inputs, out=self.y)
        return Span(time.perf_counter() - start, None)

    def download(self):
        return self.y.copy()

"""The stand-in through ctypes. Its functions return their result codes."""

import ctypes
from ctypes import POINTER, byref, c_float, c_int32, c_size_t, c_uint32, c_void_p

import numpy as np

NO_ERROR, UNEXPECTED_NULL, BAD_DATA, BAD_STATE = 0, 3, 4, 6
INT32, TENSOR_FLOAT32, TENSOR_INT32, UINT8, TENSOR_FLOAT16, PER_CHANNEL, INT8 = 1, 3, 4, 5, 8, 11, 14
ADD, CONV_2D, FULLY_CONNECTED, LOGISTIC, MUL, RELU, TANH, DIV, HARD_SWISH = 0, 3, 9, 14, 18, 19, 28, 30, 99
NPU, GPU, DSP = range(3)


class OperandType(ctypes.Structure):
    _fields_ = (
        *(("type", c_int32), ("rank", c_uint32), ("dimensions", POINTER(c_uint32))),
        *(("scale", c_float), ("zero_point", c_int32)),
    )


class ChannelScales(ctypes.Structure):
    _fields_ = (("axis", c_uint32), ("count", c_uint32), ("scales", POINTER(c_float)))


def counted(numbers):
    return len(numbers), (c_uint32 * len(numbers))(*numbers) if numbers else None


def memory(array):
    return c_void_p(array.ctypes.data), c_size_t(array.nbytes)


class Client:
    """One model, and what is made from it."""

    def __init__(self, library):
        self._library, self._operands, self._kept, self._made = ctypes.CDLL(library), 0, [], []
        self.model = self.create("Model", "create")

    def __call__(self, name, *arguments):
        return getattr(self._library, f"ANeuralNetworks{name}")(*arguments)

    def create(self, kind, how, *arguments):
        made = c_void_p()
        assert self(f"{kind}_{how}", *arguments, byref(made)) == NO_ERROR
        self._made.append((kind, made))
        return made

    def close(self):
        for kind, made in reversed(self._made):
            self(f"{kind}_free", made)

    def add_operand(self, code, shape=(), scale=0.0, zero_point=0):
        return self("Model_addOperand", self.model, byref(OperandType(code, *counted(shape), scale, zero_point)))

    def operand(self, *description, value=None):
        assert self.add_operand(*description) == NO_ERROR
        index, self._operands = self._operands, self._operands + 1
        if value is not None:
            self._kept.append(value)
            assert self("Model_setOperandValue", self.model, index, *memory(value)) == NO_ERROR
        return index

    def integers(self, *values):
        return [self.operand(INT32, value=np.array(each, np.int32)) for each in values]

    def channel_scales(self, index, axis, scales):
        told = ChannelScales(axis, len(scales), (c_float * len(scales))(*scales))
        return self("Model_setOperandSymmPerChannelQuantParams", self.model, index, byref(told))

    def add_operation(self, code, inputs, output):
        return self("Model_addOperation", self.model, code, *counted(inputs), *counted([output]))

    def finish(self, inputs, outputs):
        named = self("Model_identifyInputsAndOutputs", self.model, *counted(inputs), *counted(outputs))
        return named or self("Model_finish", self.model)

    def alone(self, code, inputs, output):
        """A model of one operation, whose first input is the model's."""
        return self.add_operation(code, inputs, output) or self.finish(inputs[:1], [output])

    def devices(self, *indices):
        found = [c_void_p() for _ in indices]
        for index, each in zip(indices, found, strict=True):
            assert self("_getDevice", index, byref(each)) == NO_ERROR
        return (c_void_p * len(found))(*found), len(found)

    def supports(self, device):
        answer = ctypes.c_bool()
        assert self("Model_getSupportedOperationsForDevices", self.model, *self.devices(device), byref(answer)) == 0
        return answer.value

    def compilation(self, *devices):
        return self.create("Compilation", "createForDevices", self.model, *self.devices(*devices))

    def execution(self, x, y, devices=(NPU,)):
        compilation = self.compilation(*devices)
        assert self("Compilation_finish", compilation) == NO_ERROR
        execution = self.create("Execution", "create", compilation)
        self._kept += [x, y]
        assert self("Execution_setInput", execution, 0, None, *memory(x)) == NO_ERROR
        assert self("Execution_setOutput", execution, 0, None, *memory(y)) == NO_ERROR
        return execution

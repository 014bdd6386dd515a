"""The numbers of NeuralNetworksTypes.h, each with the feature level that brought it."""

from typing import NamedTuple

from nnbench.support.device import Kind
from nnbench.tensors.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT8


class Code(NamedTuple):
    number: int
    level: int


TENSORS = {FLOAT32: Code(3, 1), INT32: Code(4, 1), UINT8: Code(5, 1), FLOAT16: Code(8, 3), INT8: Code(14, 4)}
PER_CHANNEL = Code(11, 3)
SCALARS = {"float32": Code(0, 1), "int32": Code(1, 1), "bool": Code(6, 3), "float16": Code(10, 3)}
FUSED = {"none": 0, "relu": 1, "relu6": 3}
DEVICE_TYPES: dict[int, tuple[str, Kind]] = {2: ("CPU", "cpu"), 3: ("GPU", "gpu"), 4: ("accelerator", "other")}

OPERATIONS = {
    "ADD": Code(0, 1),
    "AVERAGE_POOL_2D": Code(1, 1),
    "CONCATENATION": Code(2, 1),
    "CONV_2D": Code(3, 1),
    "DEPTHWISE_CONV_2D": Code(4, 1),
    "DEQUANTIZE": Code(6, 1),
    "FULLY_CONNECTED": Code(9, 1),
    "LOGISTIC": Code(14, 1),
    "MAX_POOL_2D": Code(17, 1),
    "MUL": Code(18, 1),
    "RELU": Code(19, 1),
    "RELU1": Code(20, 1),
    "RELU6": Code(21, 1),
    "RESHAPE": Code(22, 1),
    "RESIZE_BILINEAR": Code(23, 1),
    "SOFTMAX": Code(25, 1),
    "TANH": Code(28, 1),
    "DIV": Code(30, 2),
    "MEAN": Code(31, 2),
    "PAD": Code(32, 2),
    "STRIDED_SLICE": Code(35, 2),
    "SUB": Code(36, 2),
    "TRANSPOSE": Code(37, 2),
    "CAST": Code(45, 3),
    "EXP": Code(49, 3),
    "GATHER": Code(51, 3),
    "GROUPED_CONV_2D": Code(55, 3),
    "INSTANCE_NORMALIZATION": Code(57, 3),
    "MAXIMUM": Code(65, 3),
    "MINIMUM": Code(66, 3),
    "PRELU": Code(71, 3),
    "QUANTIZE": Code(72, 3),
    "REDUCE_MAX": Code(77, 3),
    "REDUCE_SUM": Code(80, 3),
    "RSQRT": Code(83, 3),
    "SLICE": Code(86, 3),
    "SQRT": Code(88, 3),
    "TRANSPOSE_CONV_2D": Code(91, 3),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Code(92, 3),
    "RESIZE_NEAREST_NEIGHBOR": Code(94, 3),
    "HARD_SWISH": Code(99, 4),
    "BATCH_MATMUL": Code(102, 6),
    "MIRROR_PAD": Code(104, 7),
}
QUANTISED_SINCE_3 = ("PAD", "RESIZE_BILINEAR", "SUB", "TANH")
"""Older operations that had no uint8 form at first, or no defined one."""
ANY_RANK = ("GATHER", "MIRROR_PAD", "SLICE")
"""Of the operations that nnbench may give more than 4 axes, those that take them."""


def feature_level(code: int) -> int:
    """Levels 1 to 5 are coded as Android's API levels 27 to 31."""
    return code - (1_000_000 if code > 1_000_000 else 26)

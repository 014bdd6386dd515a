"""The numbers of NeuralNetworksTypes.h, each with the feature level that brought it."""

from typing import NamedTuple

from nnbench.support.device import Kind
from nnbench.tensors.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT8


class Enumerator(NamedTuple):
    number: int
    level: int


TENSORS = {
    FLOAT32: Enumerator(3, 1),
    INT32: Enumerator(4, 1),
    UINT8: Enumerator(5, 1),
    FLOAT16: Enumerator(8, 3),
    INT8: Enumerator(14, 4),
}
PER_CHANNEL = Enumerator(11, 3)
SCALARS = {
    "float32": Enumerator(0, 1),
    "int32": Enumerator(1, 1),
    "bool": Enumerator(6, 3),
    "float16": Enumerator(10, 3),
}
FUSED = {"none": 0, "relu": 1, "relu6": 3}
DEVICE_TYPES: dict[int, tuple[str, Kind]] = {2: ("CPU", "cpu"), 3: ("GPU", "gpu"), 4: ("accelerator", "other")}

OPERATIONS = {
    "ADD": Enumerator(0, 1),
    "AVERAGE_POOL_2D": Enumerator(1, 1),
    "CONCATENATION": Enumerator(2, 1),
    "CONV_2D": Enumerator(3, 1),
    "DEPTHWISE_CONV_2D": Enumerator(4, 1),
    "DEQUANTIZE": Enumerator(6, 1),
    "FULLY_CONNECTED": Enumerator(9, 1),
    "LOGISTIC": Enumerator(14, 1),
    "MAX_POOL_2D": Enumerator(17, 1),
    "MUL": Enumerator(18, 1),
    "RELU": Enumerator(19, 1),
    "RELU1": Enumerator(20, 1),
    "RELU6": Enumerator(21, 1),
    "RESHAPE": Enumerator(22, 1),
    "RESIZE_BILINEAR": Enumerator(23, 1),
    "SOFTMAX": Enumerator(25, 1),
    "TANH": Enumerator(28, 1),
    "DIV": Enumerator(30, 2),
    "MEAN": Enumerator(31, 2),
    "PAD": Enumerator(32, 2),
    "STRIDED_SLICE": Enumerator(35, 2),
    "SUB": Enumerator(36, 2),
    "TRANSPOSE": Enumerator(37, 2),
    "CAST": Enumerator(45, 3),
    "EXP": Enumerator(49, 3),
    "GATHER": Enumerator(51, 3),
    "GROUPED_CONV_2D": Enumerator(55, 3),
    "INSTANCE_NORMALIZATION": Enumerator(57, 3),
    "MAXIMUM": Enumerator(65, 3),
    "MINIMUM": Enumerator(66, 3),
    "PRELU": Enumerator(71, 3),
    "QUANTIZE": Enumerator(72, 3),
    "REDUCE_MAX": Enumerator(77, 3),
    "REDUCE_SUM": Enumerator(80, 3),
    "RSQRT": Enumerator(83, 3),
    "SLICE": Enumerator(86, 3),
    "SQRT": Enumerator(88, 3),
    "TRANSPOSE_CONV_2D": Enumerator(91, 3),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Enumerator(92, 3),
    "RESIZE_NEAREST_NEIGHBOR": Enumerator(94, 3),
    "HARD_SWISH": Enumerator(99, 4),
    "BATCH_MATMUL": Enumerator(102, 6),
    "MIRROR_PAD": Enumerator(104, 7),
}
QUANTISED_SINCE_3 = ("PAD", "RESIZE_BILINEAR", "SUB", "TANH")
"""These older operations had no uint8 form at first, or no defined one."""
ANY_RANK = ("GATHER", "MIRROR_PAD", "SLICE")
"""Of the operations that nnbench may give more than 4 axes, only these take them."""


def feature_level(code: int) -> int:
    """Levels 1 to 5 are coded as Android's API levels 27 to 31."""
    return code - (1_000_000 if code > 1_000_000 else 26)

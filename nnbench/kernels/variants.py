"""The names that users choose kernels by: algorithms for `--variant`, and the settings that tune them."""

from typing import NamedTuple


class Variant(NamedTuple):
    ops: tuple[str, ...]
    needs: str
    """It says what the variant needs of a case and a device."""


_WINDOWS = ("depthwise", "pool")
_MIXING = "channels that mix: more than one in a group"

VARIANTS = {
    "direct": Variant(("conv",), f"two dimensions, a kernel at most 16 wide, and {_MIXING}"),
    "implicit_gemm": Variant(("conv",), _MIXING),
    "winograd": Variant(("conv",), "a float 3x3 convolution of one group, with no stride or dilation"),
    "gemm": Variant(("matmul", "dense"), "nothing"),
    "split_k": Variant(("conv", "matmul", "dense"), f"a sum long enough to cut, and in a convolution {_MIXING}"),
    "gemv": Variant(("matmul", "dense", "moe_dense"), "an operand with at most 8 rows or columns"),
    "gemv_cores": Variant(
        ("dense",),
        "CUDA or NVIDIA's OpenCL on Ampere or later, quantised weights, at most 64 rows of a 16-bit type, and a "
        "multiple of 32 channels",
    ),
    "grouped": Variant(("moe_dense",), "nothing"),
    "matrix_cores": Variant(
        ("conv", "matmul", "dense"),
        "CUDA or NVIDIA's OpenCL on Ampere or later, where float32 needs math=tf32; or Vulkan with "
        "VK_KHR_cooperative_matrix for the type, and a recent glslang",
    ),
    "packed_dot": Variant(
        ("conv", "matmul", "dense"),
        "8-bit operands with room for a copy of each, and a GPU with packed dot products in CUDA, OpenCL or Vulkan",
    ),
    "window_tile": Variant(_WINDOWS, "two dimensions, and a window of at most 49 taps"),
    "window_rows": Variant(
        _WINDOWS, "NCHW in two dimensions, with a window of at most 49 taps; on a GPU, rows of a multiple of 4 elements"
    ),
    "window_shared": Variant(_WINDOWS, "nothing"),
    "one_pass": Variant(("softmax", "norm"), "a row that fits in a work group's registers, on a GPU"),
    "three_pass": Variant(("softmax", "norm"), "nothing"),
    "split_row": Variant(("softmax",), "a long row that lies along memory, on a GPU"),
    "merge": Variant(("topk",), "nothing"),
    "select": Variant(("topk",), "a GPU, and a k that is a small share of a long row"),
    "flash": Variant(("attention",), "nothing"),
    "flash_cores": Variant(
        ("attention",),
        "one 16-bit type, heads of up to 256 elements that are a multiple of 8, and CUDA or OpenCL on Hopper, or "
        "Vulkan with VK_KHR_cooperative_matrix",
    ),
}

MEMORY_FORMAT, NATIVE, PLAIN = "memory_format", "native", "plain"
"""A runtime has this one setting, with these two values."""

SETTINGS = (
    *("variant", "product", "outputs", "align", "tile", "splits", "stages", "prefetch", "copies"),
    *("width", "group", "sharers", "unroll", "block", "registers", "rows"),
)

COMPILED = "compiled"
"""It is the variant in which PyTorch runs a whole model through `torch.compile`."""

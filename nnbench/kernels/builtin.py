"""Chooses nnbench's own kernels for a case and a device."""

from nnbench.errors import Unsupported
from nnbench.kernels import gemm_register, gemm_tiled, window
from nnbench.kernels.builder import Binding, Builder
from nnbench.kernels.launch import Launch, Limits, Plan
from nnbench.kernels.product import Product, conv_product, matmul_product
from nnbench.ops import Conv, Depthwise, Matmul, Op, Pool
from nnbench.ops.window import WindowOp


def plan(op: Op, limits: Limits) -> Plan:
    builder = Builder(op, limits)
    if isinstance(op, WindowOp):
        rows, columns = (axis.before + axis.size + axis.after + axis.stride for axis in op.axes())
        builder.require_indexable("a padded image", rows * columns * (op.channels if op.channels_last else 1))
    match op:
        case Conv() if op.groups == 1 or op.group_channels > 1:
            multiply(builder, conv_product(builder, op))
        case Conv() | Depthwise() | Pool():
            window.plan(builder, op)
        case Matmul():
            multiply(builder, matmul_product(op))
        case _:
            raise Unsupported(f"nnbench has no kernel for {op.name}")
    return builder.plan


def multiply(builder: Builder, product: Product) -> None:
    if builder.limits.cpu or not any(gemm_tiled.fits(builder, tile) for tile in gemm_tiled.TILES):
        gemm_register.plan(builder, product)
    else:
        gemm_tiled.plan(builder, product)


def eviction(nbytes: int, limits: Limits) -> Launch:
    """A launch that reads a whole buffer."""
    builder = Builder(Matmul(m=1, n=1, k=1), limits)
    each, local = (1024, 1) if limits.cpu_vectors else (16, builder.group)
    memory = Binding("memory", "memory", "int32", 4, writes=True)
    return builder.launch("evict", [memory], nbytes // (16 * each * local), local, each=each)


def hold(limits: Limits) -> Launch:
    """A launch that does nothing for as many turns of a loop as its `step`."""
    spun = Binding("spun", "spun", "float32", reads=False, writes=True)
    return Builder(Matmul(m=1, n=1, k=1), limits).launch("hold", [spun], 1, 1, step=0)

"""Chooses nnbench's own kernels for a case and a device."""

from nnbench.errors import Unsupported
from nnbench.kernels import lstm, pointwise, rows, window
from nnbench.kernels.builder import Binding, Builder
from nnbench.kernels.finish import weighted_finish
from nnbench.kernels.gemm import multiply
from nnbench.kernels.launch import Launch, Limits, Plan
from nnbench.kernels.product import conv_product, dense_product, matmul_product
from nnbench.ops import Conv, Dense, Depthwise, Elementwise, Lstm, Matmul, Norm, Op, Pool, Reshape, Resize, Softmax
from nnbench.ops.window import WindowOp


def plan(op: Op, limits: Limits) -> Plan:
    builder = Builder(op, limits)
    if isinstance(op, WindowOp):
        high, wide = (axis.before + axis.size + axis.after + axis.stride for axis in op.axes())
        builder.require_indexable("a padded image", high * wide * (op.channels if op.channels_last else 1))
    match op:
        case Conv() if op.groups == 1 or op.group_channels > 1:
            multiply(builder, conv_product(builder, op))
        case Conv() | Depthwise() | Pool():
            window.plan(builder, op)
        case Matmul():
            multiply(builder, matmul_product(op))
        case Dense():
            multiply(builder, dense_product(builder.tensors["x"], builder.tensors["w"], weighted_finish(builder, op)))
        case Softmax():
            rows.softmax(builder, op)
        case Norm():
            rows.norm(builder, op)
        case Elementwise():
            pointwise.stream(builder, op, op.fn)
        case Reshape():
            pointwise.reshape(builder, op)
        case Resize():
            pointwise.resize(builder, op)
        case Lstm():
            lstm.plan(builder, op)
        case _:
            raise Unsupported(f"nnbench has no kernel for {op.name}")
    return builder.plan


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

"""Kernels that fold a row and then rewrite it: softmax and normalisation."""

from nnbench.kernels.builder import Builder, bind
from nnbench.ops import Norm, Softmax

_PASSES = 3


def softmax(builder: Builder, op: Softmax) -> None:
    pixels = op.height * op.width
    # In NCHW a row's elements are an image apart, so a vector holds neighbouring rows instead.
    stride = 1 if op.channels_last else pixels
    width = builder.width(stride if stride > 1 else op.channels)
    rows, length = (
        (op.batch * pixels // width, op.channels) if stride > 1 else (op.batch * pixels, op.channels // width)
    )
    bindings = [bind(tensor, width) for tensor in builder.tensors.values()]
    sharers = builder.sharers(rows, length, interleaved=stride > 1, loops=_PASSES)
    builder.launch_teams("softmax", bindings, rows, sharers, length=length, stride=stride)
    builder.describe("three_pass", sharers=sharers, width=width)


def norm(builder: Builder, op: Norm) -> None:
    width = builder.width(op.channels)
    bindings = [bind(tensor, width) for tensor in builder.tensors.values()]
    sharers = builder.sharers(op.batch, op.channels // width, interleaved=False, loops=_PASSES)
    builder.launch_teams("norm", bindings, op.batch, sharers, length=op.channels // width)
    builder.describe("three_pass", sharers=sharers, width=width)

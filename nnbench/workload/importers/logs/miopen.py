"""The MIOpenDriver commands that MIOpen prints under MIOPEN_ENABLE_LOGGING_CMD=1."""

import re

from nnbench.support import schema
from nnbench.support.errors import Unsupported
from nnbench.workload.importers.fields import Fields, ignored
from nnbench.workload.importers.mapping import specs
from nnbench.workload.importers.mapping.specs import OpSpec

CALL = re.compile(r"MIOpenDriver(?:\.exe)? +(?P<call>(?P<kind>\w+) +-.*)")
SEARCH = "[LogCmdFind"
"""It marks a line that is the search for a call's kernel, and not the call."""
_FLAGS = {
    "n": ("batchsize", "100"),
    "c": ("in_channels", "3"),
    "H": ("in_h", "32"),
    "W": ("in_w", "32"),
    "k": ("out_channels", "32"),
    "y": ("fil_h", "3"),
    "x": ("fil_w", "3"),
    "p": ("pad_h", "0"),
    "q": ("pad_w", "0"),
    "u": ("conv_stride_h", "1"),
    "v": ("conv_stride_w", "1"),
    "l": ("dilation_h", "1"),
    "j": ("dilation_w", "1"),
    "g": ("group_count", "1"),
    "b": ("bias", "0"),
    "m": ("mode", "conv"),
    "z": ("pad_mode", "default"),
    "F": ("forw", "0"),
    "I": ("in_layout", "NCHW"),
    "_": ("spatial_dim", "2"),
    "!": ("in_d", "32"),
    "@": ("fil_d", "3"),
    "$": ("pad_d", "0"),
    "#": ("conv_stride_d", "1"),
    "^": ("dilation_d", "1"),
}
"""Each short flag has its long name and the driver's default."""
_IRRELEVANT = "-[tiVwSsC], --time, --iter, --verify, --wall, --solution, --search, --verification_cache"
"""These say how the driver times and checks a call, and which kernel it takes."""


def parse(call: str) -> OpSpec:
    kind, *words = call.split()
    if not kind.startswith("conv"):
        raise Unsupported("nnbench reads only MIOpen's convolutions")
    if len(words) % 2:
        raise ValueError("a flag has no value, so the line may have been cut short")
    given = Fields(dict(zip(words[::2], words[1::2], strict=True)))
    flags = {short: given.get(f"-{short}", given.get(f"--{long}", usual)) for short, (long, usual) in _FLAGS.items()}
    passes = schema.integer(flags["F"])  # a bit for each, where 0 means all
    if passes and not passes & 1:
        raise Unsupported("nnbench has only forward passes")
    if flags["m"] == "trans":
        raise Unsupported("nnbench reads no transposed convolutions")

    def by_axis(letters: str) -> tuple[str, ...]:
        return tuple(flags[each] for each in letters[flags["_"] != "3" :])

    values: specs.Values = {
        "batch": flags["n"],
        "channels": schema.integer(flags["c"], 1),
        **dict(zip(("width", "height", "depth"), by_axis("!HW")[::-1], strict=False)),
        "layout": flags["I"].replace("D", ""),
        "kernel": by_axis("@yx"),
        "stride": by_axis("#uv"),
        "dilation": by_axis("^lj"),
        "pad": flags["z"] if flags["z"] in ("same", "valid") else by_axis("$pq"),
        "bias": flags["b"] != "0",
    }
    spec = specs.convolution(values, schema.integer(flags["k"], 1), schema.integer(flags["g"], 1))
    spec.set_dtype(kind.removeprefix("conv") or "float32")
    alike = (f"{flag}={flags['I']}" for flag in ("-[fO]", "--fil_layout", "--out_layout"))
    spec.approximate(*ignored(given.unread(", ".join((_IRRELEVANT, *alike)))))
    return spec

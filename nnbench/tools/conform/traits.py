"""What a device has, and what its specification leaves to it."""

from dataclasses import dataclass, field
from typing import Any, cast

from nnbench.backends.compute.device import ComputeDevice
from nnbench.kernels.language import CUDA
from nnbench.tools.conform.cases import Conversion
from nnbench.tools.conform.scalars import DOUBLE, FLOAT, HALF, LONG, ULONG, Scalar


@dataclass(frozen=True)
class Traits:
    shader: bool = False
    """GLSL fixes neither the rounding of a floating-point result, nor signs of zero, infinities and NaNs."""
    missing_extensions: dict[Scalar, str] = field(default_factory=dict)
    flushes: frozenset[Scalar] = frozenset()
    truncates: frozenset[Scalar] = frozenset()
    """Types whose default rounding is toward zero."""
    embedded: bool = False

    def missing(self, conversion: Conversion) -> str:
        for scalar in (conversion.source, conversion.to):
            if scalar in self.missing_extensions and (scalar != HALF or conversion.function == "convert"):
                return f"the device lacks {self.missing_extensions[scalar]}"
        return ""

    def may_flush(self, conversion: Conversion, scalar: Scalar) -> bool:
        """Only the embedded profile lets `vload_half` and `vstore_half` flush a half."""
        return scalar in self.flushes and (scalar != HALF or conversion.function == "convert" or self.embedded)

    def rounding(self, conversion: Conversion) -> str:
        governing = conversion.to if conversion.function == "convert" else conversion.source
        return conversion.rounding or ("rte" if conversion.to.floating and governing not in self.truncates else "rtz")


def traits_of(device: ComputeDevice[Any, Any], ftz: bool) -> Traits:
    if device.limits.language.shader:
        return Traits(shader=True, flushes=frozenset((HALF, FLOAT)))
    if device.limits.language == CUDA:
        return Traits(flushes=frozenset([FLOAT] * ftz))
    import pyopencl as cl

    native: cl.Device = cast(Any, device).native  # OpenCL's, here or on a remote device
    extensions, embedded = native.extensions.split(), native.profile != "FULL_PROFILE"
    missing_extensions = {} if "cl_khr_fp64" in extensions else {DOUBLE: "cl_khr_fp64"}
    configs = {FLOAT: native.single_fp_config}
    if "cl_khr_fp16" in extensions:
        configs[HALF] = native.half_fp_config
    else:
        missing_extensions[HALF] = "cl_khr_fp16"
    if embedded and "cles_khr_int64" not in extensions:
        missing_extensions |= dict.fromkeys((LONG, ULONG), "cles_khr_int64")
    flushes = {scalar for scalar in (HALF, FLOAT) if not configs.get(scalar, 0) & cl.device_fp_config.DENORM}
    truncates = {scalar for scalar, config in configs.items() if not config & cl.device_fp_config.ROUND_TO_NEAREST}
    return Traits(
        False, missing_extensions, frozenset((HALF, FLOAT, DOUBLE) if ftz else flushes), frozenset(truncates), embedded
    )

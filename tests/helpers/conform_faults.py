"""Workers with planted faults, for the tests of `nnbench conform`."""

import os
import time
from dataclasses import replace
from pathlib import Path

from nnbench.runner.workers.service import Service
from nnbench.tools.conform import service
from nnbench.tools.conform.batch import kernel
from nnbench.tools.conform.scalars import DOUBLE, ULONG
from nnbench.tools.conform.traits import traits_of

FAULTS = {
    "convert_int_rte(": "(int)round(x)",
    "convert_char_sat_rte(": "(char)convert_int_sat_rte(x)",
    "convert_double(": "((x) == 0 ? 0.0 : (double)(x))",
    "convert_float(": "(float)(double)(x)",
    "convert_short_rtp(": "not_declared",
    "convert_short_rtn(": "(*(volatile __global short*)(size_t)which = 1)",
}


def faulty_kernel(*arguments):
    launch = kernel(*arguments)
    source = launch.source.replace("((__global uchar4*)ys)[i] =", "(void)")
    for index, (call, fault) in enumerate(FAULTS.items()):
        source = f"#define FAULT{index}(x) {fault}\n" + source.replace(call, f"FAULT{index}(")
    return replace(launch, source=source)


def traits_without_ulong(*arguments):
    traits = traits_of(*arguments)
    assert DOUBLE not in traits.missing_extensions
    return replace(traits, missing_extensions={ULONG: "cles_khr_int64"})


class Planted(service.ConformService):
    """Spoils the scalar form of some conversions. The device has no `ulong`."""

    def __init__(self, send):
        super().__init__(send)
        service.kernel, service.traits_of = faulty_kernel, traits_without_ulong


class Driverless(Service):
    """Hangs on width 2. Only as many can open the device as its name says."""

    def open(self, device, config):
        for seat in range(int(device.name)):
            try:
                return Path(f"seat{seat}").touch(exist_ok=False)
            except FileExistsError:
                continue
        raise RuntimeError("busy")

    def say(self, text):
        print(text, flush=True)

    def answer(self, width):
        if width == 2:
            time.sleep(600)
        return os.getpid()

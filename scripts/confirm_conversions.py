"""Repeats each OpenCL mismatch in a CSV of `nnbench conform` with a one-statement kernel, and no code of nnbench.

Usage: python scripts/confirm_conversions.py RESULTS.csv

Each row's first bad input, and its first bad NaN, is put in every lane. It is confirmed if a lane gives what the row
says that the device gave. The exit status is 1 if one does not.
"""

import csv
import re
import sys
import warnings
from functools import cache

import numpy as np
import pyopencl as cl

NAME = re.compile(r"(vstorea?_half|[a-z]+)((?:_sat)?(?:_rt[enpz])?)_([a-z]+)")


@cache
def context_of(name: str, driver: str) -> cl.Context:
    for platform in cl.get_platforms():
        for device in platform.get_devices() if driver.startswith(platform.name) else ():
            if (device.name.strip(), f"{platform.name} {device.driver_version}") == (name, driver):
                return cl.Context([device])
    sys.exit(f"this machine has no {name} with {driver}; run this where the CSV was written")


def kernel(case: str, width: int) -> str:
    parts = NAME.fullmatch(case)
    assert parts, case
    to, suffix, source = parts.groups()
    n = width if width > 1 else ""
    x = f"vload{n}(0, x)" if n else "*x"
    if to.startswith("vstore"):
        to, statement = "half", f"{to}{n}{suffix}({x}, 0, y)"
    else:
        y = f"convert_{to}{n}{suffix}({x})" if width else x
        to, y = ("float", f"{case}{n}(0, x)") if to.startswith("vload") else (to, y)
        statement = f"vstore{n}({y}, 0, y)" if n else f"*y = {y}"
    extensions = ["fp64"] * ("double" in case) + ["fp16"] * ("half" in case and not case.startswith("v"))
    pragmas = "".join(f"#pragma OPENCL EXTENSION cl_khr_{each} : enable\n" for each in extensions)
    return f"{pragmas}__kernel void one(__global const {source}* x, __global {to}* y) {{ {statement}; }}"


def lanes(row: dict[str, str], given: str, reported: str) -> list[str]:
    context, width = context_of(row["device"], row["driver"]), int(row["vector_width"])
    x, y = (np.full(max(1, width), int(text, 16), f"uint{4 * len(text) - 8}") for text in (given, reported))
    y = ~y
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    buffers = [cl.Buffer(context, flags, hostbuf=each) for each in (x, y)]
    options = ["-cl-denorms-are-zero"] if row["ftz"] == "True" else []
    program, queue = cl.Program(context, kernel(row["case"], width)).build(options), cl.CommandQueue(context)
    cl.Kernel(program, "one")(queue, (1,), (1,), *buffers)
    cl.enqueue_copy(queue, y, buffers[1])
    return [f"0x{each:0{len(reported) - 2}x}" for each in dict.fromkeys(y.tolist())]


def main(path: str) -> int:
    warnings.simplefilter("ignore", cl.CompilerWarning)
    with open(path, encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["backend"] == "opencl"]
    outcomes = []
    for row in rows:
        claims = (
            (row["first_bad_input"], row["expected"], row["actual"]),
            (row["first_bad_nan"], "0", row["nan_actual"]),
        )
        for given, expected, reported in (claim for claim in claims if claim[0]):
            results = lanes(row, given, reported)
            outcomes.append(reported in results)
            verdict = "confirmed" if outcomes[-1] else f"NOT CONFIRMED (the CSV has {reported})"
            print(f"{verdict}: {given} gives {', '.join(results)}; expected {expected}; on {row['driver']}")
            print("    " + kernel(row["case"], int(row["vector_width"])).splitlines()[-1], flush=True)
    print(f"{sum(outcomes)} of {len(outcomes)} confirmed")
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)

"""What a device is and has, from what its agent can read there."""

import re
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from nnbench.backends.remote.transport.toolchain import is_arm
from nnbench.support import cores, host
from nnbench.support.host import Machine

if TYPE_CHECKING:
    from nnbench.backends.remote.transport.connection import Agent

_CPUINFO, _MEMINFO = "/proc/cpuinfo", "/proc/meminfo"
_BOARD, _KERNEL = "/proc/device-tree/model", "/proc/sys/kernel/arch"
_CACHES = "/sys/devices/system/cpu/cpu[0-9]*/cache/index*"
_PROPERTIES = ("ro.product.model", "ro.serialno", "ro.soc.model", "ro.board.platform", "ro.build.version.release")
_MOST_NAME = 100


def machine(agent: "Agent") -> Machine:
    reply = agent.call("describe")
    name, release, chip = reply.text(), reply.text(), reply.text()
    usable = tuple(reply.each(lambda: reply.integer(0, 4095))) or (0,)
    of_caches = f"{_CACHES}/size", f"{_CACHES}/shared_cpu_list"
    files = agent.read_files(_CPUINFO, _MEMINFO, _BOARD, _KERNEL, *of_caches, *cores.FILES)
    named = re.search(r"^(?:model name|Hardware)\s*: *(.+)", files.get(_CPUINFO, ""), re.MULTILINE)
    cpu, system = files.get(_BOARD) or (named[1] if named else chip), "Linux"
    if agent.platform.android:  # where every device is named localhost
        model, serial, soc, board, version = (agent.call("property", each).text() for each in _PROPERTIES)
        name, cpu = "-".join(f"{model} {serial or agent.address.name}".split()), soc or board or cpu
        system = f"Android-{version}"
    emulated = bool(agent.address.emulator) or is_arm(files.get(_KERNEL, chip)) != is_arm(chip)
    if emulated:
        name, cpu = f"{name}-emulated-{agent.platform.architecture}", f"emulated {agent.platform.architecture}"
    caches = (
        (PurePosixPath(path).parent.name, files.get(path.replace("/size", "/shared_cpu_list"), ""), text)
        for path, text in files.items()
        if path.endswith("/size")
    )
    return Machine(
        name=name[:_MOST_NAME],
        platform=f"{system}-{release}-{agent.platform.architecture}"[:_MOST_NAME],
        cpu=cpu[:_MOST_NAME],
        cpus=len(usable),
        memory_bytes=host.listed_bytes(files.get(_MEMINFO, ""), "MemTotal"),
        cache_bytes=host.total_cache(caches),
        emulated=emulated,
        cores=usable,
        little=cores.little_on_linux(usable, files),
    )

"""A real Dask scheduler and real workers, on loopback."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

from nnbench.backends.registry import BACKENDS
from nnbench.runner.workers import survey

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
_IDLE = {
    f"DASK_DISTRIBUTED__{key}__INTERVAL": "10s" for key in ("ADMIN__TICK", "ADMIN__SYSTEM_MONITOR", "WORKER__PROFILE")
} | {"DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "10s", "DASK_DISTRIBUTED__ADMIN__TICK__LIMIT": "60s"}
"""Spares the CPU that Dask's processes use to watch themselves."""


class Farm:
    def __init__(self, folder, *arguments, **variables):
        self.folder, self._processes = folder, []
        self._variables = {"DASK_NNBENCH__LOCK": str(folder / "lock"), "TMPDIR": str(folder), **variables}
        self._variables |= _IDLE
        self._variables["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), os.getenv("PYTHONPATH", "")])
        self.scheduler, found = self._start(r"Scheduler at: +(\S+)", ["scheduler", "--port", "0", *arguments], {})
        self.address = found[1]

    def worker(self, host, *arguments, **variables):
        command = ["worker", self.address, "--no-nanny", "--death-timeout", "60", *arguments]
        return self._start("Registered to", command, {"DASK_NNBENCH__HOST": host, **variables})[0]

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()

    def _start(self, ready, arguments, variables):
        log = self.folder / f"{len(self._processes)}.log"
        command = [sys.executable, "-m", f"distributed.cli.dask_{arguments[0]}", *arguments[1:], *LOOPBACK]
        with log.open("w") as file:
            env = os.environ | self._variables | variables
            self._processes.append(process := subprocess.Popen(command, stderr=file, cwd=self.folder, env=env))
        while not (found := re.search(ready, log.read_text())):
            assert process.poll() is None, log.read_text()
            time.sleep(0.02)
        return process, found


def survey_two_backends(tell):
    """For a host to run, since loading every backend takes seconds."""
    survey.reachable = lambda *_: {name: BACKENDS[name] for name in ("numpy", "program")}
    return survey.survey(print)

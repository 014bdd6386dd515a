"""Runs that a test starts, watches and cuts short."""

import json
import signal
import subprocess
import time
from pathlib import Path

import psutil
from support import COMMAND

CASES = [{"name": f"case{m}", "op": "matmul", "m": m, "n": 8, "k": 8} for m in range(1, 9)]
SLOW = "rounds: 2\nwarmup: 0\nmin_time: 0.15\nmax_time: 0.15\n"


def rounds(path="r.jsonl"):
    text = Path(path).read_text() if Path(path).exists() else ""
    records = [json.loads(line) for line in text[: text.rfind("\n") + 1].splitlines()]
    return [record for record in records if record["type"] == "round"]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def start(arguments):
    def hear_interrupts():  # a shell's background jobs ignore SIGINT, and nohup's ignore SIGHUP
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    return subprocess.Popen(
        [*COMMAND, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, preexec_fn=hear_interrupts
    )

"""What nnbench asks of the machine that it runs on."""

import subprocess
import sys
import textwrap

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells which threads are running")
def test_settling_sleeps_only_while_another_thread_runs():
    code = """
        import hashlib, threading, time
        from nnbench.support import host

        sleeps, sleep = [], time.sleep
        time.sleep = lambda seconds: (sleeps.append(seconds), sleep(seconds))
        host.settle()
        assert not sleeps
        threading.Thread(target=hashlib.pbkdf2_hmac, args=("sha256", b"", b"", 10**9), daemon=True).start()
        sleep(0.2)
        host.settle()
        assert sleeps
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], check=True)

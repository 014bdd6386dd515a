"""Lets the first Ctrl-C stop the work, and keeps a second from cutting short the saving that follows."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_GRACE_SECONDS = 30.0


@contextmanager
def interrupted_once(*names: str) -> Iterator[None]:
    """Each named signal raises KeyboardInterrupt, unless it is ignored, as under `nohup`, or handled already."""
    ignored_until = 0.0

    def handle(*_: object) -> None:
        nonlocal ignored_until
        if time.monotonic() >= ignored_until:
            ignored_until = time.monotonic() + _GRACE_SECONDS
            raise KeyboardInterrupt

    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    usual = signal.SIG_DFL, signal.default_int_handler
    ours = numbers if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.signal(number, handle) for number in ours if signal.getsignal(number) in usual}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

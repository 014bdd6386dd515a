"""The child process's side of the pipe. It answers the parent's calls to a service until the pipe closes."""

import ctypes
import gc
import itertools
import os
import pkgutil
import queue
import threading
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from nnbench.problems.user_code import CodeFault
from nnbench.runner.workers.messages import MAILBOXES, SharedMemoryMailbox, receive, send
from nnbench.support import host
from nnbench.support.errors import CompileError, Crashed, Disconnected, Unavailable, Unsupported, WrongOutput


def main(service_name: str) -> None:
    host.die_with_parent()  # elsewhere than Linux, the pipe's closing ends a worker whose parent died
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # whatever a driver or kernel prints must stay out of the replies
    inbox, outbox = map(SharedMemoryMailbox.at, os.environ.pop(MAILBOXES, ":").split(":"))
    served = pkgutil.resolve_name(service_name)  # before the reader starts, since unpickling imports modules too
    calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=receive, args=(requests, calls, lambda: os._exit(0), inbox), daemon=True).start()

    def reply(kind: str, value: object) -> None:
        send(replies, (kind, value), outbox)

    service = served(partial(reply, "alive"))
    for number in itertools.count():
        name, arguments, keywords = calls.get()
        kind, value = _answer(partial(getattr(service, name), *arguments, **keywords))
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)  # a kernel's printf
        reply(kind, value)
        del value
        if number == 0:
            gc.freeze()  # or each full collection would walk through all that has been imported
            gc.enable()


def _answer(call: Callable[[], object]) -> tuple[str, object]:
    try:
        return "ok", call()
    except (Unsupported, Unavailable) as error:
        return "unsupported", str(error)
    except CompileError as error:
        return "compile_error", str(error)
    except Crashed as error:
        return "crashed", str(error)
    except Disconnected as error:
        return "disconnected", str(error)
    except WrongOutput as error:
        return "wrong", str(error)
    except CodeFault as error:
        traceback.print_exception(error.__cause__)
        return "run_error", str(error)
    except Exception as error:  # each driver's bindings have exceptions of their own
        traceback.print_exc()
        return "run_error", f"{type(error).__name__}: {error}".removesuffix(": ")

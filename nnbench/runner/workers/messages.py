"""The messages between a parent and its worker. They cross a pipe, and their arrays lie in shared memory."""

import io
import os
import pickle
import queue
import traceback
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, Any, Self

import numpy as np

from nnbench.tensors.array_api import as_bits

MAILBOXES = "_NNBENCH_MAILBOXES"
"""This variable tells a worker the paths of its inbox and its outbox."""
_MOST_BYTES = 2**28
"""A mailbox keeps the memory that it has once needed, which is what makes it quick."""
_ADDED_TYPE = 2
_FULL, _FREE = b"\0", b"\1"


class SharedMemoryMailbox:
    """Memory that two processes share on Linux. Its first byte says whether the receiver is ready for more."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self.path = descriptor, f"/proc/{os.getpid()}/fd/{descriptor}"
        weakref.finalize(self, os.close, descriptor)

    @classmethod
    def new(cls) -> Self | None:
        with suppress(AttributeError, OSError):
            return cls(os.memfd_create("nnbench"))
        return None

    @classmethod
    def at(cls, path: str) -> Self | None:
        with suppress(OSError):
            return cls(os.open(path, os.O_RDWR))
        return None

    def put(self, arrays: Sequence[memoryview]) -> bool:
        """Returns false if they must cross the pipe instead."""
        if not 0 < (size := sum(each.nbytes for each in arrays)) <= _MOST_BYTES:
            return False
        with suppress(OSError):
            return (
                os.pread(self._descriptor, 1, 0) == _FREE and os.pwritev(self._descriptor, [_FULL, *arrays], 0) > size
            )
        return False

    def take(self, arrays: Sequence[memoryview]) -> None:
        os.preadv(self._descriptor, arrays, 1)
        self.free()

    def free(self) -> None:
        os.pwrite(self._descriptor, _FREE, 0)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """NumPy would copy an array of ml_dtypes' into the pickle."""
        if type(value) is np.ndarray and value.dtype.isbuiltin == _ADDED_TYPE:
            return np.ndarray.view, (as_bits(value), value.dtype)
        return NotImplemented


def send(pipe: IO[bytes], message: object, mailbox: SharedMemoryMailbox | None = None) -> None:
    """The arrays' bytes travel apart from the pickle, so that they are not copied into it and out again."""
    buffers: list[pickle.PickleBuffer] = []
    _Pickler(pickled := io.BytesIO(), pickle.HIGHEST_PROTOCOL, buffer_callback=buffers.append).dump(message)
    arrays = [each.raw() for each in buffers]
    posted = bool(mailbox and mailbox.put(arrays))
    pickle.dump((pickled.getvalue(), [each.nbytes for each in arrays], posted), pipe)
    pipe.writelines(() if posted else arrays)
    pipe.flush()


def receive(
    pipe: io.BufferedReader,
    messages: "queue.SimpleQueue[Any]",
    at_end: Callable[[], object],
    mailbox: SharedMemoryMailbox | None = None,
) -> None:
    """For a thread: move messages from a pipe to a queue, so that a reader can wait with a time-out."""
    try:
        with pipe:
            if mailbox:
                mailbox.free()
            while True:
                messages.put(_next_message(pipe, mailbox))
    except (EOFError, OSError, ValueError, pickle.UnpicklingError):
        at_end()
    except Exception:  # a message could not be loaded, and its sender must not be left waiting
        traceback.print_exc()
        at_end()


def _next_message(pipe: io.BufferedReader, mailbox: SharedMemoryMailbox | None) -> object:
    pickled, sizes, posted = pickle.load(pipe)
    arrays = [np.empty(size, np.uint8).data for size in sizes]  # NumPy asks for huge pages, which are quick to fill
    if posted and mailbox:
        mailbox.take(arrays)
    elif any(pipe.readinto(each) < each.nbytes for each in arrays):
        raise EOFError
    return pickle.loads(pickled, buffers=arrays)

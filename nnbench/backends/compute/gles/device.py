"""An open OpenGL ES device: storage buffers, compute programs and timer queries."""

import ctypes
import time
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from OpenGL import GLES3 as gl

from nnbench.backends.base import GUARD_BYTES
from nnbench.backends.common import quirks
from nnbench.backends.common.packages import how_to_get
from nnbench.backends.compute.gles import context, traits
from nnbench.backends.compute.program import Call
from nnbench.backends.compute.queued import QueuedDevice
from nnbench.kernels.launch import Launch, Triple
from nnbench.measure.sampling import Span
from nnbench.support.device import Device
from nnbench.support.errors import CompileError, Unavailable
from nnbench.tensors.tensor import Array

_STORAGE = gl.GL_SHADER_STORAGE_BUFFER
_TIME_ELAPSED, _GPU_DISJOINT = 0x88BF, 0x8FBB  # EXT_disjoint_timer_query
_WAIT_NANOSECONDS = 10**9


class GlesBuffer(NamedTuple):
    name: int
    nbytes: int


@cache
def _displays() -> list[tuple[Any, tuple[str, str]]]:
    """Lists each display that has ES 3.1, with its renderer and version."""
    found = []
    for display in context.displays():
        if made := context.make_current(display):
            found.append((display, (_text(gl.GL_RENDERER), _text(gl.GL_VERSION))))
            context.destroy(display, made)
    return found


def _text(key: int) -> str:
    return str(gl.glGetString(key).decode())


def _integer(key: int) -> int:
    value = (ctypes.c_int64 * 1)()
    gl.glGetInteger64v(key, value)
    return int(value[0])


def _triple(key: int) -> Triple:
    values = [(ctypes.c_int32 * 1)() for _ in range(3)]
    for axis, value in enumerate(values):
        gl.glGetIntegeri_v(key, axis, value)
    return values[0][0], values[1][0], values[2][0]


def _raise_errors(doing: str) -> None:
    if error := gl.glGetError():
        raise RuntimeError(f"OpenGL ES error {error:#06x} while {doing}")


class Gles(QueuedDevice[GlesBuffer, int]):
    name, repro = "gles", traits.REPRO
    thread_variables = (quirks.MESA_THREAD_VARIABLE,)

    @classmethod
    def devices(cls) -> list[Device]:
        if not _displays():
            raise Unavailable(f"no OpenGL ES 3.1 driver; install your GPU's, or Mesa's ({how_to_get('gles driver')})")
        return traits.described(cls.name, (names for _, names in _displays()))

    def __init__(self, device: Device) -> None:
        if not context.make_current(_displays()[device.index][0]):
            raise RuntimeError("EGL refused a context")
        self.limits = traits.limits_of(device, _text(gl.GL_VENDOR), _integer, _triple)
        gl.glGetError()  # from a driver that does not know one of those queries
        self._query = 0
        if "GL_EXT_disjoint_timer_query" in _text(gl.GL_EXTENSIONS).split():
            self._query = int(np.ravel(gl.glGenQueries(1))[0])
            self._result = context.extension(
                "glGetQueryObjectui64vEXT", None, ctypes.c_uint, ctypes.c_uint, ctypes.c_void_p
            )
        _raise_errors("opening the device")

    def allocate(self, nbytes: int) -> GlesBuffer:
        name = int(gl.glGenBuffers(1))
        gl.glBindBuffer(_STORAGE, name)
        gl.glBufferData(_STORAGE, nbytes, None, gl.GL_STATIC_DRAW)
        _raise_errors("allocating")
        return GlesBuffer(name, nbytes)

    def write(self, buffer: GlesBuffer, offset: int, data: Array) -> None:
        gl.glMemoryBarrier(gl.GL_BUFFER_UPDATE_BARRIER_BIT)
        gl.glBindBuffer(_STORAGE, buffer.name)
        gl.glBufferSubData(_STORAGE, offset, data.nbytes, data)
        gl.glFinish()
        _raise_errors("uploading")

    def read(self, buffer: GlesBuffer, offset: int, nbytes: int) -> Array:
        """It reads a copy, since a driver may move a mapped buffer into the host's memory, and leave it there."""
        data, staging = np.empty(nbytes, np.uint8), int(gl.glGenBuffers(1))
        gl.glMemoryBarrier(gl.GL_BUFFER_UPDATE_BARRIER_BIT)
        gl.glBindBuffer(gl.GL_COPY_READ_BUFFER, buffer.name)
        gl.glBindBuffer(gl.GL_COPY_WRITE_BUFFER, staging)
        gl.glBufferData(gl.GL_COPY_WRITE_BUFFER, nbytes, None, gl.GL_STREAM_READ)
        gl.glCopyBufferSubData(gl.GL_COPY_READ_BUFFER, gl.GL_COPY_WRITE_BUFFER, offset, 0, nbytes)
        mapped = gl.glMapBufferRange(gl.GL_COPY_WRITE_BUFFER, 0, nbytes, gl.GL_MAP_READ_BIT)
        if not mapped:
            raise RuntimeError(f"OpenGL ES error {gl.glGetError():#06x} while downloading")
        ctypes.memmove(data.ctypes.data, mapped, nbytes)
        gl.glUnmapBuffer(gl.GL_COPY_WRITE_BUFFER)
        gl.glDeleteBuffers(1, [staging])
        return data

    def compile(self, launch: Launch) -> tuple[int, str]:
        program = gl.glCreateShaderProgramv(gl.GL_COMPUTE_SHADER, 1, [launch.source])
        log = (gl.glGetProgramInfoLog(program) or b"").decode(errors="replace")
        if not gl.glGetProgramiv(program, gl.GL_LINK_STATUS):
            gl.glDeleteProgram(program)
            raise CompileError(log)
        return program, log.strip()

    def launch(self, calls: Sequence[Call], count: int) -> Span:
        start = time.perf_counter()
        self._timed(calls, count)
        return self._span(start)

    def launch_behind(self, hold: Call, calls: Sequence[Call], count: int) -> tuple[Span, bool]:
        self._dispatch([hold], 1)
        holding = gl.glFenceSync(gl.GL_SYNC_GPU_COMMANDS_COMPLETE, 0)
        gl.glFlush()
        self._timed(calls, count)
        held = gl.glClientWaitSync(holding, 0, 0) == gl.GL_TIMEOUT_EXPIRED
        while gl.glClientWaitSync(holding, 0, _WAIT_NANOSECONDS) == gl.GL_TIMEOUT_EXPIRED:
            pass
        span = self._span(time.perf_counter())
        gl.glDeleteSync(holding)
        return span, held

    def release(self, buffers: Sequence[GlesBuffer], kernels: Sequence[int]) -> None:
        gl.glUseProgram(0)
        for kernel in kernels:
            gl.glDeleteProgram(kernel)
        gl.glDeleteBuffers(len(buffers), [buffer.name for buffer in buffers])

    def _timed(self, calls: Sequence[Call], count: int) -> None:
        if self._query:
            gl.glBeginQuery(_TIME_ELAPSED, self._query)
        self._dispatch(calls, count)
        if self._query:
            gl.glEndQuery(_TIME_ELAPSED)
        gl.glFlush()

    def _dispatch(self, calls: Sequence[Call], count: int) -> None:
        bound = None
        for launch, program, buffers in (call for _ in range(count) for call in calls):
            if (program, buffers) != bound:
                gl.glUseProgram(program)
                for binding, buffer in enumerate(buffers):
                    gl.glBindBufferRange(_STORAGE, binding, buffer.name, GUARD_BYTES, buffer.nbytes - GUARD_BYTES)
                bound = program, buffers
            if launch.step is not None:
                gl.glUniform1i(0, launch.step)
            gl.glDispatchCompute(*launch.groups)
            gl.glMemoryBarrier(gl.GL_SHADER_STORAGE_BARRIER_BIT)

    def _span(self, start: float) -> Span:
        gl.glFinish()
        wall = time.perf_counter() - start
        _raise_errors("running")
        if not self._query:
            return Span(wall, None)
        nanoseconds = ctypes.c_uint64()
        self._result(self._query, gl.GL_QUERY_RESULT, ctypes.byref(nanoseconds))
        # After a disjoint event, such as a change of clocks, the reading is void; zero fails the timer's check.
        return Span(wall, 0.0 if _integer(_GPU_DISJOINT) else nanoseconds.value * 1e-9)

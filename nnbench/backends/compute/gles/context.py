"""Finds EGL's devices, and makes an ES context with no window on one."""

import ctypes
from typing import Any

from OpenGL import EGL

_PLATFORM_DEVICE = 0x313F
_OPENGL_ES3_BIT = 0x40
_MOST_DEVICES = 64


def extension(name: str, result: Any, *arguments: Any) -> Any:
    """Returns a function that only the driver exports, or None."""
    address = ctypes.cast(EGL.eglGetProcAddress(name.encode()) or 0, ctypes.c_void_p).value
    return ctypes.CFUNCTYPE(result, *arguments)(address) if address else None


def displays() -> list[Any]:
    """Returns one display for each device, or the default one of an EGL that cannot list devices."""
    query = extension("eglQueryDevicesEXT", ctypes.c_uint, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    display = extension("eglGetPlatformDisplayEXT", ctypes.c_void_p, ctypes.c_uint, ctypes.c_void_p, ctypes.c_void_p)
    handles, count = (ctypes.c_void_p * _MOST_DEVICES)(), ctypes.c_int()
    if not (query and display and query(_MOST_DEVICES, handles, ctypes.byref(count))):
        return [EGL.eglGetDisplay(EGL.EGL_DEFAULT_DISPLAY)]
    return [ctypes.cast(display(_PLATFORM_DEVICE, handle, None), EGL.EGLDisplay) for handle in handles[: count.value]]


def make_current(display: Any) -> Any:
    """Returns the new context, or None if the display has no ES 3.1."""
    config, count = EGL.EGLConfig(), EGL.EGLint()
    wanted = _attributes(EGL.EGL_RENDERABLE_TYPE, _OPENGL_ES3_BIT, EGL.EGL_SURFACE_TYPE, 0)
    if not (
        EGL.eglInitialize(display, None, None)
        and EGL.eglBindAPI(EGL.EGL_OPENGL_ES_API)
        and EGL.eglChooseConfig(display, wanted, ctypes.pointer(config), 1, ctypes.pointer(count))
        and count.value
    ):
        return None
    version = _attributes(EGL.EGL_CONTEXT_MAJOR_VERSION, 3, EGL.EGL_CONTEXT_MINOR_VERSION, 1)
    context = EGL.eglCreateContext(display, config, EGL.EGL_NO_CONTEXT, version)
    return context if context and EGL.eglMakeCurrent(display, EGL.EGL_NO_SURFACE, EGL.EGL_NO_SURFACE, context) else None


def destroy(display: Any, context: Any) -> None:
    EGL.eglMakeCurrent(display, EGL.EGL_NO_SURFACE, EGL.EGL_NO_SURFACE, EGL.EGL_NO_CONTEXT)
    EGL.eglDestroyContext(display, context)


def _attributes(*values: int) -> Any:
    return (EGL.EGLint * (len(values) + 1))(*values, EGL.EGL_NONE)

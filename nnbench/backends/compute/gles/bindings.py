"""Loads the device with PyOpenGL set up for it."""

import os

import OpenGL

# PyOpenGL reads these as its modules load. The device checks for errors itself, outside what is timed.
os.environ["PYOPENGL_PLATFORM"] = "egl"
OpenGL.ERROR_CHECKING = OpenGL.ERROR_LOGGING = False

try:
    from nnbench.backends.compute.gles.device import Gles
except AttributeError as error:  # which is how PyOpenGL reports a library that it cannot find
    raise ImportError("PyOpenGL found no EGL and OpenGL ES libraries") from error

__all__ = ["Gles"]

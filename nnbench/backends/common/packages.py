"""How to get what a backend needs from outside Python, on the system that nnbench is running on."""

import platform
import sys
from contextlib import suppress

_SYSTEMS = ("debian", "fedora", "arch", "darwin", "win32")
_COMMANDS = ("apt install", "dnf install", "pacman -S", "brew install", "install")
_SDK = "the Vulkan SDK"
_PACKAGES = {
    "pocl": ("pocl-opencl-icd", "pocl", "pocl", "pocl", "Intel's CPU runtime for OpenCL"),
    "ld": ("binutils", "binutils", "binutils", "", ""),
    "vulkan loader": ("libvulkan1", "vulkan-loader", "vulkan-icd-loader", "vulkan-loader molten-vk", _SDK),
    "vulkan driver": ("mesa-vulkan-drivers", "mesa-vulkan-drivers", "vulkan-swrast", "molten-vk", ""),
    "glslang": ("glslang-tools", "glslang", "glslang", "glslang", _SDK),
    "validation layers": (
        *("vulkan-validationlayers", "vulkan-validation-layers", "vulkan-validation-layers"),
        *("vulkan-validationlayers", _SDK),
    ),
    "gles libraries": ("libegl1 libgles2", "libglvnd-egl libglvnd-gles", "libglvnd", "", ""),
    "gles driver": ("libegl-mesa0", "mesa-libEGL mesa-dri-drivers", "mesa", "", ""),
    "clblast": ("libclblast1", "clblast", "clblast", "clblast", ""),
    "oclgrind": ("oclgrind", "", "", "oclgrind", ""),
}


def how_to_get(what: str) -> str:
    """Returns a command such as `apt install glslang-tools`, or Debian's name where this system has no package."""
    own = [sys.platform]
    with suppress(OSError):
        release = platform.freedesktop_os_release()
        own += [release["ID"], *release.get("ID_LIKE", "").split()]
    for system, command, package in zip(_SYSTEMS, _COMMANDS, _PACKAGES[what], strict=True):
        if system in own and package:
            return f"{command} {package}"
    return f"Debian's package is {_PACKAGES[what][0]}"

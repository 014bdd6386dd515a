"""Finds the user's libraries, and calls their functions."""

import ctypes
import os
import shutil
import sys
from collections import deque
from functools import cache
from pathlib import Path
from typing import Any

from nnbench.backends.libraries.ggml import signatures
from nnbench.support.errors import Unavailable, Unsupported

HOW = "install llama.cpp (conda install -c conda-forge llama.cpp), or name its folder with --ggml-root"
_FILE = {"win32": "{}.dll", "darwin": "lib{}.dylib"}.get(sys.platform, "lib{}.so")
_FOLDERS = ("", "lib", "lib64", "bin", "build/bin", "Library/bin")
_LOG = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)
_ERROR = 4


class Bindings:
    """Its attributes are the functions in `signatures`, under their C names."""

    def __init__(self, folder: Path) -> None:
        self.errors = deque[str](maxlen=2)
        """It holds the last errors that the libraries logged."""
        self._logger = _LOG(self._log)
        paths = (folder / _FILE.format(name) for name in ("ggml-base", "ggml", "llama"))
        try:
            self._libraries = [ctypes.CDLL(str(each)) for each in paths if each.exists()]
        except OSError as error:
            raise Unavailable(f"{error}; {HOW}") from None
        (self.llama_log_set if self.has("llama_log_set") else self.ggml_log_set)(self._logger, None)
        for each in (folder, folder.with_name("bin")):  # with no path, ggml would also load from the working folder
            if not self.ggml_backend_dev_by_type(0):
                self.ggml_backend_load_all_from_path(os.fsencode(each))

    def has(self, name: str) -> bool:
        return any(hasattr(each, name) for each in self._libraries)

    def __getattr__(self, name: str) -> Any:
        if not (library := next((each for each in self._libraries if hasattr(each, name)), None)):
            raise Unsupported(f"this build of llama.cpp has no {name}")
        vars(self)[name] = function = signatures.prototype(name)((name, library))
        return function

    def extension(self, device: int, name: str) -> Any:
        """Returns a function that only some devices have, or None."""
        address = self.ggml_backend_reg_get_proc_address(self.ggml_backend_dev_backend_reg(device), name.encode())
        return signatures.prototype(name)(address) if address else None

    def _log(self, level: int, text: bytes, _: int) -> None:
        if level == _ERROR:
            self.errors.append(text.decode(errors="replace").strip())


@cache
def load(root: str) -> Bindings:
    """With no root, it looks beside the `llama-bench` on the PATH, and then in this Python's environment."""
    tool = shutil.which("llama-bench")
    tops = [Path(root)] if root else [*(Path(tool).resolve().parents[:2] if tool else ()), Path(sys.prefix)]
    for folder in (top.absolute() / each for top in tops for each in _FOLDERS):
        if (folder / _FILE.format("ggml")).exists():
            return Bindings(folder)
    raise Unavailable(f"there is no {_FILE.format('ggml')}{f' in {root}' * bool(root)}; {HOW}")

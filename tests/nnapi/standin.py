"""Builds the stand-in, once in a run of the tests."""

import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from support import missing

NAME = "libneuralnetworks.so"


def compiled(source, folder):
    if sys.platform != "linux" or not shutil.which("g++"):
        missing("g++ on Linux")
    flags = ["-std=c++17", "-O1", "-Wall", "-shared", "-fPIC", f"-Wl,-soname,{NAME}"]
    subprocess.run(["g++", *flags, source, "-o", Path(folder, NAME)], check=True, timeout=300)
    return Path(folder, NAME).resolve()


@cache
def library():
    return compiled(Path(__file__).with_name("library.cpp"), tempfile.mkdtemp(prefix="nnapi-"))

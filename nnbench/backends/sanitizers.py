"""The tools that `--sanitize` runs a worker under, and how to read what they print."""

import re
import shutil
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, NamedTuple

from nnbench.backends.common.packages import how_to_get
from nnbench.support.device import Device
from nnbench.support.errors import InputError


class Watch(NamedTuple):
    """It says how to start one worker."""

    command: tuple[str, ...]
    """It goes before the worker's own."""
    variables: dict[str, str]


class Sanitizer(ABC):
    name: ClassVar[str]
    missing: ClassVar[str]
    """It is the message for a tool that is not installed."""
    device: ClassVar[str] = ""
    """It is part of the name of the device that it simulates, if it takes the place of the drivers."""

    def covers(self, device: Device) -> bool:
        return True

    @abstractmethod
    def watches(self) -> list[Watch]:
        """A case is run once under each. Raises InputError if the tool is missing."""

    @abstractmethod
    def report(self, printed: str) -> str:
        """Returns the first fault in what a worker printed, on one line, or an empty string."""


class Oclgrind(Sanitizer):
    name, device = "Oclgrind", "oclgrind"
    missing = f"--sanitize needs Oclgrind for OpenCL; install it ({how_to_get('oclgrind')})"
    _FAULT = re.compile(
        r"^((?:Read-write|Write-write) data race|Invalid \w+|Unaligned|Work-group divergence|Index \(\d+\) exceeds).*",
        re.M,
    )
    _LINE = re.compile(r"At line (\d+)(?: \(column \d+\))? of (?:input\.cl|\S+):")

    def watches(self) -> list[Watch]:
        program = shutil.which("oclgrind")
        prefix = Path(program).resolve().parent.parent if program else None
        patterns = (
            "lib*/oclgrind/liboclgrind-rt-icd.*",
            "lib*/*/oclgrind/liboclgrind-rt-icd.*",
            "lib*/liboclgrind-rt-icd.*",
        )
        if not prefix or not (library := next((each for pattern in patterns for each in prefix.glob(pattern)), None)):
            raise InputError(self.missing)
        variables = dict.fromkeys(("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES"), str(library))
        return [
            Watch((), variables | {"OCLGRIND_DATA_RACES": "1", "OCLGRIND_MAX_ERRORS": "20", "PYOPENCL_NO_CACHE": "1"})
        ]

    def report(self, printed: str) -> str:
        if not (fault := self._FAULT.search(printed)):
            return ""
        rest = printed[fault.end() :]
        following = self._FAULT.search(rest)
        lines = dict.fromkeys(self._LINE.findall(rest[: following.start() if following else None]))
        return re.sub(r" address 0x\w+", "", fault[0]) + _at(*lines)


class ValidationLayers(Sanitizer):
    name = "Vulkan's validation layers"
    missing = f"--sanitize needs Vulkan's validation layers; install them ({how_to_get('validation layers')})"
    LAYER = "VK_LAYER_KHRONOS_validation"
    _FAULT = re.compile(r"Validation Error: \[ ([^\]]+) \](.*?)(?=Validation Error: |\Z)", re.S)

    def watches(self) -> list[Watch]:
        """Only the loader knows whether it has them, so the backend asks it."""
        return [Watch((), {})]

    def report(self, printed: str) -> str:
        if not (fault := self._FAULT.search(printed)):
            return ""
        text = " ".join(re.split(r"MessageID = \w+\s*\|?", fault[2])[-1].split())
        gist = re.split(r" Command buffer \(| The Vulkan spec ", text)[0].strip(" .")
        return f"{fault[1]}: {gist[:300]}" + _at(*re.findall(r"(?:at line|\.comp:) ?(\d+)", text)[:1])


class ComputeSanitizer(Sanitizer):
    name = "compute-sanitizer"
    missing = "--sanitize needs compute-sanitizer for CUDA; install NVIDIA's CUDA Toolkit, and put it on the PATH"
    _FAULT = re.compile(r"^=+ ((?:Invalid|Error: Race|Potential \w+ hazard|Misaligned|Out-of-range).*)\n=+ +(.*)", re.M)

    def covers(self, device: Device) -> bool:
        return "CUDA" in device.driver

    def watches(self) -> list[Watch]:
        if not (program := shutil.which(self.name)):
            raise InputError(self.missing)
        # PyTorch's allocator would put many tensors in one block, within which no access is stray.
        variables = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        return [
            Watch((program, "--tool", tool, "--log-file", "/dev/stderr"), variables)
            for tool in ("memcheck", "racecheck")
        ]

    def report(self, printed: str) -> str:
        return f"{fault[1]} {fault[2]}"[:400] if (fault := self._FAULT.search(printed)) else ""


def _at(*lines: str) -> str:
    return f", at line{'s' * (len(lines) > 1)} {' and '.join(lines)} of the source" if lines else ""

"""What a meter is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Protocol

from nnbench.options import Config
from nnbench.support.device import Device
from nnbench.support.host import Machine

ReadFiles = Callable[..., dict[str, str]]
"""Given patterns, it returns each matching file's text by its path."""


class Metered(Protocol):
    """The parts of an open backend that meters use."""

    pci_bus: int | None
    awake: bool
    read_files: ReadFiles | None
    peak_bytes: int | None

    @property
    def machine(self) -> Machine: ...

    def device_memory(self) -> int | None: ...


class Meter(ABC):
    """A worker makes one of each kind for its device, and uses it for every row that it times."""

    Readings: ClassVar[Any]
    """A named tuple whose fields are annotated as a `Column`, or as a warning with `Advice`."""

    def __init__(self, device: Device, backend: Metered, config: Config) -> None:
        self.device, self.backend, self.config = device, backend, config
        self.pause = 0.25 if backend.read_files else 0.02
        """The least seconds between two calls of `during`. A remote reading crosses the link, and takes longer."""

    def loading(self) -> None:
        """It is called before a whole model is loaded."""

    def before(self, program: object, alive: Callable[[], None]) -> None:
        """It starts a round. One that takes long calls `alive` now and then."""

    def during(self) -> None:
        """It is called between samples, outside every span."""

    @abstractmethod
    def after(self) -> Any:
        """Returns the round's `Readings`, in which None stands for what could not be read."""

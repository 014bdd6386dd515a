from dataclasses import dataclass
from typing import Literal

Kind = Literal["gpu", "other", "cpu"]


@dataclass(frozen=True)
class Device:
    backend: str
    index: int
    name: str
    kind: Kind
    driver: str

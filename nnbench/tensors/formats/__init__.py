"""Block formats for weights. Every module in this folder is searched for them, so a new one needs no other edit."""

import pkgutil
from functools import cache
from importlib import import_module
from typing import Annotated

from pydantic import PlainValidator

from nnbench.tensors.block_format import BlockFormat
from nnbench.tensors.dtypes import WEIGHT_TYPES, DType, parse


@cache
def block_formats() -> tuple[BlockFormat, ...]:
    modules = (import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    return tuple({each: None for module in modules for each in vars(module).values() if isinstance(each, BlockFormat)})


def weight_type(name: object) -> DType:
    return parse(name, (*WEIGHT_TYPES, *block_formats()))


WeightType = Annotated[DType | None, PlainValidator(lambda value: value and weight_type(value))]

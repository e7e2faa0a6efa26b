"""Checks of arguments, for the modules that are written in Python."""

import operator
from typing import Any, TypeVar

from pyverbs._core.errors import ArgumentTypeError, RangeError

_T = TypeVar("_T")


def number(value: Any, name: str, most: int, least: int = 0) -> int:
    if isinstance(value, float) and value.is_integer():  # programs for rdma-core's pyverbs pass size / 2
        value = int(value)
    try:
        result = operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not least <= result <= most:
        shown = result if result.bit_length() <= 128 else f"a number of {result.bit_length()} bits"
        raise RangeError(f"{name} must be between {least} and {most}, not {shown}")
    return int(result)


def instance(value: object, kind: type[_T], name: str) -> _T:
    if not isinstance(value, kind):
        raise ArgumentTypeError(f"{name} must be {kind.__name__}, not {type(value).__name__}")
    return value

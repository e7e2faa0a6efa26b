"""Checks of arguments. `error` is for a layer, such as DAT, whose standard names the class to raise."""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

from pyverbs._support.errors import ArgumentTypeError, RangeError

_T = TypeVar("_T")
Error = Callable[[str], Exception]


def type_name(value: object) -> str:
    return "None" if value is None else type(value).__name__


def shown(value: int) -> str:
    """An integer for a message: str() refuses a huge one."""
    return str(value) if value.bit_length() <= 128 else f"a number of {value.bit_length()} bits"


def index(value: Any, name: str, error: Error | None = None) -> int:
    try:
        return int(operator.index(value))
    except TypeError:
        raise (error or ArgumentTypeError)(f"{name} must be an integer, not {type_name(value)}") from None


def integer(value: Any, name: str, most: int, least: int = 0, error: Error | None = None) -> int:
    result = value if type(value) is int else index(value, name, error)
    if not least <= result <= most:
        raise (error or RangeError)(f"{name} must be between {least} and {most}, not {shown(result)}")
    return result


def whole(value: Any) -> Any:
    """A whole float as an int, and anything else as it is: programs for rdma-core's pyverbs pass size / 2."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def number(value: Any, name: str, most: int, least: int = 0) -> int:
    """An integer argument of a verb."""
    return integer(whole(value), name, most, least)


def seconds(value: Any, name: str, error: Error | None = None) -> float:
    """A span of time. None means for ever, and gives infinity."""
    if value is None:
        return math.inf
    try:
        span = math.ldexp(value, 0)  # as float(), which would take text too
    except TypeError:
        message = f"{name} must be a number of seconds or None, not {type_name(value)}"
        raise (error or ArgumentTypeError)(message) from None
    except OverflowError:
        span = math.inf if value > 0 else -math.inf
    if not span >= 0:
        raise (error or RangeError)(f"{name} must be 0 or more seconds, or None, not {span}")
    return span


def instance(value: object, kind: type[_T], name: str) -> _T:
    if not isinstance(value, kind):
        raise ArgumentTypeError(f"{name} must be {kind.__name__}, not {type(value).__name__}")
    return value

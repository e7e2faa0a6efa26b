"""Checks of numbers, flags and timeouts."""

import math
import operator
import time
from typing import SupportsIndex

from pyverbs.dat.errors import InvalidParameterError

_A_YEAR = 365 * 86400.0


def number(value: SupportsIndex, name: str, least: int, most: int) -> int:
    try:
        whole = operator.index(value)
    except TypeError:
        raise InvalidParameterError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not least <= whole <= most:
        shown = whole if whole.bit_length() < 128 else "a number of that size"
        raise InvalidParameterError(f"{name} must be from {least} to {most}, not {shown}")
    return whole


def flags(value: SupportsIndex, name: str, allowed: int) -> int:
    bits = number(value, name, 0, 0xFFFFFFFF)
    if bits & ~allowed:
        raise InvalidParameterError(f"{name} may hold only the bits {allowed:#x} here, not {bits:#x}")
    return bits


def deadline(timeout: float | None) -> float:
    """When `timeout` seconds will have passed, on the monotonic clock."""
    if timeout is None:
        return math.inf
    try:
        if timeout >= 0:
            return time.monotonic() + timeout if timeout < _A_YEAR else math.inf
    except TypeError:
        pass
    raise InvalidParameterError("timeout must be a number of seconds, 0 or more, or None for no limit")

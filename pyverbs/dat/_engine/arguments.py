"""The package's checks of arguments, raising what DAT names."""

from typing import SupportsIndex

from pyverbs._support import checks
from pyverbs.dat.errors import InvalidParameterError


def integer(value: SupportsIndex, name: str, most: int, least: int = 0) -> int:
    return checks.integer(value, name, most, least, InvalidParameterError)


def flags(value: SupportsIndex, name: str, allowed: int) -> int:
    bits = integer(value, name, 0xFFFFFFFF)
    if bits & ~allowed:
        raise InvalidParameterError(f"{name} may hold only the bits {allowed:#x} here, not {bits:#x}")
    return bits

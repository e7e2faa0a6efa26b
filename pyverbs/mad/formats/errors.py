"""Refusing what is not the bytes of a format."""

from typing import Any

from pyverbs import ArgumentError, ArgumentTypeError


class FormatError(ArgumentError):
    """Bytes do not hold the format that they should."""


def as_bytes(value: Any, name: str) -> bytes:
    """The bytes of a buffer or a wire format. Unlike bytes(), it refuses a number."""
    if hasattr(value, "__bytes__"):
        return bytes(value)
    try:
        return memoryview(value).tobytes()
    except TypeError:
        raise ArgumentTypeError(f"{name} must be bytes or a wire format, not {type(value).__name__}") from None

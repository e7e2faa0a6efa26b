"""The kinds of field that a wire format is declared with. All are big-endian."""

from collections.abc import Iterable
from enum import IntEnum
from ipaddress import IPv6Address
from typing import Any, Generic, Protocol, TypeVar, overload

from pyverbs import GID, ArgumentError, ArgumentTypeError, RangeError
from pyverbs._support.checks import integer
from pyverbs.mad.formats.errors import as_bytes

T = TypeVar("T")
F = TypeVar("F")


class _Holder(Protocol):
    _bytes: bytearray


class Field(Generic[T]):
    """A run of bits, placed right after the field declared before it.

    `components` is how many bits of an SA component mask it stands for.
    """

    whole_bytes = True

    def __init__(self, bits: int, components: int = 1) -> None:
        self.bits = integer(bits, "a field's width", 1 << 24, least=1)
        self.components = components
        self.name = ""
        self.offset = self.first_component = self.start = self.end = 0

    def place(self, name: str, offset: int, first_component: int) -> None:
        """Gives it its name and its first bit. Layout calls this, once."""
        if self.name:
            raise ArgumentError(f"{name} is the same field object as {self.name}; declare a new one")
        if self.whole_bytes and (offset % 8 or self.bits % 8):
            raise ArgumentError(f"{name} must start and end on a byte, but takes {self.bits} bits from bit {offset}")
        self.name, self.offset, self.first_component = name, offset, first_component
        self.start, self.end = offset // 8, (offset + self.bits + 7) // 8

    def read(self, data: bytearray) -> T:
        """Its value in a format's bytes."""
        raise NotImplementedError

    def write(self, data: bytearray, value: Any) -> None:
        """Checks a value, and puts it into a format's bytes."""
        raise NotImplementedError

    def show(self, value: T) -> str:
        """The value as people read it."""
        return str(value)

    def plain(self, value: T) -> object:
        """The value as JSON can hold it."""
        return self.show(value)

    def fill(self, data: bytearray, raw: bytes) -> None:
        """Puts whole bytes in its place, padded with zeros."""
        room = self.end - self.start
        if len(raw) > room:
            raise RangeError(f"{self.name} holds {room} bytes, not {len(raw)}")
        data[self.start : self.end] = raw.ljust(room, b"\0")

    @overload
    def __get__(self: F, holder: None, owner: type) -> F: ...
    @overload
    def __get__(self, holder: _Holder, owner: type) -> T: ...
    def __get__(self, holder: _Holder | None, owner: type) -> Any:
        return self if holder is None else self.read(holder._bytes)

    def __set__(self, holder: _Holder, value: object) -> None:
        self.write(holder._bytes, value)


class UInt(Field[int]):
    """An unsigned number of any width, at any bit."""

    whole_bytes = False

    def place(self, name: str, offset: int, first_component: int) -> None:
        super().place(name, offset, first_component)
        self._shift, self._mask = -(offset + self.bits) % 8, (1 << self.bits) - 1

    def read(self, data: bytearray) -> int:
        return int.from_bytes(data[self.start : self.end], "big") >> self._shift & self._mask

    def write(self, data: bytearray, value: Any) -> None:
        others = int.from_bytes(data[self.start : self.end], "big") & ~(self._mask << self._shift)
        merged = others | integer(value, self.name, self._mask) << self._shift
        data[self.start : self.end] = merged.to_bytes(self.end - self.start, "big")

    def plain(self, value: int) -> object:
        return value


class Hex(UInt):
    """A number that is shown in hexadecimal."""

    def show(self, value: int) -> str:
        return f"0x{value:0{(self.bits + 3) // 4}x}"

    def plain(self, value: int) -> object:
        # Many readers of JSON round numbers above 53 bits, which would change a GUID.
        return self.show(value) if self.bits > 53 else value


class Reserved(Hex):
    """Bits that are kept as they came, and not shown."""


class Choice(UInt):
    """A member of `kind`, or a bare number if it has no name. A member's name may be assigned too."""

    def __init__(self, bits: int, kind: type[IntEnum]) -> None:
        super().__init__(bits)
        self.kind = kind
        self._members: dict[int, int] = {member.value: member for member in kind}

    def read(self, data: bytearray) -> int:
        number = int.from_bytes(data[self.start : self.end], "big") >> self._shift & self._mask
        return self._members.get(number, number)

    def write(self, data: bytearray, value: Any) -> None:
        if isinstance(value, str):
            if value.upper() not in self.kind.__members__:
                raise ArgumentError(f"{self.name} is one of {', '.join(self.kind.__members__)}, not {value[:80]!r}")
            value = self.kind[value.upper()]
        super().write(data, value)

    def show(self, value: int) -> str:
        return value.name if isinstance(value, IntEnum) else str(value)

    def plain(self, value: int) -> object:
        return value.name if isinstance(value, IntEnum) else value


class Bytes(Field[bytes]):
    """`size` raw bytes. A shorter value is padded with zeros."""

    def __init__(self, size: int) -> None:
        super().__init__(size * 8)

    def read(self, data: bytearray) -> bytes:
        return bytes(data[self.start : self.end])

    def write(self, data: bytearray, value: Any) -> None:
        self.fill(data, as_bytes(value, self.name))

    def show(self, value: bytes) -> str:
        return (value.rstrip(b"\0") or b"\0").hex()

    def plain(self, value: bytes) -> object:
        return value.hex()


class Text(Field[str]):
    r"""UTF-8 in `size` bytes, up to the first zero. A byte that is not UTF-8 reads as an escape, such as `\xff`."""

    def __init__(self, size: int) -> None:
        super().__init__(size * 8)

    def read(self, data: bytearray) -> str:
        return data[self.start : self.end].partition(b"\0")[0].decode("utf-8", "backslashreplace")

    def write(self, data: bytearray, value: Any) -> None:
        try:
            raw = value.encode("utf-8", "surrogateescape") if isinstance(value, str) else as_bytes(value, self.name)
        except UnicodeEncodeError:
            raise ArgumentError(f"{self.name} cannot be written as UTF-8") from None
        self.fill(data, raw)


class Gid(Field[IPv6Address]):
    """A GID, read as an IPv6 address. Text, 16 bytes or a pyverbs.GID may be assigned too."""

    def __init__(self) -> None:
        super().__init__(128)

    def read(self, data: bytearray) -> IPv6Address:
        return IPv6Address(bytes(data[self.start : self.end]))

    def write(self, data: bytearray, value: Any) -> None:
        if not isinstance(value, IPv6Address | GID):
            value = GID(value)
        self.fill(data, value.packed if isinstance(value, IPv6Address) else bytes(value))


class Array(Field[tuple[int, ...]]):
    """`count` numbers of `bits` each. A shorter value is padded with zeros."""

    def __init__(self, bits: int, count: int) -> None:
        super().__init__(bits * count, components=count)
        self.item_bits, self.count = bits, count

    def read(self, data: bytearray) -> tuple[int, ...]:
        whole, mask = int.from_bytes(data[self.start : self.end], "big"), (1 << self.item_bits) - 1
        return tuple(whole >> shift & mask for shift in range(self.bits - self.item_bits, -1, -self.item_bits))

    def write(self, data: bytearray, value: Any) -> None:
        if not isinstance(value, Iterable):
            raise ArgumentTypeError(f"{self.name} must be a sequence of integers, not {type(value).__name__}")
        whole, shift = 0, self.bits
        for item in value:
            shift -= self.item_bits
            if shift < 0:
                raise RangeError(f"{self.name} holds at most {self.count} numbers")
            whole |= integer(item, self.name, (1 << self.item_bits) - 1) << shift
        self.fill(data, whole.to_bytes(self.bits // 8, "big"))

    def show(self, value: tuple[int, ...]) -> str:
        used = max((index + 1 for index, item in enumerate(value) if item), default=1)
        return f"[{', '.join(map(str if self.item_bits <= 8 else hex, value[:used]))}]"

    def plain(self, value: tuple[int, ...]) -> object:
        return [hex(item) for item in value] if self.item_bits > 53 else list(value)

"""Checked fields. Each keeps its value as a number, and shows it as its kind is usually written."""

from __future__ import annotations

from pyverbs._support.checks import number
from pyverbs._support.errors import ArgumentError, ArgumentTypeError
from pyverbs._support.structures import Structure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing_extensions import Self


class Record(Structure):
    """The base of the classes that are made of fields."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def set_log_level(self, val: int | str) -> None:
        """Sets the level of the logger that is named after the class. The package itself logs nothing."""
        import logging  # late: it costs more than the rest of the import

        logging.getLogger(type(self).__name__).setLevel(val)


class Field:
    def __init__(self, bits: int) -> None:
        self.most = (1 << bits) - 1
        self.name = ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, record: Record, value: object) -> None:
        record.__dict__[self.name] = self.parse(value, self.name)

    def parse(self, value: object, name: str) -> int:
        return number(value, name, self.most)

    def raw(self, record: Record) -> int:
        return number(record.__dict__.get(self.name, 0), self.name, self.most)


class Number(Field):
    def __get__(self, record: Record, owner: type | None = None) -> int:
        return self if record is None else self.raw(record)


class Address(Field):
    def __get__(self, record: Record, owner: type | None = None) -> str:
        return self if record is None else self.show(self.raw(record))

    def show(self, value: int) -> str:
        raise NotImplementedError


class Mac(Address):
    def __init__(self) -> None:
        super().__init__(48)

    def parse(self, value: object, name: str) -> int:
        if isinstance(value, (bytes, bytearray)):
            if len(value) != 6:
                raise ArgumentError(f"{name} must be 6 bytes, not {len(value)}")
            return int.from_bytes(value, "big")
        if not isinstance(value, str):
            raise ArgumentTypeError(f"{name} must be text or 6 bytes, not {type(value).__name__}")
        if not value:
            return 0
        parts = value.lower().replace("-", ":").split(":", 6)
        if len(parts) != 6 or not all(0 < len(part) <= 2 and not part.strip("0123456789abcdef") for part in parts):
            raise ArgumentError(f"{name} must be a MAC address such as '02:00:00:00:00:01', not {value[:80]!r}")
        return int("".join(part.zfill(2) for part in parts), 16)

    def show(self, value: int) -> str:
        return value.to_bytes(6, "big").hex(":") if value else ""  # as rdma-core's pyverbs shows zeros


class Ip(Address):
    def __init__(self, version: int) -> None:
        super().__init__(32 if version == 4 else 128)
        self.version = version

    def parse(self, value: object, name: str) -> int:
        import ipaddress  # late, to keep the import of the package short

        if not isinstance(value, (str, ipaddress.IPv4Address, ipaddress.IPv6Address)):
            raise ArgumentTypeError(f"{name} must be text or an IP address, not {type(value).__name__}")
        try:
            return int((ipaddress.IPv4Address if self.version == 4 else ipaddress.IPv6Address)(str(value)))
        except ValueError:
            raise ArgumentError(f"{name} must be an IPv{self.version} address, not {str(value)[:80]!r}") from None

    def show(self, value: int) -> str:
        import ipaddress

        return str((ipaddress.IPv4Address if self.version == 4 else ipaddress.IPv6Address)(value))

"""Wire formats: classes whose body is a table of fields."""

import copy
from collections.abc import Mapping, Sized
from types import MappingProxyType
from typing import Any, ClassVar, TypeVar

from pyverbs import ArgumentError, ArgumentTypeError
from pyverbs._support.checks import integer
from pyverbs.mad.formats.errors import FormatError, as_bytes
from pyverbs.mad.formats.fields import Array, Field, Reserved, Text

L = TypeVar("L", bound="Layout")


class Include:
    """In a field table, stands for all the fields of another format, under their own names.

    `renamed` gives new names to those that would clash. The attribute itself is a copy of that part.
    """

    def __init__(self, layout: "type[Layout]", **renamed: str) -> None:
        self.layout, self.renamed, self.start = layout, renamed, 0

    def __get__(self, holder: "Layout | None", owner: type) -> Any:
        return self if holder is None else self.layout.from_bytes(holder._bytes, self.start)

    def __set__(self, holder: "Layout", value: "Layout") -> None:
        if not isinstance(value, self.layout):
            raise ArgumentTypeError(f"expected a {self.layout.__name__}, not {type(value).__name__}")
        holder._bytes[self.start : self.start + self.layout.SIZE] = value._bytes[: self.layout.SIZE]


class _Slotted(type):
    def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any], **options: Any) -> "_Slotted":
        # Without a __dict__, assigning to a misspelt field is an error.
        return super().__new__(cls, name, bases, {"__slots__": (), **body}, **options)


class Layout(metaclass=_Slotted):
    """The base of every wire format. A subclass's fields follow those of its parent.

    class Temperature(Layout, attribute_id=0xFF10, size=4):
        sensor = UInt(8)
        _1 = Reserved(8)
        millikelvin = UInt(16)
    """

    __slots__ = ("_bytes",)
    _bytes: bytearray

    SIZE: ClassVar[int] = 0
    ATTRIBUTE_ID: ClassVar[int] = 0
    FIELDS: ClassVar[Mapping[str, Field[Any]]] = MappingProxyType({})
    _table: ClassVar[tuple[Field[Any], ...]] = ()

    def __init_subclass__(cls, attribute_id: int | None = None, size: int | None = None) -> None:
        table, taken = list(cls._table), set(cls.FIELDS)

        def add(name: str, field: Field[Any]) -> None:
            if not isinstance(field, Reserved) and (hasattr(Layout, name) or name in taken):
                raise ArgumentError(f"{cls.__name__} cannot have a field {name}: the name is taken")
            last = table[-1] if table else None
            field.place(name, *((last.offset + last.bits, last.first_component + last.components) if last else (0, 0)))
            table.append(field)
            taken.add(name)

        for name, entry in list(vars(cls).items()):
            if isinstance(entry, Field):
                add(name, entry)
            elif isinstance(entry, Include):
                entry.start, misaligned = divmod(sum(field.bits for field in table), 8)
                if misaligned:
                    raise ArgumentError(f"{name} must start on a byte")
                for inner in map(copy.copy, entry.layout._table):
                    inner_name, inner.name = entry.renamed.get(inner.name, inner.name), ""
                    add(inner_name, inner)
                    if not isinstance(inner, Reserved):
                        setattr(cls, inner_name, inner)
        bits = sum(field.bits for field in table)
        if bits % 8 or size not in (None, bits // 8):
            wanted = "whole bytes" if size is None else f"{size * 8}"
            raise ArgumentError(f"the fields of {cls.__name__} add up to {bits} bits, not {wanted}")
        cls._table, cls.SIZE = tuple(table), bits // 8
        cls.FIELDS = MappingProxyType({field.name: field for field in table if not isinstance(field, Reserved)})
        if attribute_id is not None:
            cls.ATTRIBUTE_ID = integer(attribute_id, "attribute_id", 0xFFFF)

    def __init__(self, **values: object) -> None:
        self._bytes = bytearray(self.SIZE)
        for name, value in values.items():
            if isinstance(getattr(type(self), name, None), Include):
                setattr(self, name, value)
            else:
                self.field(name).write(self._bytes, value)

    @classmethod
    def field(cls, name: str) -> Field[Any]:
        """The field of this name, or an error that lists them."""
        if name not in cls.FIELDS:
            raise ArgumentError(f"{cls.__name__} has no field {name[:80]!r}; it has {', '.join(cls.FIELDS)}")
        return cls.FIELDS[name]

    @classmethod
    def from_bytes(cls: type[L], data: object, offset: int = 0) -> L:
        """Copies the format out of a buffer, which may go on past it."""
        raw = data if isinstance(data, bytearray | bytes) else as_bytes(data, "data")
        self = object.__new__(cls)
        self._bytes = bytearray(raw[offset : offset + cls.SIZE])
        if len(self._bytes) != cls.SIZE or offset < 0:
            raise FormatError(f"{cls.__name__} takes {cls.SIZE} bytes from byte {offset}, and there are {len(raw)}")
        return self

    @classmethod
    def component_mask(cls, **values: object) -> int:
        """The SA component mask that selects these fields; of an array, as many items as are given."""
        mask = 0
        for name, value in values.items():
            field = cls.field(name)
            if not (count := field.components):
                raise ArgumentError(f"{name} has no bit in a component mask, so the SA cannot select by it")
            if isinstance(field, Array) and isinstance(value, Sized):
                count = min(count, len(value))
            mask |= (1 << count) - 1 << field.first_component
        if mask >> 64:
            raise ArgumentError(f"a component mask reaches only the first 64 components of {cls.__name__}")
        return mask

    def to_dict(self) -> dict[str, object]:
        """The fields, as JSON can hold them."""
        return {name: field.plain(field.read(self._bytes)) for name, field in self.FIELDS.items()}

    def to_text(self) -> dict[str, str]:
        """The fields, as people read them. Text is not escaped."""
        return {name: field.show(field.read(self._bytes)) for name, field in self.FIELDS.items()}

    def __bytes__(self) -> bytes:
        return bytes(self._bytes)

    def __eq__(self, other: object) -> bool:
        return self._bytes == other._bytes if type(other) is type(self) and isinstance(other, Layout) else False

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_bytes, (bytes(self._bytes),)

    def __repr__(self) -> str:
        shown = (
            f"{name}={text!r}" if isinstance(self.FIELDS[name], Text) else f"{name}={text}"
            for name, text in self.to_text().items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"

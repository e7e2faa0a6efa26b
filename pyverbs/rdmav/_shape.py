"""What makes a class of the core behave as its C structure: members that take assignments in place, under C's names.

The core's own classes return a copy of a nested structure, as programs for rdma-core's pyverbs expect.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

if TYPE_CHECKING:
    from typing_extensions import Self

N = TypeVar("N", bound="Nested")


class _Shape(type):
    """With slots, a misspelt field raises. An object of the core's class still counts as the structure."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> _Shape:
        if namespace["__module__"].startswith(__package__):
            namespace["__slots__"] = ("_holder", "_kept") if name.startswith("rdmav_") else ()
        return super().__new__(cls, name, bases, namespace)

    def __instancecheck__(cls, instance: object) -> bool:
        is_structure = "_kept" in vars(cls)
        return isinstance(instance, cls.__bases__[-1]) if is_structure else super().__instancecheck__(instance)


class Structure(metaclass=_Shape):
    _kept: dict[str, Any]

    @classmethod
    def zeroed(cls, **fields: Any) -> Self:
        """C's `= { .field = value }`: every other field is 0, where the constructor has defaults."""
        structure = cls.__new__(cls)
        structure._fill(fields)
        return structure

    def _fill(self, fields: dict[str, Any]) -> None:
        for name, value in fields.items():
            if not hasattr(type(self), name):
                raise TypeError(f"{type(self).__name__} has no field {name!r}")
            setattr(self, name, value)

    @property
    def _state(self) -> dict[str, Any]:
        """For what the core's class does not keep, or does not show."""
        if not hasattr(self, "_kept"):
            self._kept = {}
        return self._kept


class Nested(Structure):
    """A structure that may lie within another. It then reads and writes that one's member."""

    _fields: ClassVar[tuple[str, ...]]
    _holder: tuple[Callable[[], Any], Callable[[Any], None]]

    @classmethod
    def _within(cls, load: Callable[[], Any], store: Callable[[Any], None]) -> Self:
        view = cls.__new__(cls)
        view._holder = load, store
        view._refresh()
        return view

    def _assign(self, source: Any) -> None:
        """Copies the fields of an object of the core's class, and tells nobody."""
        for name in self._fields:
            object.__setattr__(self, name, getattr(source, name))

    def _refresh(self) -> None:
        if hasattr(self, "_holder"):
            self._assign(self._holder[0]())

    def __copy__(self) -> Self:
        """C's assignment of a member to a variable."""
        self._refresh()
        copy = type(self).__new__(type(self))
        copy._assign(self)
        return copy

    if not TYPE_CHECKING:  # a type checker would take these to allow any name

        def __getattribute__(self, name):
            if name[0] != "_":
                self._refresh()
            return super().__getattribute__(name)

        def __setattr__(self, name, value):
            if name[0] == "_" or not hasattr(self, "_holder"):
                return super().__setattr__(name, value)
            changed = self.__copy__()
            setattr(changed, name, value)
            self._holder[1](changed)
            self._refresh()


class Member(Generic[N]):
    """A structure within another. `load` and `store` move it whole, and by default are the core's property."""

    def __init__(
        self, kind: type[N], load: Callable[[Any], Any] | None = None, store: Callable[[Any, Any], None] | None = None
    ) -> None:
        self._kind, self._load, self._store = kind, load, store

    def __set_name__(self, owner: type, name: str) -> None:
        self._name, self._core = name, getattr(owner.__bases__[-1], name, None)

    def __get__(self, instance: Any, owner: type | None = None) -> N:
        if instance is None:
            return self  # type: ignore[return-value]
        load = self._load or self._core.__get__  # type: ignore[union-attr]
        return self._kind._within(lambda: load(instance), lambda value: setattr(instance, self._name, value))

    def __set__(self, instance: Any, value: Any) -> None:
        store = self._store or self._core.__set__  # type: ignore[union-attr]
        store(instance, value.__copy__() if isinstance(value, Nested) else value)


def alias(name: str) -> Any:
    """C's name for the attribute `name`."""
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))


def group(**members: Any) -> Any:
    """A union or a structure that has no name of its own. Each member is an attribute's name, or another group."""

    def of(member: Any) -> property:
        if isinstance(member, str):
            return property(
                lambda self: getattr(self._structure, member), lambda self, v: setattr(self._structure, member, v)
            )
        return property(lambda self: member.__get__(self._structure))

    def start(self: Any, structure: Any) -> None:
        self._structure = structure

    namespace = {"__slots__": ("_structure",), "__init__": start, **{name: of(each) for name, each in members.items()}}
    return property(type("group", (), namespace))


def argument(*names: str) -> tuple[Any, ...]:
    """Makes fields writable that the core takes only in its constructor, whose arguments these are."""

    def writable(index: int) -> property:
        def read(self: Any, index: int = index) -> Any:
            return getattr(core_of(self), names[index]).__get__(self)

        def write(self: Any, value: Any) -> None:
            values = [value if other == index else read(self, other) for other in range(len(names))]
            core_of(self).__init__(self, *values)

        return property(read, write)

    return tuple(map(writable, range(len(names))))


def core_of(structure: Any) -> Any:
    return next(kind.__bases__[-1] for kind in type(structure).__mro__ if "_kept" in vars(kind))

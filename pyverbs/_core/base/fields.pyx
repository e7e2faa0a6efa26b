# Attribute classes as tables: a C structure, and one range-checked Field for each of its members.

cdef class Struct(PyverbsObject):
    """A set of attributes. A nested set is returned as a copy: change it, then assign it back."""
    cdef pv_layouts c

    cdef list items(self):
        cdef dict found = {}
        for kind in reversed(type(self).__mro__):
            if kind is not Struct and issubclass(kind, Struct):
                for name, member in vars(kind).items():
                    if not name.startswith("_") and hasattr(member, "__set__"):
                        found[name] = getattr(self, name)
        return list(found.items())

    def __repr__(self):
        return f"{type(self).__name__}({', '.join([f'{name}={value!r}' for name, value in self.items()])})"

    def __str__(self):
        return "".join([f"{name:<26}: {repr(value) if isinstance(value, Struct) else value}\n"
                        for name, value in self.items()])


cdef Struct same_bytes(type kind, Struct source):
    cdef Struct result = kind.__new__(kind)
    result.c = source.c
    return result


cdef Struct own_attributes(object given, type kind, str name):
    """A copy of a vendor's attributes, which no other thread can change. Zeros for None."""
    return Struct.__new__(Struct) if optional(given, kind, name) is None else same_bytes(Struct, <Struct>given)


@cython.internal
cdef class Field:
    """An integer member. `place` comes from at()."""
    cdef size_t offset, size
    cdef bint writable, is_signed
    cdef str label  # for one that its class does not hold directly

    cdef char *address(self, object instance) except NULL:
        expect(instance, Struct, "self")
        return <char *>&(<Struct>instance).c + self.offset

    cdef str name(self, object instance):
        for kind in type(instance).__mro__:
            for name, member in vars(kind).items():
                if member is self:
                    return f"{kind.__name__}.{name}"
        return self.label or "the value"

    cdef object read(self, object instance, char *address):
        return int.from_bytes(address[:self.size], BYTE_ORDER, signed=self.is_signed)

    cdef bytes encode(self, object instance, object value):
        cdef uint64_t most = UINT64_MAX >> (64 - 8 * self.size)
        if not (PyLong_Check(value) and 0 <= value <= most):
            value = as_uint(value, most, self.name(instance))
        return int.to_bytes(value, self.size, BYTE_ORDER)

    def __get__(self, instance, kind):
        return self if instance is None else self.read(instance, self.address(instance))

    def __set__(self, instance, value):
        if not self.writable:
            raise AttributeError(f"{self.name(instance)} is read-only")
        cdef bytes data = self.encode(instance, value)
        memcpy(self.address(instance), <char *>data, self.size)


cdef str BYTE_ORDER = "big" if htobe32(1) == 1 else "little"


cdef Field field(size_t place, bint writable=True, bint is_signed=False, type kind=Field):
    cdef Field result = kind.__new__(kind)
    result.offset, result.size = place >> 16, place & 0xffff
    result.writable, result.is_signed = writable, is_signed
    return result


cdef Field reported(size_t place):
    return field(place, False)


cdef Field reported_int(size_t place):
    return field(place, False, True)


@cython.internal
@cython.final
cdef class FieldGroup:
    """A nested structure that the device reports, which reads as a dict. Each keyword comes from at()."""
    cdef dict fields

    def __init__(self, **places):
        self.fields = {name: reported(place) for name, place in places.items()}

    def __get__(self, instance, kind):
        if instance is None:
            return self
        return {name: member.__get__(instance, kind) for name, member in self.fields.items()}

    def __set__(self, instance, value):
        raise AttributeError("what the device reports is read-only")


@cython.internal
@cython.final
cdef class Alias:
    """The name that verbs.h has for an attribute, or with no path for a group of them. A repr leaves it out."""
    cdef tuple path

    def __init__(self, str path=""):
        self.path = tuple(path.split(".")) if path else ()

    def __get__(self, instance, kind):
        if instance is None:
            return self
        if isinstance(instance, Handle):
            (<Handle>instance).live()
        for name in self.path:
            instance = getattr(instance, name)
        return instance

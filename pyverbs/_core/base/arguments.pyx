# Python arguments as C values, with errors that name the argument.
#
# A conversion may run any Python code (__index__), so callers convert first and look at handles after.

cdef str type_name(object value):
    return checks.type_name(value)


cdef object whole_number(object value, str name):
    return value if type(value) is int else checks.index(checks.whole(value), name)


cdef uint64_t as_range(object value, uint64_t least, uint64_t most, str name) except? 0xbad:
    return checks.number(value, name, most, least)


cdef inline uint64_t as_uint(object value, uint64_t most, str name) except? 0xbad:
    cdef uint64_t number
    return number if pv_read_int(value, most, &number) else as_range(value, 0, most, name)


cdef inline uint64_t as_u64(object value, str name) except? 0xbad:
    return as_uint(value, UINT64_MAX, name)


cdef inline uint32_t as_u32(object value, str name) except? 0xbad:
    return as_uint(value, UINT32_MAX, name)


cdef int as_int(object value, str name) except? 0xbad:
    """For a C int that the device judges: a negative one gets its errno, as it does in C."""
    number = whole_number(value, name)
    if not -1 - INT32_MAX <= number <= INT32_MAX:
        raise RangeError(f"{name} must fit in 32 bits, and {checks.shown(number)} does not")
    return number


cdef Py_ssize_t as_len(uint64_t length) except -1:
    if length > <uint64_t>INT64_MAX:
        raise RangeError(f"len() cannot return {length}; use the attribute `length`")
    return length


cdef int64_t as_nanoseconds(object seconds, str name) except -1:
    cdef uint64_t _whole
    if seconds is None:
        return PV_FOREVER
    cdef double span = seconds if type(seconds) is float or pv_read_int(seconds, UINT32_MAX, &_whole) else -1
    if not span >= 0:
        span = checks.seconds(seconds, name)
    return PV_FOREVER if span > 9e9 else <int64_t>(span * 1e9)


cdef int wrong_type(object value, type kind, str name) except -1:
    raise ArgumentTypeError(f"{name} must be {kind.__name__}, not {type_name(value)}")


cdef inline int expect(object value, type kind, str name) except -1:
    # For an extension type, isinstance() would believe a __class__ attribute, as mocks have.
    return 0 if PyObject_TypeCheck(value, <PyTypeObject *>kind) else wrong_type(value, kind, name)


cdef object optional(object value, type kind, str name):
    if value is not None:
        expect(value, kind, name)
    return value


cdef int no_more_keywords(dict keywords, str call) except -1:
    if keywords:
        raise ArgumentTypeError(f"{call} takes no argument {min(keywords)!r}")
    return 0


cdef int slice_bounds(object key, uint64_t size, str what, uint64_t *start, uint64_t *length) except -1:
    """Like a sequence's slice, but one that reaches outside raises: a shortened transfer would lose data."""
    if not isinstance(key, slice):
        raise ArgumentTypeError(f"{what} takes a slice of bytes, as in [0:8], not {type_name(key)}")
    if key.step is not None and key.step != 1:
        raise ArgumentError(f"a slice of {what} must be contiguous; leave out the step")
    first = 0 if key.start is None else whole_number(key.start, "a slice's start")
    last = size if key.stop is None else whole_number(key.stop, "a slice's stop")
    begin = first + size if first < 0 else first
    end = last + size if last < 0 else last
    if not 0 <= begin <= end <= size:
        raise BoundsError(f"the slice [{checks.shown(first)}:{checks.shown(last)}] does not lie within the "
                          f"{size} bytes of {what}; slices count bytes")
    start[0] = begin
    length[0] = end - begin
    return 0


cdef void *allocate(size_t count, size_t size) except NULL:
    cdef void *memory = calloc(count or 1, size)
    if memory == NULL:
        raise MemoryError()
    return memory

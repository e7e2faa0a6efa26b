# The memory behind an MR. It is an object of its own because it may have to outlive the MR.

cdef enum:
    HUGE_PAGE = 2 << 20


@cython.internal
@cython.final
@cython.no_gc
cdef class Memory:
    cdef char *address
    cdef uint64_t length
    cdef bint writable
    cdef size_t mapped  # the bytes to unmap, if the memory is ours
    cdef object source  # the user's object, if it is theirs
    cdef list guards  # what keeps `source` from freeing or moving it

    def __dealloc__(self):
        if self.mapped:
            munmap(self.address, self.mapped)


cdef Memory bare_memory(uint64_t address, uint64_t length):
    cdef Memory memory = Memory.__new__(Memory)
    memory.address, memory.length, memory.writable = <char *><uintptr_t>address, length, True
    return memory


cdef Memory new_memory(uint64_t length, bint huge):
    """Zeroed pages of their own, which no other object shares."""
    cdef Memory memory = bare_memory(0, length)
    cdef size_t size = (length + HUGE_PAGE - 1) // HUGE_PAGE * HUGE_PAGE if huge else length
    cdef void *address = mmap(NULL, size, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | (MAP_HUGETLB if huge else 0), -1, 0)
    cdef int error = c.errno
    if address == MAP_FAILED:
        raise explain.failure(f"allocate {explain.size(length)} for an MR", error,
                              "too few huge pages are free; raise vm.nr_hugepages" if huge else
                              "the process cannot have that much memory; register less")
    memory.address, memory.mapped = <char *>address, size
    return memory


cdef Memory borrow_memory(object source):
    keeper = view_of(source)
    cdef Py_buffer *exported = PyMemoryView_GET_BUFFER(keeper)
    if not exported.len:
        raise ArgumentError(f"this {type_name(source)} is empty; an MR needs at least one byte")
    cdef Memory memory = bare_memory(<uintptr_t>exported.buf, exported.len)
    memory.source, memory.writable = source, not exported.readonly
    memory.guards = [keeper, *buffers.resize_guards(source)]
    return memory


cdef object data_view(object data):
    try:
        return view_of(data.encode() if isinstance(data, str) else data)
    except UnicodeEncodeError as error:
        raise ArgumentError(f"data has no UTF-8 form ({error.reason}); pass bytes") from None


cdef object first_bytes(object data, object length):
    """A view of `data`, checked to have `length` bytes unless that is None."""
    view = data_view(data)
    if length is not None and as_u64(length, "length") > view.nbytes:
        raise BoundsError(f"cannot write {length} bytes from data that has {view.nbytes}; pass a smaller length")
    return view


cdef bytes fitted(object data, object length, uint64_t room):
    """`data`, cut or padded with zeros to `length` unless that is None. The MR has `room` bytes."""
    view = data_view(data)
    cdef uint64_t count = view.nbytes if length is None else as_u64(length, "length")
    if count > max(room, view.nbytes):
        raise BoundsError(f"{count} bytes do not lie within the {room} of this MR")
    return view.tobytes("A")[:count].ljust(count, b"\0")


cdef bytes read_address(uint64_t address, uint64_t length):
    """Copies bytes from a bare address. The kernel does it, so a wrong one raises instead of crashing."""
    if not length:
        return b""
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        try:
            data = os.pread(memory.fileno(), length, address)
        except (OSError, OverflowError):
            data = b""
    if len(data) != length:
        raise BoundsError(f"the {length} bytes at {address:#x} are not memory of this process")
    return data

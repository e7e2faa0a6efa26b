# The user's memory, and the registering of its pieces.

LEAST_PIECE = 64 << 10
MOST_PIECE = 4 << 20

cdef set transfers = set()  # the addresses of the calls that move a large message now


@cython.internal
@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class View:
    """A run of bytes, and what keeps them there."""
    cdef char *address
    cdef Py_ssize_t size
    cdef bint readonly, exported
    cdef Py_buffer buffer
    cdef object owner

    def __dealloc__(self):
        if self.exported:
            PyBuffer_Release(&self.buffer)

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.address, self.size, self.readonly, flags)

    cdef View part(self, Py_ssize_t start, Py_ssize_t size):
        return view_at(self.address + start, size, self.readonly, self)

    cdef View guarded(self, object source):
        """For a view that is kept over a wait: NumPy and PyTorch could move the memory in spite of it."""
        return view_at(self.address, self.size, self.readonly, (self, buffers.resize_guards(source)))


cdef View view_at(char *address, Py_ssize_t size, bint readonly, object owner):
    cdef View view = View.__new__(View)
    view.address, view.size, view.readonly, view.owner = address, size, readonly, owner
    return view


cdef View export(object source):
    cdef View view = View.__new__(View)
    PyObject_GetBuffer(source, &view.buffer, PyBUF_FULL_RO)
    view.exported, view.size, view.readonly = True, view.buffer.len, view.buffer.readonly
    view.address = <char *>view.buffer.buf if view.size else <char *>b""
    return view


cdef View view_of(object source, bint writable):
    """Whatever is not plainly a run of bytes goes to the core, which takes tensors and words the refusals."""
    cdef View view = None
    if PyObject_CheckBuffer(source):
        try:
            view = export(source)
        except (ValueError, BufferError):
            pass
    elif isinstance(source, str):
        raise ArgumentTypeError("a str is not a buffer; encode() it first")
    if (view is None or not PyBuffer_IsContiguous(&view.buffer, b"A")
            or view.buffer.format != NULL and strchr(view.buffer.format, b"O") != NULL):
        view = export(api.view(source))
    if writable and view.readonly:
        raise ArgumentError(f"this {checks.type_name(source)} is read-only; receive into a writable buffer, such as a "
                            "bytearray")
    view.readonly = not writable
    return view


cdef object pin(RawConnection conn, View view):
    """Registers the start of `view`, for the peer to read if it is read-only. None if no memory can be locked.

    The transfers of a process share a quarter of its locked memory.
    """
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    share = MOST_PIECE if limit == resource.RLIM_INFINITY else limit // (4 * WINDOW * (len(transfers) or 1))
    for size in dict.fromkeys((min(max(share, LEAST_PIECE), MOST_PIECE), LEAST_PIECE)):
        try:
            return conn.pd.register(view.part(0, min(size, view.size)), remote_read=view.readonly,
                                    remote_write=conn.reads_are_writes and not view.readonly)
        except PyverbsRDMAError:
            continue
    return None

# Many requests from arrays of offsets, lengths and ids.

@cython.internal
@cython.final
cdef class Column:
    """A copy of an array of numbers, or one number that stands for every row."""
    cdef uint64_t *values
    cdef size_t count
    cdef bint is_array

    def __dealloc__(self):
        free(self.values)

    cdef inline uint64_t at(self, size_t row) noexcept:
        return self.values[row * self.is_array]


cdef Column column_of(object source, str name):
    cdef Column column = Column.__new__(Column)
    cdef size_t i
    if is_tensor(source):
        source = integers_in(source, name)
    if not PyObject_CheckBuffer(source) or (view := buffers.integers_of(source, name)) is None:
        column.is_array = isinstance(source, (list, tuple, range))
        items = tuple(source[:MAX_ITEMS + 1]) if column.is_array else (source,)
        if name == "signaled":  # NumPy's booleans are no integers
            items = [bool(item) if type_name(item) in ("bool", "bool_") else item for item in items]
        column.count = len(items)
        column.values = <uint64_t *>allocate(column.count, sizeof(uint64_t))
        for i in range(column.count):
            column.values[i] = as_u64(items[i], name)
        return column
    cdef bint is_signed = view.format[-1].islower()
    cdef Py_buffer *array = PyMemoryView_GET_BUFFER(view)
    cdef size_t size = array.itemsize, shift = 0 if BYTE_ORDER == "little" else 8 - size
    column.count, column.is_array = min(<size_t>array.shape[0], <size_t>MAX_ITEMS + 1), True
    column.values = <uint64_t *>allocate(column.count, sizeof(uint64_t))
    for i in range(column.count):
        if size == 8:  # a copy of a constant size is one instruction
            memcpy(&column.values[i], <char *>array.buf + <Py_ssize_t>i * array.strides[0], 8)
        else:
            memcpy(<char *>&column.values[i] + shift, <char *>array.buf + <Py_ssize_t>i * array.strides[0], size)
        if is_signed and column.values[i] >> (8 * size - 1):
            raise RangeError(f"{name}[{i}] is negative")
    return column


cdef MRSlice as_slice(object local):
    if isinstance(local, MR):
        local = local[:]
    expect(local, MRSlice, "local, unless it is an MR,")
    (<MRSlice>local).whole().live()
    return <MRSlice>local


@cython.internal
@cython.final
cdef class Blocks:
    """What a batch was filled from. Never changed once it has been."""
    cdef uint32_t opcode
    cdef MRSlice local
    cdef RemoteBuffer remote  # None for receives
    cdef Column local_offsets, remote_offsets, lengths, signaled
    cdef Column wr_ids  # None to number them from 0

    cdef Blocks changed(self, remote, local_offsets, remote_offsets, lengths, wr_ids):
        cdef Blocks new = Blocks.__new__(Blocks)
        new.opcode, new.local, new.signaled = self.opcode, self.local, self.signaled
        new.remote = self.remote if remote is None else optional(remote, RemoteBuffer, "remote")
        new.local_offsets = self.local_offsets if local_offsets is None else column_of(local_offsets, "local_offsets")
        new.remote_offsets = (self.remote_offsets if remote_offsets is None else
                              column_of(remote_offsets, "remote_offsets"))
        new.lengths = self.lengths if lengths is None else column_of(lengths, "lengths")
        new.wr_ids = self.wr_ids if wr_ids is None else column_of(wr_ids, "wr_ids")
        return new

    cdef Py_ssize_t checked_count(self) except -1:
        cdef Column column
        cdef size_t i, count
        cdef uint64_t length
        if self.local_offsets is None or self.remote_offsets is None or self.lengths is None:
            raise ArgumentTypeError("offsets and lengths must be numbers or arrays of them, not None")
        sizes = {column.count for column in (self.local_offsets, self.remote_offsets, self.lengths, self.signaled,
                                             self.wr_ids) if column is not None and column.is_array}
        if len(sizes) > 1:
            raise ArgumentError(f"the arrays differ in length ({sorted(sizes)}); give each one number for each block")
        count = sizes.pop() if sizes else 1
        for i in range(count):
            length = self.lengths.at(i)
            if length > UINT32_MAX:
                raise RangeError(f"a block is limited to 4 GiB, and block {i} has {length} bytes; split it")
            check_block(i, self.local_offsets.at(i), length, self.local.length, "local memory")
            if self.remote is not None:
                check_block(i, self.remote_offsets.at(i), length, self.remote.length, "remote buffer")
        return count

    cdef void write(self, pv_request *requests, ibv_sge *sges, size_t stride, size_t count) noexcept:
        cdef uint64_t base = self.local.resource.base + self.local.offset
        cdef uint32_t key = self.local.resource.region.span.key
        cdef size_t i
        memset(requests, 0, count * sizeof(pv_request))
        for i in range(count):
            sges[i * stride] = ibv_sge(base + self.local_offsets.at(i), self.lengths.at(i), key)
            requests[i].sges, requests[i].num_sge = &sges[i * stride], self.lengths.at(i) != 0
            requests[i].wr_id = i if self.wr_ids is None else self.wr_ids.at(i)
            if self.remote is not None:
                requests[i].opcode, requests[i].flags = self.opcode, IBV_SEND_SIGNALED * (self.signaled.at(i) != 0)
                requests[i].remote_addr = self.remote.addr + self.remote_offsets.at(i)
                requests[i].rkey = self.remote.rkey


cdef inline int check_block(size_t row, uint64_t offset, uint64_t length, uint64_t size, str what) except -1:
    if offset > size or length > size - offset:
        raise BoundsError(f"block {row}, of {length} bytes at offset {offset}, does not lie within the {size} bytes of "
                          f"the {what}; offsets count bytes")
    return 0


cdef Blocks blocks_in(uint32_t opcode, object local, object signaled):
    cdef Blocks blocks = Blocks.__new__(Blocks)
    blocks.opcode, blocks.signaled, blocks.local = opcode, column_of(signaled, "signaled"), as_slice(local)
    return blocks

# Memory regions, and slices of them.

@cython.internal
@cython.no_gc
cdef class MRResource(Resource):
    cdef pv_region region
    cdef PDResource pd
    cdef Memory memory
    cdef uint64_t base  # the address by which requests name the first byte of `memory`
    cdef uint64_t length  # of `memory`, which the data path must not touch: another thread may free it
    cdef uint32_t access
    cdef bint implicit, imported, changing

    cdef bint still_in_use(self) except -1:
        return self.handle.uses != NULL and hold_while_used(self.pd.keys, &self.handle, (own(self), self.memory))

    cdef int on_closing(self) except -1:
        # Deregistered at once but freed late: mlx5 copies small receives into the buffer while polling.
        pv_keys_remove(self.pd.keys, &self.region)
        hold_while_used(self.pd.keys, &self.handle, self.memory)
        return 0

    cdef int destroy(self) noexcept nogil:
        if not self.imported:
            return self.verbs.ibv_dereg_mr(<ibv_mr *>self.handle.object)
        self.verbs.ibv_unimport_mr(<ibv_mr *>self.handle.object)
        return 0

    cdef int release(self) except -1:
        self.memory = None
        return 0

    cdef Owner prepare(self, PD pd, Memory memory, uint32_t access, tuple others):
        self.pd, self.memory, self.access, self.base = pd.res(), memory, access, <uintptr_t>memory.address
        return self.link("MR", (self.pd, *others))

    cdef ibv_mr *register(self, ibv_pd *pd, char *address, uint64_t length) noexcept nogil:
        if self.implicit:
            address, length = NULL, UINT64_MAX
        if self.access & IBV_ACCESS_OPTIONAL_RANGE and self.verbs.ibv_reg_mr_iova2 != NULL:
            return self.verbs.ibv_reg_mr_iova2(pd, address, length, <uintptr_t>address, self.access)
        return self.verbs.ibv_reg_mr(pd, address, length, self.access & ~IBV_ACCESS_OPTIONAL_RANGE)

    cdef int enter_keys(self) except -1:
        """Lets requests use the region."""
        self.check_open()
        # Foreign: the CPU cannot reach its bytes at the addresses that requests name.
        cdef bint mapped = self.base and self.base == <uintptr_t>self.memory.address
        cdef bint foreign = not mapped and not self.implicit
        if foreign:
            self.pd.context.has_foreign_memory = True
        self.handle.domain, self.length, self.region.handle = self.pd.keys, self.memory.length, &self.handle
        self.region.span = pv_span(self.base, self.memory.length, (<ibv_mr *>self.handle.object).lkey,
                                   self.memory.writable, mapped, foreign)
        if self.implicit:
            self.region.span.base, self.region.span.length, self.region.span.mapped = 0, UINT64_MAX, False
        if not self.imported or self.base:  # else we cannot tell its bounds
            pv_keys_add(self.pd.keys, &self.region)
        return 0


cdef Memory plain_memory(PD pd, uint64_t size, uint32_t flags, uint64_t start, bint implicit):
    if not size and not implicit:
        raise explain.failure("register a MR", c.EINVAL, "its length is 0; give at least 1")
    # siw would take the length, and pin nothing.
    if implicit and not (flags & enums.IBV_ACCESS_ON_DEMAND and pd.context.query_device_ex().odp_caps.general_caps):
        raise explain.cannot_register(pd.context, UINT64_MAX, flags, c.EINVAL)
    if start or not size:
        return bare_memory(start, size or UINT64_MAX - start)
    return new_memory(size, flags & IBV_ACCESS_HUGETLB)


cdef class MR(Handle):
    """Registered memory: `length` new zeroed bytes, or those at `address`, which nothing can check.

    pd.register() makes one of an existing buffer. mr[a:b] is a range of its bytes; memoryview(mr) shows them.
    With `implicit`, its keys open the whole address space, on demand. With `handle`, it imports an MR.
    `creator` is a PD, or a CMID, which stands for its PD.

    Attributes:
        pd: The PD whose QPs may use it.
        context: The device of that PD.
        addr: C's name for `buf`.
    """
    cdef readonly PD pd
    cdef list anchors

    addr, context = Alias("buf"), Alias("pd.context")

    def __init__(self, creator, length=0, access=0, address=None, bint implicit=False, *, handle=None, **kwargs):
        self.check_new()
        no_more_keywords(kwargs, "MR()")
        creator = domain_of(creator) if isinstance(creator, CMIDBase) else creator
        expect(creator, PD, "creator")
        cdef uint64_t size = as_u64(length, "length")
        cdef uint32_t flags = as_u32(access, "access")
        cdef uint64_t start = 0 if address is None else as_u64(address, "address")
        if handle is not None:
            self.finish(creator, import_mr(creator, as_u32(handle, "handle"), start))
            return
        self.register(creator, plain_memory(creator, size, flags, start, implicit), flags, implicit)

    cdef int register(self, PD pd, Memory memory, uint32_t access, bint implicit=False) except -1:
        cdef MRResource res = MRResource.__new__(MRResource)
        cdef Owner owner = res.prepare(pd, memory, access, ())
        cdef ibv_pd *domain = <ibv_pd *>res.pd.handle.object
        cdef int error
        res.implicit = implicit
        with nogil:
            error = pv_enter(&res.handle) or pv_created(
                &res.handle, res.register(domain, memory.address, memory.length))
        if res.failed(error):
            raise explain.cannot_register(pd.context, memory.length, access, error)
        return self.finish(pd, owner)

    cdef int finish(self, PD pd, Owner owner) except -1:
        (<MRResource>owner.resource).enter_keys()
        self.adopt(owner)
        self.pd = pd
        return 0

    def unimport(self):
        """Closes an imported MR, and leaves the original alone."""
        unimport(self, self.resource is not None and (<MRResource>self.resource).imported)

    def rereg(self, flags, pd=None, addr=0, length=0, access=0):
        """Changes what `flags` name: the PD, the access, or the memory, to a range that nothing can check."""
        reregister(self, as_u32(flags, "flags"), pd, as_u64(addr, "addr"), as_u64(length, "length"),
                   as_u32(access, "access"))

    cdef inline MRResource res(self):
        return <MRResource>self.live()

    cdef str describe(self):
        return (f"{self.length} bytes at {self.buf:#x}, lkey={self.lkey:#x}, rkey={self.rkey:#x}, "
                f"access={explain.flag_names(enums.ibv_access_flags, self.access)}")

    @property
    def buf(self):
        """The address of the first byte."""
        return self.res().base

    @property
    def length(self):
        """Its size in bytes, whatever the items of the buffer were."""
        return self.res().memory.length

    @property
    def lkey(self):
        """The key by which our own requests name it, in an SGE."""
        return self.res().region.span.key

    @property
    def rkey(self):
        """The key that opens all of it to a peer, as far as `access` allows. remote() packs it with the address."""
        return (<ibv_mr *>self.live().handle.object).rkey

    @property
    def handle(self):
        """The kernel's number for it, by which a context that shares `cmd_fd` imports it."""
        return (<ibv_mr *>self.live().handle.object).handle

    @property
    def access(self):
        """What it allows, as IBV_ACCESS_* bits. Our own requests may always read it."""
        return self.res().access

    def __len__(self):
        return as_len(self.length)

    def __bool__(self):
        return True

    def __getitem__(self, key):
        return self.slice(key, 0, self.res().memory.length)

    cdef MRSlice slice(self, object key, uint64_t offset, uint64_t size):
        cdef MRSlice part = MRSlice.__new__(MRSlice)
        slice_bounds(key, size, "this MR", &part.offset, &part.length)
        part.resource = self.res()
        part.offset += offset
        part.mr = self
        return part

    def remote(self):
        """Returns what a peer needs to reach this memory. The MR is not collected while the result lives."""
        return remote_of(self, self.res().base, self.length, self.rkey)

    cdef char *reach(self, uint64_t offset, uint64_t length, bint writing) except NULL:
        """The result is good until Python code next runs."""
        cdef Memory memory = self.res().memory
        if memory.address == NULL:
            raise ArgumentError(f"the memory of this {type(self).__name__} has no address in this process")
        if offset > memory.length or length > memory.length - offset:
            raise BoundsError(f"{length} bytes at offset {offset} do not lie within the {memory.length} of this MR")
        if writing and not memory.writable:
            raise ArgumentError("this MR is of read-only memory; register a writable buffer")
        return memory.address + offset

    def read(self, length, offset=0):
        """Returns a copy of `length` bytes."""
        cdef uint64_t count = as_u64(length, "length"), start = as_u64(offset, "offset")
        return PyBytes_FromStringAndSize(self.reach(start, count, False), count)

    def write(self, data, length=None, offset=0):
        """Copies in the first `length` bytes of `data`, a buffer or a str (as UTF-8). Past its end come zeros."""
        view = data_view(data)
        cdef Py_buffer *source = PyMemoryView_GET_BUFFER(view)
        cdef uint64_t size = source.len, start = as_u64(offset, "offset")
        cdef uint64_t count = size if length is None else as_u64(length, "length")
        cdef char *target = self.reach(start, count, True)
        memmove(target, source.buf, min(count, size))
        if count > size:
            memset(target + size, 0, count - size)

    cdef int export(self, Py_buffer *view, uint64_t offset, uint64_t length, int flags) except -1:
        cdef Memory memory = self.res().memory
        if flags & PyBUF_WRITABLE and not memory.writable:
            raise BufferError("this MR is of read-only memory")
        view.buf = self.reach(offset, length, False)
        view.obj = memory  # so that a view outlives close()
        view.len, view.itemsize, view.ndim, view.readonly = length, 1, 1, not memory.writable
        view.format = <char *>"B" if flags & PyBUF_FORMAT else NULL
        view.shape = &view.len if flags & PyBUF_ND else NULL
        view.strides = &view.itemsize if flags & PyBUF_STRIDES == PyBUF_STRIDES else NULL
        view.suboffsets = view.internal = NULL
        # numpy.ndarray(buffer=mr) gives the view back at once, and holds only the MR.
        anchor = memory if memory.source is None else memory.source
        if not self.anchors or self.anchors[-1] is not anchor:
            self.anchors = [*(self.anchors or ()), anchor]
        return 0

    def __getbuffer__(self, Py_buffer *view, int flags):
        self.export(view, 0, self.res().memory.length, flags)

    def __releasebuffer__(self, Py_buffer *view):
        pass  # its presence tells NumPy to keep the view


@cython.final
cdef class MRSlice(PyverbsObject):
    """A range of an MR's bytes, from mr[a:b]: the local side of a request.

    Attributes:
        mr: The whole MR, which the slice keeps from being collected.
        offset: Where it starts, in bytes from the start of that MR.
        length: Its size in bytes.
    """
    cdef readonly MR mr
    cdef MRResource resource
    cdef readonly uint64_t offset, length

    def __init__(self):
        raise ArgumentTypeError("an MRSlice comes from slicing an MR, as in mr[0:8]")

    @property
    def addr(self):
        """The address by which requests name its first byte."""
        return self.whole().res().base + self.offset

    @property
    def lkey(self):
        """The local key of the whole MR."""
        return self.whole().lkey

    cdef MR whole(self):
        if self.mr is None:
            raise ClosedError("this MRSlice was never initialised; slice an MR, as in mr[0:8]")
        return self.mr

    def __len__(self):
        return as_len(self.length)

    def __getitem__(self, key):
        return self.whole().slice(key, self.offset, self.length)

    def remote(self):
        """Returns what a peer needs to address these bytes. Its key opens the whole MR."""
        return remote_of(self.mr, self.addr, self.length, self.mr.rkey)

    def __getbuffer__(self, Py_buffer *view, int flags):
        self.whole().export(view, self.offset, self.length, flags)

    def __releasebuffer__(self, Py_buffer *view):
        pass

    def __repr__(self):
        return f"<MRSlice [{self.offset}:{self.offset + self.length}] of {self.mr!r}>"

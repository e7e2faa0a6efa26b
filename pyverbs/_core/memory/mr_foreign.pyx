# MRs of memory that is not simply ours: imported, re-registered, or behind a dma-buf.

cdef Owner import_mr(PD pd, uint32_t handle, uint64_t address):
    cdef MRResource res = MRResource.__new__(MRResource)
    cdef Owner owner = res.prepare(pd, bare_memory(address, 0), 0, ())
    cdef ibv_pd *domain = <ibv_pd *>res.pd.handle.object
    cdef int error
    res.imported = True
    need_symbol(res.verbs.ibv_import_mr, "ibv_import_mr")
    with nogil:
        error = pv_enter(&res.handle) or pv_created(&res.handle, res.verbs.ibv_import_mr(domain, handle))
    if res.failed(error):
        raise refused(res.pd.context, "import MR", error, "imported MRs", NO_SUCH_HANDLE)
    res.check_open()
    res.memory.length = (<ibv_mr *>res.handle.object).length
    return owner


cdef int reregister(MR mr, uint32_t flags, object pd, uint64_t address, uint64_t length, uint32_t access) except -1:
    cdef bint moves = flags & IBV_REREG_MR_CHANGE_TRANSLATION
    known_bits(flags, IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS, "flags")
    cdef MRResource res = mr.res()
    if not flags & IBV_REREG_MR_CHANGE_PD:
        pd = mr.pd
    expect(pd, PD, "pd")
    cdef PDResource old = res.pd, new = <PDResource>same_context(pd, old.context)
    cdef Memory memory = bare_memory(address, length) if moves else res.memory
    if not flags & IBV_REREG_MR_CHANGE_ACCESS:
        access = 0
    if res.changing or res.imported or res.implicit or memory.address == NULL or not memory.length:
        raise explain.failure("rereg MR", c.EINVAL, "only an ordinary MR can change, to a range that is not empty, "
                              "and in one thread at a time")
    if not memory.writable and access & WRITING_ACCESS:
        raise ArgumentError("this MR is of read-only memory, so nothing can be allowed to write to it")
    cdef int error = 0, result = 0
    res.changing = True
    try:
        res.add_parent(new)
        res.on_closing()  # takes it out of use, and keeps the old memory for the requests in flight
        with nogil:
            error = pv_enter(&res.handle)
            if not error:
                result = res.verbs.ibv_rereg_mr(<ibv_mr *>res.handle.object, flags, <ibv_pd *>new.handle.object,
                                                <void *><uintptr_t>address, length, access)
                error = pv_finish(&res.handle, -1 if result else 0)
        if not res.failed(error):
            res.check_open()
            _kept = res.memory  # freed only once the MR is whole again
            res.pd, res.memory, res.base, mr.pd = new, memory, address if moves else res.base, pd
            res.access = access if flags & IBV_REREG_MR_CHANGE_ACCESS else res.access
        res.enter_keys()
        res.drop_parent(new if error else old)
    finally:
        res.changing = False
    if error:
        raise refused(old.context, f"rereg MR ({names.rereg_error_to_str(result)})", error, "re-registration",
                      "the device refused the new PD, range or access; close the MR and register anew")
    return 0


cdef class DmaBufMR(MR):
    """An MR of a dma-buf: a DmaBuf, a descriptor, or by default new memory on a GPU.

    Requests name its bytes by their offset in the dma-buf, so `buf` is `offset`.

    Attributes:
        dmabuf: The DmaBuf or the descriptor that it was made from. The MR holds a duplicate, so yours may be closed.
    """
    cdef readonly object dmabuf

    def __init__(self, pd, length, access, dmabuf=None, offset=0, gpu=0, gtt=0):
        from pyverbs._core.memory.dmabuf import DmaBuf
        self.check_new()
        expect(pd, PD, "pd")
        cdef uint64_t size = as_uint(length, INT64_MAX, "length"), start = as_uint(offset, INT64_MAX, "offset")
        cdef uint32_t flags = as_u32(access, "access"), unit = as_u32(gpu, "gpu"), place = as_u32(gtt, "gtt")
        if dmabuf is None:
            dmabuf = DmaBuf(size + start, unit, place)
        file = buffers.duplicate(as_uint(dmabuf.fd if isinstance(dmabuf, DmaBuf) else dmabuf, INT32_MAX, "dmabuf"))
        cdef int fd = file.fileno(), error
        cdef MRResource res = MRResource.__new__(MRResource)
        cdef Memory memory = bare_memory(0, size)
        memory.guards = [file]
        cdef Owner owner = res.prepare(pd, memory, flags, ())
        cdef ibv_pd *domain = <ibv_pd *>res.pd.handle.object
        res.base = start
        need_symbol(res.verbs.ibv_reg_dmabuf_mr, "ibv_reg_dmabuf_mr")
        with nogil:
            error = pv_enter(&res.handle) or pv_created(
                &res.handle, res.verbs.ibv_reg_dmabuf_mr(domain, start, size, start, fd, flags))
        if res.failed(error):
            raise refused(res.pd.context, "register a dma-buf MR", error, "dma-buf MRs",
                          explain.access_fault(pd.context, flags, error)
                          or "the descriptor must be a dma-buf that holds the whole range")
        self.finish(pd, owner)
        self.dmabuf = dmabuf

    @property
    def offset(self):
        """Where the MR starts, in bytes from the start of the dma-buf."""
        return self.buf

    cdef object mapped(self, object length, object offset):
        """Returns a view of those bytes, through a mapping that lasts as long as the view."""
        cdef uint64_t count = as_u64(length, "length"), start = as_u64(offset, "offset"), size = self.length
        if start > size or count > size - start:
            raise BoundsError(f"{count} bytes at offset {start} do not lie within the {size} of this MR")
        if hasattr(self.dmabuf, "drm_fd"):
            fd, origin = self.dmabuf.drm_fd, self.dmabuf.map_offset
        else:
            fd, origin = self.res().memory.guards[0].fileno(), 0
        return buffers.map_file(fd, origin, self.offset + size)[self.offset + start:][:count]

    def read(self, length, offset=0):
        return bytes(self.mapped(length, offset))

    def write(self, data, length=None, offset=0):
        source = fitted(data, length, self.length)
        self.mapped(len(source), offset)[:] = source

# Memory on the device itself, and MRs of it.

cdef class AllocDmAttr(Struct):
    """The size and alignment of device memory, for DM().

    Attributes:
        length: The bytes to allocate, up to the device's `max_dm_size`.
        log_align_req: The memory starts at a multiple of 2 ** this many bytes.
        comp_mask: Must be 0.
    """

    def __init__(self, length, log_align_req=0, comp_mask=0):
        if isinstance(length, float) and 1 <= length <= UINT64_MAX:  # programs pass max_dm_size / n
            length = int(length)
        self.length, self.log_align_req, self.comp_mask = length, log_align_req, comp_mask

    length = field(at(layout.dm.length))
    log_align_req = field(at(layout.dm.log_align_req))
    comp_mask = field(at(layout.dm.comp_mask))


@cython.internal
@cython.final
@cython.no_gc
cdef class DMResource(Resource):
    cdef uint64_t length  # UINT64_MAX when imported: only the provider knows
    cdef bint imported

    cdef int destroy(self) noexcept nogil:
        if not self.imported:
            return ibv_free_dm(<ibv_dm *>self.handle.object)
        self.verbs.ibv_unimport_dm(<ibv_dm *>self.handle.object)
        return 0

    cdef int copy(self, char *memory, uint64_t offset, uint64_t length, bint inward) except -1:
        cdef int error
        with nogil:
            error = pv_enter(&self.handle) or pv_finish(
                &self.handle, ibv_memcpy_to_dm(<ibv_dm *>self.handle.object, offset, memory, length) if inward else
                ibv_memcpy_from_dm(memory, <ibv_dm *>self.handle.object, offset, length))
        if self.failed(error):
            raise explain.failure(f"copy {'to' if inward else 'from'} dm", error,
                                  "the range must lie within it, and most devices want multiples of 4 bytes")
        return 0


cdef int check_dm_range(uint64_t offset, uint64_t length, uint64_t size, str direction) except -1:
    if offset > size or length > min(size - offset, <uint64_t>UINT32_MAX):
        raise explain.failure(f"copy {direction} dm", c.EFAULT,
                              f"{length} bytes at offset {offset} do not lie within the {size} that there are")
    return 0


cdef class DM(Handle):
    """Device memory: DM(ctx, AllocDmAttr(length)), or DM(ctx, handle=...) to import some.

    Attributes:
        context: The device that the memory is on.
    """
    cdef readonly Context context

    def __init__(self, context, dm_attr=None, *, handle=None):
        self.check_new()
        expect(context, Context, "context")
        cdef DMResource res = DMResource.__new__(DMResource)
        cdef uint32_t number = 0 if handle is None else as_u32(handle, "handle")
        cdef ibv_alloc_dm_attr attr
        cdef int error = c.EOPNOTSUPP
        memset(&attr, 0, sizeof(attr))
        res.imported, res.length = handle is not None, UINT64_MAX
        if not res.imported:
            expect(dm_attr, AllocDmAttr, "dm_attr")
            attr = (<Struct>dm_attr).c.dm
            res.length = attr.length
        cdef ContextResource device = <ContextResource>(<Context>context).resource
        # It shares no queue or doorbell with the context, so even a forked child may make one.
        cdef bint borrowed = device is not None and pv_inherited(&device.handle) and not device.finished
        cdef Owner owner = res.link("DM", () if borrowed else ((<Context>context).res(),))
        res.verbs = device.verbs
        if res.imported:
            need_symbol(res.verbs.ibv_import_dm, "ibv_import_dm")
        if not attr.comp_mask:
            with nogil:
                error = pv_enter(&res.handle) or pv_created(
                    &res.handle, res.verbs.ibv_import_dm(device.device.context, number) if res.imported else
                    ibv_alloc_dm(device.device.context, &attr))
        if res.failed(error) and res.imported:
            raise refused(device, "import DM", error, "imported device memory", NO_SUCH_HANDLE)
        if error:
            most = "" if borrowed else f" (Max available size is {context.query_device_ex().max_dm_size})"
            raise refused(device, f"allocate device memory of size {attr.length}{most}", error,
                          f"comp_mask {attr.comp_mask:#x}" if attr.comp_mask else "device memory",
                          "ask for less, or free some")
        self.adopt(owner)
        self.context = context

    cdef inline DMResource res(self):
        return <DMResource>self.live()

    cdef str describe(self):
        return "imported" if self.res().imported else f"{self.res().length} bytes"

    @property
    def handle(self):
        """The kernel's number for it, by which a context that shares `cmd_fd` imports it."""
        return (<ibv_dm *>self.live().handle.object).handle

    def unimport(self):
        """Closes imported device memory, and leaves the original alone."""
        unimport(self, self.resource is not None and (<DMResource>self.resource).imported)

    def export_dmabuf_fd(self):
        """Returns a new descriptor of a dma-buf of this memory, which the caller closes."""
        cdef DMResource res = self.res()
        cdef int fd = -1, error
        need_symbol(res.verbs.ibv_dm_export_dmabuf_fd, "ibv_dm_export_dmabuf_fd")
        with nogil:
            error = pv_enter(&res.handle)
            if not error:
                fd = res.verbs.ibv_dm_export_dmabuf_fd(<ibv_dm *>res.handle.object)
                error = pv_finish(&res.handle, -1 if fd < 0 else 0)
        if res.failed(error):
            raise explain.extended("export this DM", error, "dma-bufs of device memory", True)
        return fd

    def copy_to_dm(self, dm_offset, data, length):
        """Copies `length` bytes of `data` into the device memory."""
        cdef uint64_t offset = as_u64(dm_offset, "dm_offset"), count = as_u64(length, "length")
        view = first_bytes(data, count)
        check_dm_range(offset, count, self.res().length, "to")
        self.res().copy(<char *>PyMemoryView_GET_BUFFER(view).buf, offset, count, True)

    def copy_from_dm(self, dm_offset, length):
        """Returns `length` bytes of the device memory."""
        cdef uint64_t offset = as_u64(dm_offset, "dm_offset"), count = as_u64(length, "length")
        check_dm_range(offset, count, self.res().length, "from")
        cdef bytes data = PyBytes_FromStringAndSize(NULL, count)
        self.res().copy(data, offset, count, False)
        return data


cdef class DMMR(MR):
    """An MR of device memory. It needs IBV_ACCESS_ZERO_BASED: requests name its bytes from 0.

    Attributes:
        dm: The DM that it lies in. Closing that closes the MR.
    """
    cdef readonly DM dm
    cdef uint64_t origin

    def __init__(self, pd, length, access, dm, offset):
        self.check_new()
        expect(pd, PD, "pd")
        expect(dm, DM, "dm")
        cdef uint64_t size = as_u64(length, "length"), start = as_u64(offset, "offset")
        cdef uint32_t flags = as_u32(access, "access")
        cdef MRResource res = MRResource.__new__(MRResource)
        cdef Resource source = same_context(dm, (<PD>pd).res().context)
        cdef Owner owner = res.prepare(pd, bare_memory(0, size), flags, (source,))
        cdef ibv_pd *domain = <ibv_pd *>res.pd.handle.object
        cdef int error
        with nogil:
            error = pv_enter(&res.handle) or pv_created(
                &res.handle, ibv_reg_dm_mr(domain, <ibv_dm *>source.handle.object, start, size, flags))
        if res.failed(error):
            raise refused(res.pd.context, "register a device MR", error, "MRs of device memory",
                          explain.access_fault(pd.context, flags, error)
                          or "the range must lie within the DM, and access must have IBV_ACCESS_ZERO_BASED")
        self.finish(pd, owner)
        self.dm, self.origin = dm, start

    def read(self, length, offset=0):
        cdef uint64_t count = as_u64(length, "length"), start = as_u64(offset, "offset")
        check_dm_range(start, count, self.length, "from")
        return self.dm.copy_from_dm(self.origin + start, count)

    def write(self, data, length=None, offset=0):
        view = fitted(data, length, self.length)
        cdef uint64_t count = len(view), start = as_u64(offset, "offset")
        check_dm_range(start, count, self.length, "to")
        self.dm.copy_to_dm(self.origin + start, view, count)

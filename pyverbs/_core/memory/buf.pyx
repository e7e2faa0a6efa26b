# Buffers that the provider allocates, as a confidential guest needs, and MRs of them.

@cython.internal
@cython.final
@cython.no_gc
cdef class BlockResource(Resource):
    """The ibv_buf itself. Whatever may still touch its bytes owns it, so that it outlives a closed Buf."""
    cdef char *address
    cdef uint64_t size

    cdef int destroy(self) noexcept nogil:
        # With owners, its PD is closing under a view. It cannot be freed after that, so it stays mapped.
        if not self.owners:
            self.verbs.ibv_free_buf(self.handle.object)
        return 0


cdef class Buf(Handle):
    """`size` bytes from the provider of `pd`, for BufMR or MREx. Closing it closes those.

    Attributes:
        pd: The only PD that it can be registered in.
    """
    cdef readonly PD pd
    cdef BlockResource block

    def __init__(self, pd, size):
        self.check_new()
        expect(pd, PD, "pd")
        cdef BlockResource block = BlockResource.__new__(BlockResource)
        block.size = as_range(size, 1, INT64_MAX, "size")
        cdef PDResource domain = (<PD>pd).res()
        cdef Owner _until_linked = block.link("Buf", (domain,))
        cdef void *buf = NULL
        cdef int error
        need_symbol(block.verbs.ibv_alloc_buf, "ibv_alloc_buf")
        with nogil:
            error = pv_enter(&block.handle)
            if not error:
                block.address = <char *>block.verbs.ibv_alloc_buf(<ibv_pd *>domain.handle.object, block.size, &buf)
                error = pv_created(&block.handle, buf if block.address != NULL else NULL)
        if block.failed(error):
            raise refused(domain.context, f"allocate a Buf of {explain.size(block.size)}", error, "provider buffers",
                          "ask for less" if error == c.ENOMEM else None)
        self.adopt(Resource().link("Buf", (block,)))
        self.pd, self.block = pd, block

    cdef str describe(self):
        return f"{self.size} bytes at {self.addr:#x}"

    @property
    def addr(self):
        """The address of the first byte, which begins a page."""
        self.live()
        return <uintptr_t>self.block.address

    @property
    def size(self):
        """The number of bytes."""
        self.live()
        return self.block.size

    def export_dmabuf_fd(self):
        """Returns a new descriptor of the dma-buf behind it, which the caller closes. Ordinary memory has none."""
        cdef Resource res = self.live()
        cdef void *buf = self.block.handle.object
        cdef int fd = -1, error
        need_symbol(res.verbs.ibv_export_buf_dmabuf_fd, "ibv_export_buf_dmabuf_fd")
        with nogil:
            error = pv_enter(&res.handle)
            if not error:
                fd = res.verbs.ibv_export_buf_dmabuf_fd(buf)
                error = pv_finish(&res.handle, -1 if fd < 0 else 0)
        if res.failed(error):
            raise explain.failure("export this Buf", error, "only a Buf of a parent domain with "
                                  "IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC, in a confidential guest, "
                                  "lies in a dma-buf")
        return fd

    cdef Memory part(self, PD pd, object offset, uint64_t length):
        """`length` bytes to register in `pd`; with 0, all that follow `offset`."""
        self.live()
        cdef BlockResource block = self.block
        if pd.res().handle.object != (<Resource>block.parents[0]).handle.object:
            raise explain.failure("register a Buf", c.EINVAL, "it came from another PD; pass buf.pd")
        if not 0 <= offset < block.size or length > block.size - offset:
            raise explain.failure("register a Buf", c.EINVAL,
                                  f"{length} bytes at offset {offset} do not lie within its {block.size}")
        cdef Memory memory = bare_memory(<uintptr_t>block.address + offset, length or block.size - offset)
        memory.guards = [own(block)]
        return memory


cdef class BufMR(MR):
    """An MR of `length` bytes of a Buf, from `offset`; by default up to its end. `pd` is that of the Buf."""

    def __init__(self, pd, buf, length=0, access=0, offset=0):
        self.check_new()
        expect(pd, PD, "pd")
        expect(buf, Buf, "buf")
        cdef uint32_t flags = as_u32(access, "access")
        cdef Memory memory = (<Buf>buf).part(pd, as_u64(offset, "offset"), as_u64(length, "length"))
        cdef MRResource res = MRResource.__new__(MRResource)
        cdef Owner owner = res.prepare(pd, memory, flags, ((<Buf>buf).live(),))
        cdef ibv_pd *domain = <ibv_pd *>res.pd.handle.object
        cdef void *block = (<Buf>buf).block.handle.object
        cdef int error
        with nogil:
            error = pv_enter(&res.handle) or pv_created(
                &res.handle, res.verbs.ibv_reg_buf_mr(domain, block, memory.address, memory.length, flags))
        if res.failed(error):
            raise explain.cannot_register(pd.context, memory.length, flags, error, "BufMR")
        self.finish(pd, owner)

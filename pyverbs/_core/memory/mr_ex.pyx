# ibv_reg_mr_ex(), which takes every kind of memory, and the DMA handles that only it takes.

cdef class DmaHandleInitAttr(Struct):
    """Hints for PCIe on where an MR's data is used. `comp_mask` says which are set: IBV_DMAH_INIT_ATTR_MASK_*.

    Attributes:
        comp_mask: Which of the other three count.
        cpu_id: The CPU whose cache the data should go to. This process must be allowed to run on it.
        ph: PCIe's processing hint, 0 to 3, which says who uses the data next.
        tph_mem_type: IBV_TPH_MEM_TYPE_VM for volatile memory, or IBV_TPH_MEM_TYPE_PM for persistent.
    """

    def __init__(self, comp_mask=0, cpu_id=0, ph=0, tph_mem_type=0):
        self.comp_mask, self.cpu_id, self.ph, self.tph_mem_type = comp_mask, cpu_id, ph, tph_mem_type

    comp_mask = field(at(layout.dmah.comp_mask))
    cpu_id = field(at(layout.dmah.cpu_id))
    ph = field(at(layout.dmah.ph))
    tph_mem_type = field(at(layout.dmah.tph_mem_type))


@cython.internal
@cython.final
@cython.no_gc
cdef class DMAHandleResource(Resource):
    cdef int destroy(self) noexcept nogil:
        return self.verbs.ibv_dealloc_dmah(self.handle.object)


cdef class DMAHandle(Handle):
    """PCIe's processing hints (TPH), for MREx(dmah=...). Closing it closes those MRs.

    Attributes:
        context: The device whose MRs may use it.
    """
    cdef readonly Context context

    def __init__(self, ctx, init_attr):
        self.check_new()
        expect(ctx, Context, "ctx")
        expect(init_attr, DmaHandleInitAttr, "init_attr")
        cdef pv_dmah_init_attr attr = (<Struct>init_attr).c.dmah
        known_bits(attr.comp_mask, enums.ibv_dmah_init_attr_mask, "comp_mask")
        cdef DMAHandleResource res = DMAHandleResource.__new__(DMAHandleResource)
        cdef ContextResource device = (<Context>ctx).res()
        cdef Owner owner = res.link("DMAHandle", (device,))
        cdef int error
        need_symbol(res.verbs.ibv_alloc_dmah, "ibv_alloc_dmah")
        with nogil:
            error = pv_enter(&res.handle) or pv_created(
                &res.handle, res.verbs.ibv_alloc_dmah(device.device.context, &attr))
        if res.failed(error):
            raise refused(device, "allocate a DMA handle", error, "DMA handles",
                          "ph is 0 to 3, cpu_id is a CPU that this process may run on, and cpu_id and tph_mem_type "
                          "come together, and with ph")
        self.adopt(owner)
        self.context = ctx

    cdef str describe(self):
        return f"on {self.context.name!r}"


cdef object cannot_register_ex(MRResource res, Context context, uint64_t mask, int error):
    cause = explain.access_fault(context, res.access, error)
    if cause is None and error == c.EINVAL and mask & enums.IBV_REG_MR_MASK_IOVA:
        cause = "iova must lie at the same offset in its page as the first byte does"
    if cause is None and mask & enums.IBV_REG_MR_MASK_FD:
        cause = "fd must be a dma-buf that holds the whole range"
    if cause is None and error not in (c.EOPNOTSUPP, c.ENOSYS):
        return explain.cannot_register(context, UINT64_MAX if res.implicit else res.memory.length, res.access, error)
    return refused(res.pd.context, "register MR using extended API", error, "ibv_reg_mr_ex with these arguments", cause)


cdef class MREx(MR):
    """An MR, as MR() makes one, or of the dma-buf `fd` from `fd_offset`, or of the Buf `buf` from `address`.

    With `iova`, requests name its first byte by that address. `dmah` is a DMAHandle. The arguments imply `comp_mask`.
    """

    def __init__(self, pd, length=0, access=0, address=None, iova=None, fd=None, fd_offset=0, dmah=None,
                 bint implicit=False, buf=None, *, comp_mask=0, **kwargs):
        self.check_new()
        no_more_keywords(kwargs, "MREx()")
        expect(pd, PD, "pd")
        optional(dmah, DMAHandle, "dmah")
        optional(buf, Buf, "buf")
        cdef pv_mr_init_attr attr
        memset(&attr, 0, sizeof(attr))
        cdef uint64_t size = as_u64(length, "length"), start = 0 if address is None else as_u64(address, "address")
        cdef uint32_t flags = as_u32(access, "access")
        attr.fd_offset = as_uint(fd_offset, INT64_MAX, "fd_offset")
        attr.iova = attr.fd_offset if iova is None else as_u64(iova, "iova")
        attr.comp_mask = ((enums.IBV_REG_MR_MASK_ADDR if fd is None else
                           enums.IBV_REG_MR_MASK_FD | enums.IBV_REG_MR_MASK_FD_OFFSET | enums.IBV_REG_MR_MASK_IOVA)
                          | enums.IBV_REG_MR_MASK_IOVA * (iova is not None)
                          | enums.IBV_REG_MR_MASK_DMAH * (dmah is not None)
                          | enums.IBV_REG_MR_MASK_BUF * (buf is not None))
        if known_bits(comp_mask, enums.ibv_mr_init_attr_mask, "comp_mask") & ~attr.comp_mask:
            fault = "comp_mask names an argument that is not given; leave comp_mask out"
        elif fd is not None and (start or buf is not None or not size) or implicit and (
                fd is not None or buf is not None or iova is not None):
            fault = "give either an address (in a buf, if any), or fd and a length, or implicit with no iova"
        elif fd is None and attr.fd_offset:
            fault = "fd_offset needs fd"
        else:
            fault = None
        if fault:
            raise explain.failure("register MR using extended API", c.EINVAL, fault)

        cdef Memory memory
        if fd is not None:
            file = buffers.duplicate(as_uint(fd, INT32_MAX, "fd"))
            attr.fd, memory = file.fileno(), bare_memory(0, size)
            memory.guards = [file]
        elif buf is not None:
            memory = (<Buf>buf).part(pd, start - (<Buf>buf).addr if start else 0, size)
        else:
            memory = plain_memory(pd, size, flags, start, implicit)
        if attr.iova > UINT64_MAX - memory.length:
            raise RangeError(f"iova + length must fit in 64 bits, and {attr.iova:#x} + {memory.length} does not")
        attr.access = flags
        attr.addr, attr.length = (NULL, UINT64_MAX) if implicit else (<void *>memory.address, memory.length)

        cdef MRResource res = MRResource.__new__(MRResource)
        parents = tuple([same_context(part, (<PD>pd).res().context) for part in (dmah, buf) if part is not None])
        cdef Owner owner = res.prepare(pd, memory, flags, parents)
        cdef ibv_pd *domain = <ibv_pd *>res.pd.handle.object
        cdef int error
        attr.dmah, attr.buf = object_of(dmah), NULL if buf is None else (<Buf>buf).block.handle.object
        res.implicit = implicit
        if iova is not None or fd is not None:
            res.base = attr.iova
        need_symbol(res.verbs.ibv_reg_mr_ex, "ibv_reg_mr_ex")
        with nogil:
            error = pv_enter(&res.handle) or pv_created(&res.handle, res.verbs.ibv_reg_mr_ex(domain, &attr))
        if res.failed(error):
            raise cannot_register_ex(res, pd.context, attr.comp_mask, error)
        self.finish(pd, owner)

    @property
    def buf(self):
        """The address of the first byte in this process; for a dma-buf, `iova`."""
        return <uintptr_t>self.res().memory.address or self.iova

    @property
    def iova(self):
        """The address by which requests name the first byte."""
        return self.res().base

# Address handles.

@cython.internal
@cython.final
@cython.no_gc
cdef class AHResource(Resource):
    cdef PDResource pd

    cdef bint still_in_use(self) except -1:
        return self.handle.uses != NULL and hold_while_used(self.pd.keys, &self.handle, own(self))

    cdef int on_closing(self) except -1:
        hold_while_used(self.pd.keys, &self.handle, None)  # a pool's slots point to the records
        return 0

    cdef int destroy(self) noexcept nogil:
        return self.verbs.ibv_destroy_ah(<ibv_ah *>self.handle.object)


cdef class AH(Handle):
    """Where a datagram goes: AH(pd, attr=...), or AH(pd, wc=..., grh=..., port_num=...) to answer one.

    `grh` is a GRH, a buffer that starts with the 40 bytes received, or their address within an MR of `pd`.

    Attributes:
        pd: The PD whose QPs may send with it.
        context: The device of that PD.
    """
    cdef readonly PD pd
    cdef str destination

    context = Alias("pd.context")

    def __init__(self, pd, *, attr=None, wc=None, grh=None, port_num=1):
        self.check_new()
        expect(pd, PD, "pd")
        cdef uint8_t port = as_uint(port_num, UINT8_MAX, "port_num")
        cdef ibv_ah_attr path
        cdef ibv_wc received
        cdef ibv_grh header
        cdef bint answer = attr is None
        if (attr is None) == (wc is None):
            raise ArgumentError("AH needs either attr=, or wc= with grh= and port_num=")
        read_grh(grh, <PD>pd, &header)
        if answer:
            expect(wc, WC, "wc")
            received = (<WC>wc).c
            self.destination = f"the sender of request {received.wr_id}"
        else:
            expect(attr, AHAttr, "attr")
            path = (<AHAttr>attr).c.ah
            self.destination = attr.dgid or f"LID {path.dlid}"
            # On InfiniBand libmlx5 asks the kernel nothing, and what is sent from an empty GID is lost.
            if path.dlid and path.is_global and path.grh.sgid_index:
                if fault := explain.gid_fault(pd.context, path.port_num, path.grh.sgid_index):
                    raise explain.failure("create AH", c.EINVAL, fault)
        cdef AHResource res = AHResource.__new__(AHResource)
        res.pd = (<PD>pd).res()
        res.handle.domain = res.pd.keys
        cdef Owner owner = res.link("AH", (res.pd,))
        cdef ibv_pd *domain = <ibv_pd *>res.pd.handle.object
        cdef int error = c.EINVAL
        if "cm_only" in res.pd.context.quirks:
            raise UnsupportedError("Failed to create AH: an iWARP device has no datagrams; use a connection")
        if answer and "no_grh" in res.pd.context.quirks:
            raise UnsupportedError("Failed to create AH: EFA does not say where a datagram came from; exchange "
                                   "qp.endpoint() beforehand, and answer with to=")
        if has_port(res.pd.context, port if answer else path.port_num):
            with nogil:
                error = pv_enter(&res.handle) or pv_created(
                    &res.handle, res.verbs.ibv_create_ah_from_wc(domain, &received, &header, port) if answer else
                    res.verbs.ibv_create_ah(domain, &path))
        if res.failed(error):
            raise explain.failure(
                "create AH", error, "the WC and the GRH name no address of this port; pass those of a datagram that "
                "it received" if answer else explain.path_fault(pd.context, attr, error))
        self.adopt(owner)
        self.pd = pd

    cdef str describe(self):
        return f"to {self.destination}"

    def close(self):
        """Takes no more requests. It is destroyed once those in flight, which may still need it, are over."""
        if self.resource is not None:
            pv_mark_closing(&self.resource.handle)
            self.owner = None


cdef const void *registered_at(PD pd, uint64_t address, uint64_t length) except NULL:
    """The result is good until Python code next runs."""
    if pv_is_registered(pd.res().keys, address, length):
        return <const void *><uintptr_t>address
    raise BoundsError(f"the {length} bytes at {address:#x} lie in no MR of this PD; pass the buffer itself")


cdef int read_grh(object grh, PD pd, ibv_grh *header) except -1:
    memset(header, 0, sizeof(header[0]))
    if isinstance(grh, GRH):
        header[0] = (<GRH>grh).c.grh
    elif isinstance(grh, int):
        if grh:
            memcpy(header, registered_at(pd, as_u64(grh, "grh"), sizeof(header[0])), sizeof(header[0]))
    elif grh is not None:
        view = buffers.view_of(grh)
        if view.nbytes < sizeof(header[0]):
            raise BoundsError(f"a GRH has 40 bytes, and grh has only {view.nbytes}")
        memcpy(header, PyMemoryView_GET_BUFFER(view).buf, sizeof(header[0]))
    return 0

# Memory windows: remote access to a part of an MR, granted and revoked by a request.

cdef class MWBindInfo(PyverbsCM):
    """The range of an MR that a window opens. A length of 0 unbinds a type 1 window.

    Attributes:
        mr: The MR that the range lies in. It needs IBV_ACCESS_MW_BIND.
        addr: The address of the range's first byte, and not its offset.
        length: The range's size in bytes.
        mw_access_flags: What the peer may do there, as IBV_ACCESS_REMOTE_* bits.
    """
    cdef readonly MR mr
    cdef readonly uint64_t addr, length
    cdef readonly uint32_t mw_access_flags

    def __init__(self, mr, addr, length, mw_access_flags):
        self.mr, self.addr, self.length = optional(mr, MR, "mr"), as_u64(addr, "addr"), as_u64(length, "length")
        self.mw_access_flags = as_u32(mw_access_flags, "mw_access_flags")

    def __repr__(self):
        return f"MWBindInfo({self.mr!r}, {self.addr:#x}, {self.length}, {self.mw_access_flags:#x})"


cdef class MWBind(PyverbsCM):
    """The request that qp.bind_mw() posts.

    Attributes:
        info: The MWBindInfo of the range to open.
        send_flags: IBV_SEND_SIGNALED for a completion, and IBV_SEND_FENCE to wait for earlier reads.
        wr_id: Any 64-bit number, which comes back in the completion.
    """
    cdef readonly MWBindInfo info
    cdef readonly uint32_t send_flags
    cdef readonly uint64_t wr_id

    def __init__(self, info, send_flags, wr_id=0):
        expect(info, MWBindInfo, "info")
        self.info, self.send_flags, self.wr_id = info, as_u32(send_flags, "send_flags"), as_u64(wr_id, "wr_id")

    def __repr__(self):
        return f"MWBind({self.info!r}, {self.send_flags:#x}, wr_id={self.wr_id})"


@cython.internal
@cython.final
@cython.no_gc
cdef class MWResource(Resource):
    cdef PDResource pd
    cdef MRResource bound  # one of its parents: a region cannot be deregistered under a window
    cdef Resource through  # another: nor can the QP that bound a type 2 window be destroyed

    cdef int on_closing(self) except -1:
        pv_end_uses(self.pd.keys, &self.handle, NULL)
        return 0

    cdef int destroy(self) noexcept nogil:
        return ibv_dealloc_mw(<ibv_mw *>self.handle.object)


cdef class MW(Handle):
    """A memory window. Closing the MR that it was last bound to, or for type 2 that QP, closes it too.

    Attributes:
        pd: The PD of the MRs that it can be bound to.
        context: The device of that PD.
    """
    cdef readonly PD pd

    context = Alias("pd.context")

    def __init__(self, pd, mw_type):
        self.check_new()
        expect(pd, PD, "pd")
        cdef int kind = as_int(mw_type, "mw_type"), error = c.EINVAL
        cdef MWResource res = MWResource.__new__(MWResource)
        res.pd = (<PD>pd).res()
        res.handle.domain = res.pd.keys
        cdef Owner owner = res.link("MW", (res.pd,))
        cdef ibv_pd *domain = <ibv_pd *>res.pd.handle.object
        if kind not in (IBV_MW_TYPE_1, IBV_MW_TYPE_2):
            raise explain.failure("allocate MW", error, f"mw_type is {kind}; pass IBV_MW_TYPE_1 or IBV_MW_TYPE_2")
        with nogil:
            error = pv_enter(&res.handle) or pv_created(&res.handle, ibv_alloc_mw(domain, kind))
        if res.failed(error):
            raise refused(res.pd.context, "allocate MW", error, f"memory windows of type {kind}",
                          explain.exhausted(pd.context, "max_mw", error))
        self.adopt(owner)
        self.pd = pd

    cdef str describe(self):
        return f"type {self.type}, rkey={self.rkey:#x}"

    @property
    def handle(self):
        """The kernel's number for it."""
        return (<ibv_mw *>self.live().handle.object).handle

    @property
    def rkey(self):
        """The key of the last bind posted."""
        return (<ibv_mw *>self.live().handle.object).rkey

    @property
    def type(self):
        """IBV_MW_TYPE_1, which qp.bind_mw() binds, or IBV_MW_TYPE_2, which a request binds for its own QP."""
        return (<ibv_mw *>self.live().handle.object).type


def mwtype2str(mw_type):
    """The C name of a window's type, such as "IBV_MW_TYPE_2"."""
    return {1: "IBV_MW_TYPE_1", 2: "IBV_MW_TYPE_2"}.get(mw_type, f"Unknown MW type ({mw_type})")


cdef WRExtra bind_of(object mw, object bind_info, int kind):
    expect(mw, MW, "mw")
    expect(bind_info, MWBindInfo, "bind_info")
    cdef MWBindInfo info = <MWBindInfo>bind_info
    cdef WRExtra extra = WRExtra.__new__(WRExtra)
    extra.mw, extra.mr = mw, info.mr
    extra.c.mw = &extra.mw.live().handle
    if (<ibv_mw *>extra.c.mw.object).type != kind:
        raise explain.failure("bind MW", c.EINVAL, "a type 1 window is bound by qp.bind_mw(), and a type 2 window "
                              "by set_bind_wr() or wr_bind_mw()")
    extra.c.address, extra.c.length, extra.c.access = info.addr, info.length, info.mw_access_flags
    if extra.mr is None and kind == IBV_MW_TYPE_1 and not extra.c.length:
        extra.mr = extra.mw.pd.register(bytearray(1))  # soft-RoCE's provider reads the MR even to unbind
    if extra.mr is not None:
        extra.c.mr = &extra.mr.live().handle
    return extra


cdef int note_binds(QueueHandle target, const pv_request *requests, list extras, size_t posted) except -1:
    """Ties each window whose bind was posted to its new MR. The old one is held until the bind is over."""
    cdef Queue queue = target.sends
    cdef MWResource window
    cdef MRResource old, new
    cdef WRExtra extra
    cdef size_t i
    for i in range(posted):
        extra = extras[i]
        if extra is None or extra.mw is None or requests[i].opcode not in (IBV_WR_BIND_MW, PV_WR_BIND_TYPE_1):
            continue
        window = <MWResource>extra.mw.resource
        old, new = window.bound, <MRResource>extra.mr.resource if extra.c.length and extra.mr is not None else None
        if pv_state(&window.handle) or new is not None and pv_state(&new.handle):
            continue
        if requests[i].opcode == IBV_WR_BIND_MW:
            (<ibv_mw *>window.handle.object).rkey = requests[i].rkey  # in C this is left to the caller
            if window.through is not target.resource and not pv_state(&target.resource.handle):
                window.add_parent(target.resource)
                window.through, last = target.resource, window.through
                if last is not None:
                    window.drop_parent(last)
        if new is not None:
            window.add_parent(new)
        window.bound = new
        if old is not None:
            queue.hold_for_all(own(old))
            window.drop_parent(old)
    return 0

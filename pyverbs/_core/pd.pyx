# Protection domains.

cdef enum:
    DEFAULT_SGES = 4
    DEFAULT_INLINE = 64


@cython.internal
@cython.final
@cython.no_gc
cdef class PDResource(Resource):
    cdef pv_keys keys
    cdef set qps

    def __cinit__(self):
        self.qps = set()
        if not pv_keys_init(&self.keys):
            raise MemoryError()

    def __dealloc__(self):
        free(self.keys.buckets)

    cdef int destroy(self) noexcept nogil:
        return self.verbs.ibv_dealloc_pd(<ibv_pd *>self.handle.object)

    cdef bint hold_while_used(self, object keep, uint32_t key, const pv_handle *ah) except -1:
        """Has each queue with a request in flight that uses `ah`, or else `key`, hold `keep` until that is over.

        A resource is held through a new Owner. Returns whether there was any such request.
        """
        cdef QPResource qp
        cdef Queue queue
        cdef uint32_t sequence
        cdef list uses = []
        for qp in list(self.qps):
            for queue in (qp.sends, qp.receives):
                if pv_last_use(&queue.c, key, ah, &sequence):
                    uses.append((queue, sequence))
        if uses and isinstance(keep, Resource):
            keep = own(keep)
        for queue, sequence in uses:
            queue.hold(keep, sequence)
        return bool(uses)


cdef class PD(Handle):
    """A protection domain: the MRs, AHs and QPs that may be used together."""
    cdef readonly Context context

    def __init__(self, creator, **kwargs):
        self.check_new()
        no_more_keywords(kwargs, "PD()")
        expect(creator, Context, "creator")
        cdef ContextResource device = (<Context>creator).res()
        cdef PDResource res = PDResource.__new__(PDResource)
        cdef Owner owner = res.link("PD", (device,))
        cdef int error
        with nogil:
            error = pv_enter(&res.handle) or pv_created(&res.handle, res.verbs.ibv_alloc_pd(device.device.context))
        if res.failed(error):
            raise explain.failure("allocate PD", error, explain.exhausted(creator, "max_pd", error))
        self.adopt(owner)
        self.context = creator

    cdef inline PDResource res(self):
        return <PDResource>self.live()

    cdef str describe(self):
        return f"{self.handle} on {self.context.name!r}"

    @property
    def handle(self):
        return (<ibv_pd *>self.live().handle.object).handle

    @property
    def pd(self):
        """The address of the ibv_pd."""
        return <uintptr_t>self.live().handle.object

    def register(self, buffer, *, bint remote_write=False, bint remote_read=False, bint atomic=False):
        """Registers a contiguous buffer or CPU tensor in place, and returns its MR.

        The MR holds the buffer, which cannot be resized meanwhile. Peers get only the access that is asked for.
        """
        cdef Memory memory = borrow_memory(buffer)
        cdef MR mr = MR.__new__(MR)
        if not memory.writable and (remote_write or atomic):
            raise ArgumentError(f"this {type_name(buffer)} is read-only, so peers cannot be allowed to change it; "
                                "register a writable buffer, such as a bytearray")
        mr.register(self, memory, IBV_ACCESS_LOCAL_WRITE * memory.writable | IBV_ACCESS_REMOTE_WRITE * remote_write
                    | IBV_ACCESS_REMOTE_READ * remote_read | IBV_ACCESS_REMOTE_ATOMIC * atomic)
        return mr

    def create_qp(self, cq, recv_cq=None, *, qp_type=IBV_QPT_RC, max_send_wr=128, max_recv_wr=128,
                  max_send_sge=None, max_recv_sge=None, max_inline_data=None, bint sq_sig_all=False,
                  bint hold_gil=False):
        """Returns a QP, ready for endpoint() and connect(). Receives complete on `recv_cq`, or else on `cq`.

        By default a request takes up to 4 buffers, and 64 bytes inline if the device can do that.
        """
        self.live()
        expect(cq, CQ, "cq")
        limits = self.context.query_device()
        sges = min(DEFAULT_SGES, limits.max_sge)
        cap = QPCap(max_send_wr, max_recv_wr, sges if max_send_sge is None else max_send_sge,
                    sges if max_recv_sge is None else max_recv_sge,
                    DEFAULT_INLINE if max_inline_data is None else max_inline_data)
        attr = QPInitAttr(qp_type, None, cq, cq if recv_cq is None else recv_cq, None, cap, sq_sig_all)
        cdef QP qp = QP.__new__(QP)
        cdef bint spare = attr.qp_type == IBV_QPT_RC and attr.max_send_wr < limits.max_qp_wr
        try:
            qp.create(self, attr, hold_gil, True, spare)
        except PyverbsRDMAError as error:
            if max_inline_data is not None or error.error_code != c.EINVAL:
                raise
            attr.max_inline_data = 0  # no query tells a device's inline limit
        else:
            return qp
        qp.create(self, attr, hold_gil, True, spare)
        return qp

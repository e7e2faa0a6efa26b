# Protection domains.

cdef enum:
    DEFAULT_SGES = 4

cdef uint32_t WRITING_ACCESS = (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC
                                | enums.IBV_ACCESS_MW_BIND)

cdef set open_domains = set()  # where an address that comes without its PD is looked for


@cython.internal
@cython.no_gc
cdef class PDResource(Resource):
    cdef ContextResource context
    cdef pv_keys own_keys
    cdef pv_keys *keys  # shared with its parent domains, which are the same domain
    cdef bint imported

    def __cinit__(self):
        self.keys = &self.own_keys
        if not pv_keys_init(&self.own_keys):
            raise MemoryError()

    def __dealloc__(self):
        pv_keys_free(&self.own_keys)

    cdef int destroy(self) noexcept nogil:
        if not self.imported:
            return self.verbs.ibv_dealloc_pd(<ibv_pd *>self.handle.object)
        self.verbs.ibv_unimport_pd(<ibv_pd *>self.handle.object)
        return 0

    cdef int release(self) except -1:
        open_domains.discard(self)
        return 0


@cython.internal
@cython.final
@cython.no_gc
cdef class BorrowedPDResource(PDResource):
    """A CMID's PD, under a handle whose close() takes only what was made through it."""

    cdef int destroy(self) noexcept nogil:
        return 0


cdef class CMIDBase(PyverbsCM):
    """What PD() and MR() know a CMID by."""


cdef PD domain_of(cmid):
    pd = cmid.pd
    if pd is None:
        raise ArgumentError("this CMID has no device yet; bind or resolve an address first")
    expect(pd, PD, "the id's pd")
    return <PD>pd


cdef class PD(Handle):
    """A protection domain: the MRs, AHs and QPs that may be used together.

    PD(ctx, handle=...) imports one from the context that `ctx` shares; closing it leaves the original alone.
    PD(cmid) stands for the id's own, in the same way.

    Attributes:
        context: The device that it is on.
    """
    cdef readonly Context context

    def __init__(self, creator, *, handle=None, **kwargs):
        self.check_new()
        no_more_keywords(kwargs, "PD()")
        if isinstance(creator, CMIDBase) and handle is None:
            self.borrow(domain_of(creator))
            return
        expect(creator, Context, "creator")
        cdef uint32_t number = 0 if handle is None else as_u32(handle, "handle")
        cdef PDResource res = PDResource.__new__(PDResource)
        res.context, res.imported = (<Context>creator).res(), handle is not None
        cdef Owner owner = res.link("PD", (res.context,))
        cdef ibv_context *device = res.context.device.context
        cdef int error
        if res.imported:
            need_symbol(res.verbs.ibv_import_pd, "ibv_import_pd")
        with nogil:
            error = pv_enter(&res.handle) or pv_created(
                &res.handle,
                res.verbs.ibv_import_pd(device, number) if res.imported else res.verbs.ibv_alloc_pd(device))
        if res.failed(error) and res.imported:
            raise refused(res.context, "import PD", error, "imported PDs", NO_SUCH_HANDLE)
        if error:
            raise explain.failure("allocate PD", error, explain.exhausted(creator, "max_pd", error))
        self.adopt(owner)
        open_domains.add(res)
        self.context = creator

    cdef int borrow(self, PD original) except -1:
        cdef PDResource res = BorrowedPDResource.__new__(BorrowedPDResource), base = original.res()
        res.context, res.keys, res.goes_first = base.context, base.keys, True
        cdef Owner owner = res.link("PD", (base,))
        res.handle.object = base.handle.object
        self.adopt(owner)
        self.context = original.context
        return 0

    cdef inline PDResource res(self):
        return <PDResource>self.live()

    cdef str describe(self):
        return f"{self.handle} on {self.context.name!r}"

    @property
    def handle(self):
        """The kernel's number for it, by which a context that shares `cmd_fd` imports it."""
        return (<ibv_pd *>self.live().handle.object).handle

    @property
    def pd(self):
        """The address of the ibv_pd."""
        return <uintptr_t>self.live().handle.object

    def register(self, buffer, *, bint remote_write=False, bint remote_read=False, bint atomic=False, access=None):
        """Registers a contiguous buffer, or a CPU or CUDA tensor, in place, and returns its MR.

        The MR holds the buffer, which cannot be resized meanwhile. Peers get only the access that is asked for.
        `access` gives other IBV_ACCESS_* flags, in place of the local write access that a writable buffer gets.
        """
        cdef uint32_t flags = 0 if access is None else as_u32(access, "access")
        cdef bint on_gpu = is_tensor(buffer) and buffers.gpu_of(buffer) is not None
        cdef Memory memory = gpu_memory(buffer) if on_gpu else borrow_memory(buffer)
        cdef MR mr = MR.__new__(MR)
        flags |= (IBV_ACCESS_LOCAL_WRITE * (memory.writable and access is None) | IBV_ACCESS_REMOTE_WRITE * remote_write
                  | IBV_ACCESS_REMOTE_READ * remote_read | IBV_ACCESS_REMOTE_ATOMIC * atomic)
        if not memory.writable and flags & WRITING_ACCESS:
            raise ArgumentError(f"this {type_name(buffer)} is read-only, so peers cannot be allowed to change it; "
                                "register a writable buffer, such as a bytearray")
        if on_gpu:
            register_on_gpu(mr, self, memory, flags)
        else:
            mr.register(self, memory, flags)
        return mr

    def unimport(self):
        """Closes an imported PD, and leaves the original alone."""
        unimport(self, self.resource is not None and (<PDResource>self.resource).imported)

    def advise_mr(self, advise, flags, sg_list):
        """Asks the device to prefetch these ranges of on-demand MRs."""
        cdef int advice = as_u32(advise, "advise"), error
        cdef uint32_t bits = as_u32(flags, "flags")
        cdef WorkRequest ranges = RecvWR()
        ranges.set_sges(sg_list)
        check_size(ranges.held, MOST_ARRAY_BYTES // sizeof(ibv_sge), 0, "the number of SGEs", "advise MR")
        cdef PDResource res = self.res()
        with nogil:
            error = pv_enter(&res.handle) or pv_finish(
                &res.handle, ibv_advise_mr(<ibv_pd *>res.handle.object, advice, bits, ranges.c.sges, ranges.held))
        if res.failed(error):
            raise refused(res.context, "advise MR", error, "this advice on on-demand paging",
                          "each SGE must lie in an MR of this PD that has IBV_ACCESS_ON_DEMAND")

    def create_srq(self, *, max_wr=128, max_sge=1, bint hold_gil=False):
        """Returns a receive queue for QPs to share, through create_qp(srq=...)."""
        return SRQ(self, SrqInitAttr(SrqAttr(max_wr, max_sge)), hold_gil=hold_gil)

    def create_qp(self, cq, recv_cq=None, *, qp_type=None, max_send_wr=128, max_recv_wr=128, max_send_sge=None,
                  max_recv_sge=None, max_inline_data=None, bint sq_sig_all=False, bint hold_gil=False, srq=None,
                  create_flags=0, send_ops=0, xrcd=None, max_tso_header=0, rx_hash=None, ind_table=None,
                  source_qpn=None):
        """Returns a QP, ready for endpoint() and connect(). Receives complete on `recv_cq`, or else on `cq`.

        By default it is RC, or on EFA SRD, and a request takes up to 4 buffers and 64 bytes inline, if the device can.
        The arguments after `srq` are extensions; one that is given and not supported raises UnsupportedError.
        """
        self.live()
        if qp_type is None:
            qp_type = (IBV_QPT_XRC_RECV if xrcd is not None else IBV_QPT_RAW_PACKET if rx_hash is not None else
                       IBV_QPT_UD if source_qpn is not None else
                       IBV_QPT_DRIVER if self.context.res().is_efa else IBV_QPT_RC)
        if xrcd is None and rx_hash is None:
            expect(cq, CQ, "cq")
        limits = self.context.res().limits
        sges = min(DEFAULT_SGES, limits.max_sge)
        cap = QPCap(max_send_wr, max_recv_wr, sges if max_send_sge is None else max_send_sge,
                    sges if max_recv_sge is None else max_recv_sge,
                    0 if max_inline_data is None else max_inline_data)
        cdef QPInitAttrEx attr = QPInitAttrEx(
            qp_type, None, cq, cq if recv_cq is None else recv_cq, srq, cap, sq_sig_all, 0, self, xrcd, create_flags,
            max_tso_header, 0 if source_qpn is None else source_qpn, rx_hash, ind_table, send_ops)
        if source_qpn is not None:
            attr.create_flags |= IBV_QP_CREATE_SOURCE_QPN
        attr.imply_mask()
        cdef QP qp = QPEx.__new__(QPEx) if attr.send_ops_flags or ind_table is not None else QP.__new__(QP)
        qp.create(self, attr, hold_gil, True, max_inline_data is None)
        if attr.qp_type == IBV_QPT_RAW_PACKET and ind_table is None:  # it has no peer to wait for
            qp.advance(QPAttr(port_num=self.context.port_num), IBV_QPS_RTS)
        return qp

# libefa's own verbs, which pyverbs.providers.efa.efadv offers.

cdef class EfaDVDeviceAttr(Struct):
    """What EfaContext.query_efa_device() returns.

    Attributes:
        comp_mask: Always 0.
        max_sq_wr, max_rq_wr: The most requests in a send queue, and in a receive queue.
        max_sq_sge, max_rq_sge: The most buffers in a send, and in a receive.
        inline_buf_size: The most bytes inline.
        inline_buf_size_ex: The same with wide requests, which halve the send queue; 0 from an older libefa.
        device_caps: EFADV_DEVICE_ATTR_CAPS_* bits, as far as this libefa knows them.
        max_rdma_size: The most bytes in one read or write.
    """
    comp_mask = reported(at(layout.efa_device.comp_mask))
    max_sq_wr = reported(at(layout.efa_device.max_sq_wr))
    max_rq_wr = reported(at(layout.efa_device.max_rq_wr))
    max_sq_sge = reported(at(layout.efa_device.max_sq_sge))
    max_rq_sge = reported(at(layout.efa_device.max_rq_sge))
    inline_buf_size = reported(at(layout.efa_device.inline_buf_size))
    inline_buf_size_ex = reported(at(layout.efa_device.inline_buf_size_ex))
    device_caps = reported(at(layout.efa_device.device_caps))
    max_rdma_size = reported(at(layout.efa_device.max_rdma_size))


cdef class EfaDVSQDepthAttr(Struct):
    """The requests that EfaContext.get_max_sq_depth() is asked about.

    Attributes:
        comp_mask: Must be 0.
        flags: EFADV_SQ_DEPTH_ATTR_* bits.
        max_send_sge, max_rdma_sge: The most buffers in a send, and in a read or a write.
        max_inline_data: The most bytes inline.
    """
    comp_mask = field(at(layout.efa_sq.comp_mask))
    flags = field(at(layout.efa_sq.flags))
    max_send_sge = field(at(layout.efa_sq.max_send_sge))
    max_rdma_sge = field(at(layout.efa_sq.max_rdma_sge))
    max_inline_data = field(at(layout.efa_sq.max_inline_data))


cdef class EfaDVRQDepthAttr(Struct):
    """The receives that EfaContext.get_max_rq_depth() is asked about.

    Attributes:
        comp_mask: Must be 0.
        max_recv_sge: The most buffers in a receive: 1 or more.
    """
    comp_mask = field(at(layout.efa_rq.comp_mask))
    max_recv_sge = field(at(layout.efa_rq.max_recv_sge))


cdef class EfaContext(Context):
    """An open device, with EFA's own queries."""

    def __init__(self, name=""):
        Context.__init__(self, name=name)

    def query_efa_device(self):
        """Returns EFA's own limits and capabilities, as an EfaDVDeviceAttr."""
        cdef ContextResource res = self.res()
        cdef EfaDVDeviceAttr attr = EfaDVDeviceAttr.__new__(EfaDVDeviceAttr)
        need_vendor(res, res.vendor.efadv_query_device, "efadv_query_device")
        attr.c.efa_device = res.efa
        return attr

    def get_max_sq_depth(self, attr):
        """Returns the largest max_send_wr for the requests that an EfaDVSQDepthAttr describes."""
        expect(attr, EfaDVSQDepthAttr, "attr")
        return self.max_depth(same_bytes(Struct, <Struct>attr), True)

    def get_max_rq_depth(self, attr):
        """Returns the largest max_recv_wr for the receives that an EfaDVRQDepthAttr describes."""
        expect(attr, EfaDVRQDepthAttr, "attr")
        return self.max_depth(same_bytes(Struct, <Struct>attr), False)

    cdef int max_depth(self, Struct attr, bint sends) except -1:
        cdef ContextResource res = self.res()
        cdef int depth = 0, error = c.EINVAL
        need_vendor(res, res.vendor.efadv_get_max_sq_depth, f"efadv_get_max_{'sq' if sends else 'rq'}_depth")
        if sends or attr.c.efa_rq.max_recv_sge:  # which libefa divides by
            with nogil:
                error = pv_enter(&res.handle)
                if not error:
                    if sends:
                        depth = res.vendor.efadv_get_max_sq_depth(res.device.context, &attr.c.efa_sq,
                                                                  sizeof(attr.c.efa_sq))
                    else:
                        depth = res.vendor.efadv_get_max_rq_depth(res.device.context, &attr.c.efa_rq,
                                                                  sizeof(attr.c.efa_rq))
                    error = pv_finish(&res.handle, min(depth, 0))
        if res.failed(error):
            raise explain.failure("get a queue's depth", error, "no queue takes such requests; see query_efa_device()")
        return depth


cdef class EfaDVAHAttr(Struct):
    """What EfaAH.query_efa_ah() returns.

    Attributes:
        comp_mask: Always 0.
        ahn: The device's number for the address, which a receive from there has as its `slid`.
    """
    comp_mask = reported(at(layout.efa_ah.comp_mask))
    ahn = reported(at(layout.efa_ah.ahn))


cdef class EfaAH(AH):
    """An address handle, with EFA's own query."""

    def query_efa_ah(self):
        """Returns an EfaDVAHAttr."""
        cdef EfaDVAHAttr attr = EfaDVAHAttr.__new__(EfaDVAHAttr)
        cdef AHResource res = <AHResource>self.live()
        cdef ContextResource context = res.pd.context
        cdef int error
        need_vendor(context, context.vendor.efadv_query_ah, "efadv_query_ah")
        with nogil:
            error = pv_enter(&res.handle) or pv_finish(&res.handle, context.vendor.efadv_query_ah(
                <ibv_ah *>res.handle.object, &attr.c.efa_ah, sizeof(attr.c.efa_ah)))
        if res.failed(error):
            raise explain.failure("query the AH", error)
        return attr


cdef class EfaDVMRAttr(Struct):
    """What EfaMR.query() returns: the interconnects by which the device reaches the memory.

    Attributes:
        comp_mask: Always 0.
        ic_id_validity: EFADV_MR_ATTR_VALIDITY_* bits, for those of the next three that are known.
        recv_ic_id, rdma_read_ic_id, rdma_recv_ic_id: For receives, for reads of it, and for writes to it.
    """
    comp_mask = reported(at(layout.efa_mr.comp_mask))
    ic_id_validity = reported(at(layout.efa_mr.ic_id_validity))
    recv_ic_id = reported(at(layout.efa_mr.recv_ic_id))
    rdma_read_ic_id = reported(at(layout.efa_mr.rdma_read_ic_id))
    rdma_recv_ic_id = reported(at(layout.efa_mr.rdma_recv_ic_id))


cdef class EfaMR(MR):
    """Registered memory, with EFA's own query."""

    def query(self):
        """Returns an EfaDVMRAttr."""
        cdef EfaDVMRAttr attr = EfaDVMRAttr.__new__(EfaDVMRAttr)
        cdef MRResource res = self.res()
        cdef ContextResource context = res.pd.context
        cdef int error
        need_vendor(context, context.vendor.efadv_query_mr, "efadv_query_mr")
        with nogil:
            error = pv_enter(&res.handle) or pv_finish(&res.handle, context.vendor.efadv_query_mr(
                <ibv_mr *>res.handle.object, &attr.c.efa_mr, sizeof(attr.c.efa_mr)))
        if res.failed(error):
            raise refused(context, "query the MR", error, "that query")
        return attr


cdef class EfaDVCQInitAttr(Struct):
    """EFA's part of what EfaCQ() is made from.

    Attributes:
        comp_mask: Always 0.
        wc_flags: EFADV_WC_EX_WITH_* bits: what else each completion records.
    """

    def __init__(self, wc_flags=0):
        self.wc_flags = wc_flags

    comp_mask = reported(at(layout.efa_cq.comp_mask))
    wc_flags = field(at(layout.efa_cq.wc_flags))


cdef class EfaCQ(CQEX):
    """An extended CQ that can also record who sent a message, and whether it took a receive."""

    def __init__(self, ctx, attr_ex, efa_init_attr):
        self.check_new()
        expect(ctx, Context, "ctx")
        cdef Struct own = own_attributes(efa_init_attr, EfaDVCQInitAttr, "efa_init_attr")
        known_bits(own.c.efa_cq.wc_flags, PV_EFA_WC_SGID | PV_EFA_WC_UNSOLICITED, "wc_flags")
        cdef ContextResource context = (<Context>ctx).res()
        need_vendor(context, context.vendor.efadv_create_cq, "efadv_create_cq")
        self.create_extended(ctx, attr_ex, False, own)

    cdef int require_own(self, uint64_t flag, str name) except -1:
        if not self.res().c.efa_flags & flag:
            raise ArgumentError(f"this CQ does not record that; create it with EFADV_WC_EX_WITH_{name} in wc_flags")
        return self.require(0)

    def read_sgid(self):
        """Returns the sender's GID. None if this PD has an AH for it, whose number is then read_slid()."""
        self.require_own(PV_EFA_WC_SGID, "SGID")
        return GID(gid_bytes(&self.extras.sgid)) if self.extras.has_sgid else None

    def is_unsolicited(self):
        """Returns whether this is a write with immediate data that took no receive. Its wr_id is then 0."""
        self.require_own(PV_EFA_WC_UNSOLICITED, "IS_UNSOLICITED")
        return bool(self.extras.unsolicited)


cdef class EfaQPInitAttr(Struct):
    """EFA's part of what SRDQPEx() is made from.

    Attributes:
        comp_mask: Always 0.
        driver_qp_type: EFADV_QP_DRIVER_TYPE_SRD.
        flags: EFADV_QP_FLAGS_* bits.
        sl: The service level.
        wr_flags: EFADV_WR_EX_WITH_* bits: which of EFA's own setters its requests may use.
    """
    comp_mask = reported(at(layout.efa_qp.comp_mask))
    driver_qp_type = field(at(layout.efa_qp.driver_qp_type))
    flags = field(at(layout.efa_qp.flags))
    sl = field(at(layout.efa_qp.sl))
    wr_flags = field(at(layout.efa_qp.wr_flags))


cdef int check_srd(ContextResource context, object init_attr) except -1:
    need_vendor(context, context.vendor.efadv_create_qp_ex, "efadv_create_qp_ex")
    if init_attr.qp_type != IBV_QPT_DRIVER:
        raise explain.failure("create an SRD QP", c.EINVAL, "give its attributes qp_type=IBV_QPT_DRIVER")
    return 0


cdef class SRDQP(QP):
    """An SRD QP, from a QPInitAttr whose qp_type is IBV_QPT_DRIVER. pd.create_qp() is the short way to make one."""

    def __init__(self, pd, init_attr):
        self.check_new()
        expect(pd, PD, "pd")
        expect(init_attr, QPInitAttr, "init_attr")
        check_srd((<PD>pd).res().context, init_attr)
        self.create(pd, init_attr, False, False, False)


cdef class SRDQPEx(QPEx):
    """An SRD QP with the wr_* calls, from a QPInitAttrEx and an EfaQPInitAttr. wr_set_ud_addr() names a peer."""

    def __init__(self, ctx, attr_ex, efa_init_attr):
        self.check_new()
        expect(ctx, Context, "ctx")
        expect(attr_ex, QPInitAttrEx, "attr_ex")
        cdef Struct own = own_attributes(efa_init_attr, EfaQPInitAttr, "efa_init_attr")
        known_bits(own.c.efa_qp.flags, EFA_QP_FLAGS, "flags")
        known_bits(own.c.efa_qp.wr_flags, EFA_WR_HINTS, "wr_flags")
        cdef ContextResource context = (<Context>ctx).res()
        check_srd(context, attr_ex)
        if own.c.efa_qp.driver_qp_type:
            raise explain.failure("create QP", c.EOPNOTSUPP, "driver_qp_type must be EFADV_QP_DRIVER_TYPE_SRD")
        if own.c.efa_qp.wr_flags:
            need_vendor(context, context.vendor.efadv_qp_from_ibv_qp_ex, "efadv_qp_from_ibv_qp_ex")
        self.create(ctx, attr_ex, False, False, False, own)

    def wr_set_processing_hints(self, hints):
        """Gives the current request EFADV_WR_PROCESSING_HINT_* bits, which the device may follow."""
        cdef uint8_t bits = known_bits(hints, EFA_WR_HINTS, "hints")
        cdef SendWR request = self.current()
        if self.sends.c.efa_qp == NULL:
            raise ArgumentError("this QP takes no hints; create it with EFADV_WR_EX_WITH_PROCESSING_HINTS in wr_flags")
        request.c.hints = bits

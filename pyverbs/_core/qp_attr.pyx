# The attributes that QPs are created and modified with.

cdef class QPCap(Struct):
    """The sizes of a QP's queues."""

    def __init__(self, max_send_wr=1, max_recv_wr=10, max_send_sge=1, max_recv_sge=1, max_inline_data=0):
        self.max_send_wr, self.max_recv_wr = max_send_wr, max_recv_wr
        self.max_send_sge, self.max_recv_sge, self.max_inline_data = max_send_sge, max_recv_sge, max_inline_data

    max_send_wr = field(at(layout.init.cap.max_send_wr))
    max_recv_wr = field(at(layout.init.cap.max_recv_wr))
    max_send_sge = field(at(layout.init.cap.max_send_sge))
    max_recv_sge = field(at(layout.init.cap.max_recv_sge))
    max_inline_data = field(at(layout.init.cap.max_inline_data))


cdef QPCap cap_of(const ibv_qp_cap *source):
    cdef QPCap cap = QPCap.__new__(QPCap)
    cap.c.init.cap = source[0]
    return cap


cdef CQ optional_cq(object cq, str name):
    if cq is not None:
        expect(cq, CQ, name)
    return <CQ>cq


@cython.trashcan(True)  # qp_context can start a long chain
cdef class QPInitAttr(Struct):
    """What a QP is created with. Creation writes back the sizes that the device gave."""
    cdef CQ sends, receives
    cdef public object qp_context

    def __init__(self, qp_type=IBV_QPT_UD, qp_context=None, scq=None, rcq=None, srq=None, cap=None, sq_sig_all=1):
        self.qp_type, self.qp_context, self.srq, self.sq_sig_all = qp_type, qp_context, srq, sq_sig_all
        self.sends, self.receives = optional_cq(scq, "scq"), optional_cq(rcq, "rcq")
        if cap is not None:
            self.cap = cap

    @property
    def send_cq(self):
        return self.sends

    @send_cq.setter
    def send_cq(self, cq):
        self.sends = optional_cq(cq, "send_cq")

    @property
    def recv_cq(self):
        return self.receives

    @recv_cq.setter
    def recv_cq(self, cq):
        self.receives = optional_cq(cq, "recv_cq")

    @property
    def srq(self):
        return None

    @srq.setter
    def srq(self, srq):
        if srq is not None:
            raise UnsupportedError("this package has no shared receive queues yet; pass srq=None")

    @property
    def cap(self):
        return cap_of(&self.c.init.cap)

    @cap.setter
    def cap(self, cap):
        expect(cap, QPCap, "cap")
        self.c.init.cap = (<QPCap>cap).c.init.cap

    qp_type = field(at(layout.init.qp_type))
    sq_sig_all = field(at(layout.init.sq_sig_all))
    max_send_wr = field(at(layout.init.cap.max_send_wr))
    max_recv_wr = field(at(layout.init.cap.max_recv_wr))
    max_send_sge = field(at(layout.init.cap.max_send_sge))
    max_recv_sge = field(at(layout.init.cap.max_recv_sge))
    max_inline_data = field(at(layout.init.cap.max_inline_data))


cdef class QPAttr(Struct):
    """What qp.modify() sets and qp.query() returns."""

    def __init__(self, qp_state=IBV_QPS_INIT, cur_qp_state=IBV_QPS_RESET, port_num=1, path_mtu=IBV_MTU_1024):
        self.qp_state, self.cur_qp_state, self.port_num, self.path_mtu = qp_state, cur_qp_state, port_num, path_mtu

    @property
    def cap(self):
        return cap_of(&self.c.qp.cap)

    @cap.setter
    def cap(self, cap):
        expect(cap, QPCap, "cap")
        self.c.qp.cap = (<QPCap>cap).c.init.cap

    @property
    def ah_attr(self):
        return ah_attr_of(&self.c.qp.ah_attr)

    @ah_attr.setter
    def ah_attr(self, attr):
        expect(attr, AHAttr, "ah_attr")
        self.c.qp.ah_attr = (<AHAttr>attr).c.ah

    @property
    def alt_ah_attr(self):
        return ah_attr_of(&self.c.qp.alt_ah_attr)

    @alt_ah_attr.setter
    def alt_ah_attr(self, attr):
        expect(attr, AHAttr, "alt_ah_attr")
        self.c.qp.alt_ah_attr = (<AHAttr>attr).c.ah

    qp_state = field(at(layout.qp.qp_state))
    cur_qp_state = field(at(layout.qp.cur_qp_state))
    path_mtu = field(at(layout.qp.path_mtu))
    path_mig_state = field(at(layout.qp.path_mig_state))
    qkey = field(at(layout.qp.qkey))
    rq_psn = field(at(layout.qp.rq_psn))
    sq_psn = field(at(layout.qp.sq_psn))
    dest_qp_num = field(at(layout.qp.dest_qp_num))
    qp_access_flags = field(at(layout.qp.qp_access_flags))
    pkey_index = field(at(layout.qp.pkey_index))
    alt_pkey_index = field(at(layout.qp.alt_pkey_index))
    en_sqd_async_notify = field(at(layout.qp.en_sqd_async_notify))
    sq_draining = field(at(layout.qp.sq_draining))
    max_rd_atomic = field(at(layout.qp.max_rd_atomic))
    max_dest_rd_atomic = field(at(layout.qp.max_dest_rd_atomic))
    min_rnr_timer = field(at(layout.qp.min_rnr_timer))
    port_num = field(at(layout.qp.port_num))
    timeout = field(at(layout.qp.timeout))
    retry_cnt = field(at(layout.qp.retry_cnt))
    rnr_retry = field(at(layout.qp.rnr_retry))
    alt_port_num = field(at(layout.qp.alt_port_num))
    alt_timeout = field(at(layout.qp.alt_timeout))
    rate_limit = field(at(layout.qp.rate_limit))

# The attributes that QPs are created and modified with.

cdef class QPCap(Struct):
    """The sizes of a QP's queues.

    Attributes:
        max_send_wr: The most sends, writes, reads and atomics in flight. An unsignaled one counts until a later one's
            completion is polled.
        max_recv_wr: The most receives posted. It is ignored with an SRQ.
        max_send_sge, max_recv_sge: The most buffers in one request of that queue.
        max_inline_data: The most bytes that a send or a write can carry inline.
    """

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


@cython.trashcan(True)  # qp_context can start a long chain
cdef class QPInitAttr(Struct):
    """What a QP is created with. Creation writes back the sizes that the device gave.

    Attributes:
        qp_type: An IBV_QPT_*. The default is UD, where that of pd.create_qp() is RC.
        sq_sig_all: If set, every request of the send queue gives a completion, with or without IBV_SEND_SIGNALED.
        max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data: That member of `cap`, which can be
            changed in place here.
        qp_context: Any object of yours, which becomes the QP's `qp_context`.
    """
    cdef CQ sends, receives
    cdef SRQ shared
    cdef public object qp_context

    def __init__(self, qp_type=IBV_QPT_UD, qp_context=None, scq=None, rcq=None, srq=None, cap=None, sq_sig_all=1):
        self.qp_type, self.qp_context, self.srq, self.sq_sig_all = qp_type, qp_context, srq, sq_sig_all
        self.sends, self.receives = optional(scq, CQ, "scq"), optional(rcq, CQ, "rcq")
        if cap is not None:
            self.cap = cap

    @property
    def send_cq(self):
        """The CQ for the completions of sends, writes, reads and atomics."""
        return self.sends

    @send_cq.setter
    def send_cq(self, cq):
        self.sends = optional(cq, CQ, "send_cq")

    @property
    def recv_cq(self):
        """The CQ for the completions of receives. It may be `send_cq`."""
        return self.receives

    @recv_cq.setter
    def recv_cq(self, cq):
        self.receives = optional(cq, CQ, "recv_cq")

    @property
    def srq(self):
        """The SRQ to take receives from, or None for a receive queue of its own."""
        return self.shared

    @srq.setter
    def srq(self, srq):
        self.shared = optional(srq, SRQ, "srq")

    @property
    def cap(self):
        """A copy of the sizes, as a QPCap: change it, then assign it back."""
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


cdef class QPInitAttrEx(QPInitAttr):
    """QPInitAttr with extensions. As in C, one counts only if its bit is in `comp_mask`.

    Attributes:
        comp_mask: IBV_QP_INIT_ATTR_* bits.
        create_flags: IBV_QP_CREATE_* bits.
        max_tso_header: The most bytes of header in a wr_send_tso().
        source_qpn: The number that a UD QP sends as, with IBV_QP_CREATE_SOURCE_QPN.
        send_ops_flags: The operations that a QPEx will use, as IBV_QP_EX_WITH_* bits.
    """
    cdef PD domain
    cdef XRCD xrc_domain
    cdef RwqIndTable table
    cdef RxHashConf hashing
    cdef Struct vendor  # this and the next are set only in the copy that creation works on
    cdef int transport

    def __init__(self, qp_type=IBV_QPT_UD, qp_context=None, scq=None, rcq=None, srq=None, cap=None, sq_sig_all=0,
                 comp_mask=0, pd=None, xrcd=None, create_flags=0, max_tso_header=0, source_qpn=0, hash_conf=None,
                 ind_table=None, send_ops_flags=0):
        QPInitAttr.__init__(self, qp_type, qp_context, scq, rcq, srq, cap, sq_sig_all)
        self.comp_mask, self.pd, self.xrcd, self.create_flags = comp_mask, pd, xrcd, create_flags
        self.max_tso_header, self.source_qpn, self.hash_conf = max_tso_header, source_qpn, hash_conf
        self.ind_table, self.send_ops_flags = ind_table, send_ops_flags

    cdef int imply_mask(self) except -1:
        """Sets comp_mask from what was given."""
        self.c.init.comp_mask = (
            IBV_QP_INIT_ATTR_PD * (self.domain is not None and self.c.init.qp_type != IBV_QPT_XRC_RECV)
            | IBV_QP_INIT_ATTR_XRCD * (self.xrc_domain is not None)
            | IBV_QP_INIT_ATTR_CREATE_FLAGS * (self.c.init.create_flags != 0)
            | IBV_QP_INIT_ATTR_MAX_TSO_HEADER * (self.c.init.max_tso_header != 0)
            | IBV_QP_INIT_ATTR_IND_TABLE * (self.table is not None)
            | IBV_QP_INIT_ATTR_RX_HASH * (self.hashing is not None)
            | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS * (self.c.init.send_ops_flags != 0))
        return 0

    @property
    def pd(self):
        """The PD whose MRs the QP may use. Every type but IBV_QPT_XRC_RECV needs one."""
        return self.domain

    @pd.setter
    def pd(self, value):
        self.domain = optional(value, PD, "pd")

    @property
    def xrcd(self):
        """The XRCD of an XRC receive QP, or None."""
        return self.xrc_domain

    @xrcd.setter
    def xrcd(self, value):
        self.xrc_domain = optional(value, XRCD, "xrcd")

    @property
    def ind_table(self):
        """The RwqIndTable whose WQs an RSS QP spreads packets over, or None."""
        return self.table

    @ind_table.setter
    def ind_table(self, value):
        self.table = optional(value, RwqIndTable, "ind_table")

    @property
    def hash_conf(self):
        """The RxHashConf by which an RSS QP chooses among them, or None."""
        return self.hashing

    @hash_conf.setter
    def hash_conf(self, value):
        self.hashing = optional(value, RxHashConf, "hash_conf")

    comp_mask = field(at(layout.init.comp_mask))
    create_flags = field(at(layout.init.create_flags))
    max_tso_header = field(at(layout.init.max_tso_header))
    source_qpn = field(at(layout.init.source_qpn))
    send_ops_flags = field(at(layout.init.send_ops_flags))

    def mask_to_str(self, mask):
        """Returns the IBV_QP_INIT_ATTR_* bits of `mask` without that prefix, as in "PD XRCD "."""
        return flag_words(enums.ibv_qp_init_attr_mask, as_u32(mask, "mask"), "IBV_QP_INIT_ATTR_")

    def flags_to_str(self, flags):
        """Returns the IBV_QP_CREATE_* bits of `flags` without that prefix, as in "SCATTER_FCS "."""
        return flag_words(enums.ibv_qp_create_flags, as_u32(flags, "flags"), "IBV_QP_CREATE_")


cdef str flag_words(object kind, uint32_t flags, str prefix):
    return "".join([f"{flag.name.removeprefix(prefix)} " for flag in kind if flag & flags])


cdef QPInitAttrEx extended_copy(QPInitAttr attr):
    """Creation works on a copy, which no other thread can change."""
    cdef QPInitAttrEx copy = same_bytes(QPInitAttrEx, attr), source
    copy.sends, copy.receives, copy.shared = attr.sends, attr.receives, attr.shared
    if isinstance(attr, QPInitAttrEx):
        source = <QPInitAttrEx>attr
        copy.domain, copy.xrc_domain = source.domain, source.xrc_domain
        copy.table, copy.hashing = source.table, source.hashing
        copy.vendor, copy.transport = source.vendor, source.transport
    else:
        copy.c.init.comp_mask = IBV_QP_INIT_ATTR_PD
    return copy


cdef class ECE(Struct):
    """Options of enhanced connection establishment.

    Attributes:
        vendor_id: The IEEE number of the vendor that defines `options`.
        options: That vendor's bits, such as for congestion control. After qp.set_ece() they are those that it took.
        comp_mask: Must be 0.
    """

    def __init__(self, vendor_id=0, options=0, comp_mask=0):
        self.vendor_id, self.options, self.comp_mask = vendor_id, options, comp_mask

    vendor_id = field(at(layout.ece.vendor_id))
    options = field(at(layout.ece.options))
    comp_mask = field(at(layout.ece.comp_mask))


cdef class QPRateLimitAttr(Struct):
    """A limit on a QP's sending, in kbit/s.

    Attributes:
        rate_limit: The rate, within the device's `packet_pacing_caps`; 0 lifts the limit.
        max_burst_sz: The most bytes sent back to back, or 0 for the device's choice.
        typical_pkt_sz: The bytes of a usual packet, which the device paces by, or 0 for its own choice.
        comp_mask: Must be 0.
    """

    def __init__(self, rate_limit=0, max_burst_sz=0, typical_pkt_sz=0, comp_mask=0):
        self.rate_limit, self.max_burst_sz = rate_limit, max_burst_sz
        self.typical_pkt_sz, self.comp_mask = typical_pkt_sz, comp_mask

    rate_limit = field(at(layout.rate.rate_limit))
    max_burst_sz = field(at(layout.rate.max_burst_sz))
    typical_pkt_sz = field(at(layout.rate.typical_pkt_sz))
    comp_mask = field(at(layout.rate.comp_mask))


cdef class QPAttr(Struct):
    """What qp.modify() sets and qp.query() returns.

    Attributes:
        qp_state: The IBV_QPS_* to move to. The way up is RESET, INIT, RTR (it receives) and RTS (it also sends).
        cur_qp_state: The state that the device should take the QP to be in, with IBV_QP_CUR_STATE.
        path_mtu: The largest payload of a packet, as an IBV_MTU_*. Both ends need the same.
        path_mig_state: An IBV_MIG_*: whether the alternate path is ready to take over.
        qkey: The number that a datagram must carry for this UD QP to take it.
        rq_psn: The 24-bit sequence number of the first packet that is expected: the peer's `sq_psn`.
        sq_psn: The 24-bit sequence number of the first packet that is sent.
        dest_qp_num: The `qp_num` of the peer.
        qp_access_flags: What the peer may do through this QP, as IBV_ACCESS_REMOTE_* bits. The MR must allow it too.
        pkey_index: The row of the port's P_Key table that has the QP's partition.
        en_sqd_async_notify: If set, a move to SQD gives IBV_EVENT_SQ_DRAINED once the requests in flight have ended.
        sq_draining: From qp.query() in SQD: whether some are still in flight.
        max_rd_atomic: The most reads and atomics of ours in flight. Keep it within the peer's `max_dest_rd_atomic`.
        max_dest_rd_atomic: The most reads and atomics of the peer's that are served at once.
        min_rnr_timer: How long the peer waits to send again when we have no receive posted, coded: 1 is 0.01 ms, 12 is
            0.64 ms, 31 is 492 ms, and 0 is 655 ms.
        port_num: The port to use, counted from 1.
        timeout: A packet is sent again after 4.096 microseconds * 2 ** timeout. 0 waits for ever.
        retry_cnt: How often it is sent again, 0 to 7, before IBV_WC_RETRY_EXC_ERR.
        rnr_retry: How often a send is tried again when the peer has no receive posted: 0 to 6, or 7 for ever.
        alt_pkey_index, alt_port_num, alt_timeout: As the member without `alt_`, for the path of `alt_ah_attr`.
        rate_limit: The most that it sends, in kbit/s; 0 for no limit.
    """

    def __init__(self, qp_state=IBV_QPS_INIT, cur_qp_state=IBV_QPS_RESET, port_num=1, path_mtu=IBV_MTU_1024):
        self.qp_state, self.cur_qp_state, self.port_num, self.path_mtu = qp_state, cur_qp_state, port_num, path_mtu

    @property
    def cap(self):
        """A copy of the queues' sizes, as a QPCap: change it, then assign it back."""
        return cap_of(&self.c.qp.cap)

    @cap.setter
    def cap(self, cap):
        expect(cap, QPCap, "cap")
        self.c.qp.cap = (<QPCap>cap).c.init.cap

    @property
    def ah_attr(self):
        """A copy of the path to the peer, as an AHAttr: change it, then assign it back."""
        return ah_attr_of(&self.c.qp.ah_attr)

    @ah_attr.setter
    def ah_attr(self, attr):
        expect(attr, AHAttr, "ah_attr")
        self.c.qp.ah_attr = (<AHAttr>attr).c.ah

    @property
    def alt_ah_attr(self):
        """A copy of the path that takes over if that of `ah_attr` fails."""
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

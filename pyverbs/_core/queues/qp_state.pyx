# Modifying and querying a QP. What was set is remembered, since some providers cannot say it back.

cdef void remember(ibv_qp_attr *kept, const ibv_qp_attr *attr, uint32_t mask) noexcept:
    if mask & IBV_QP_ACCESS_FLAGS:
        kept.qp_access_flags = attr.qp_access_flags
    if mask & IBV_QP_PKEY_INDEX:
        kept.pkey_index = attr.pkey_index
    if mask & IBV_QP_PORT:
        kept.port_num = attr.port_num
    if mask & IBV_QP_QKEY:
        kept.qkey = attr.qkey
    if mask & IBV_QP_AV:
        kept.ah_attr = attr.ah_attr
    if mask & IBV_QP_PATH_MTU:
        kept.path_mtu = attr.path_mtu
    if mask & IBV_QP_DEST_QPN:
        kept.dest_qp_num = attr.dest_qp_num
    if mask & IBV_QP_RQ_PSN:
        kept.rq_psn = attr.rq_psn
    if mask & IBV_QP_SQ_PSN:
        kept.sq_psn = attr.sq_psn
    if mask & IBV_QP_TIMEOUT:
        kept.timeout = attr.timeout
    if mask & IBV_QP_RETRY_CNT:
        kept.retry_cnt = attr.retry_cnt
    if mask & IBV_QP_RNR_RETRY:
        kept.rnr_retry = attr.rnr_retry
    if mask & IBV_QP_MIN_RNR_TIMER:
        kept.min_rnr_timer = attr.min_rnr_timer
    if mask & IBV_QP_MAX_QP_RD_ATOMIC:
        kept.max_rd_atomic = attr.max_rd_atomic
    if mask & IBV_QP_MAX_DEST_RD_ATOMIC:
        kept.max_dest_rd_atomic = attr.max_dest_rd_atomic


cdef int known_state(QPResource res) except -1:
    res.check_open()
    return IBV_QPS_ERR if res.sends.c.first_error or res.receives.c.first_error else res.sends.c.qp.state


cdef int query_qp(QP qp, ibv_qp_attr *attr, int mask, ibv_qp_init_attr_ex *init) except -1:
    cdef QPResource res = qp.res()
    # With this bit libibverbs would store the wrong state, where other threads' posts read it.
    cdef int unsafe = IBV_QP_STATE if "query_omits_state" in res.context.quirks else 0
    cdef bint answered = res.transport != PV_QPT_DCT  # which answers only in RTR, and only some
    try:
        if res.context.is_efa:  # quirk: queries_little
            res.query(attr, mask & transitions.efa_queries(res.context.efa.device_caps & EFA_HAS_RNR_RETRY), init)
            attr.port_num, init.sq_sig_all = qp.path_state.given.port_num, res.sends.c.signals_all
        elif answered:
            res.query(attr, mask & ~unsafe, init)
    except UnsupportedError:
        if "no_query_qp" not in res.context.quirks:
            raise
        answered = False
    if not answered:
        res.check_open()
        attr[0] = qp.path_state.given
        attr.qp_state = attr.cur_qp_state = known_state(res)
        attr.cap = init.cap = ibv_qp_cap(
            max_send_wr=res.sends.c.depth, max_recv_wr=res.receives.c.depth, max_send_sge=res.sends.c.max_sge,
            max_recv_sge=res.receives.c.max_sge, max_inline_data=res.sends.c.max_inline)
        init.qp_type, init.sq_sig_all = res.sends.c.qp.qp_type, res.sends.c.signals_all
    if unsafe:
        res.check_open()
        if attr.qp_state == IBV_QPS_RESET:
            attr.qp_state = attr.cur_qp_state = known_state(res)
        if mask & IBV_QP_STATE:
            res.sends.c.qp.state = attr.qp_state
    if "query_gives_pkey" in res.context.quirks:
        attr.pkey_index = qp.path_state.given.pkey_index
    return 0


cdef int modify_qp(QP qp, QPAttr given, uint32_t mask) except -1:
    cdef ibv_qp_attr attr = given.c.qp  # which no other thread can change
    cdef QPResource res = qp.res()
    cdef PortAttr port
    if not mask & ~<uint32_t>IBV_QP_PORT and attr.qp_state == IBV_QPS_RTS and "cm_only" in res.context.quirks:
        # The CM asks no more for RTS, since the kernel makes the move.
        res.sends.c.qp.state = max(res.sends.c.qp.state, <int>IBV_QPS_RTS)
        return 0
    cdef int error = res.modify(attr, mask) if names_real_ports(res.context, &attr, mask) else c.EINVAL
    if error and qp.ind_table is not None:
        raise explain.failure("modify QP", error, "an RSS QP has no state of its own; modify its WQs")
    if error:
        raise explain.cannot_modify(qp.context, res.transport, qp.query(IBV_QP_STATE)[0].qp_state, given, mask, error)
    if mask & IBV_QP_STATE and attr.qp_state == IBV_QPS_RESET:
        qp.path_state, res.peer, res.stopped = PathState.__new__(PathState), None, False
        return 0
    res.stopped |= mask & IBV_QP_STATE and attr.qp_state == IBV_QPS_ERR
    remember(&qp.path_state.given, &attr, mask)
    if res.transport == PV_QPT_DCT and attr.qp_state == IBV_QPS_RTR:
        res.check_open()
        res.take_number()
    if mask & IBV_QP_PORT:
        port = qp.context.query_port(attr.port_num)
        res.sends.c.max_message = (names.mtu_to_str(port.active_mtu) if qp.datagram else port.max_msg_sz) or UINT32_MAX
        res.sends.c.max_send = res.sends.c.max_message
        if res.transport == PV_QPT_SRD:
            res.sends.c.max_message = max(res.context.efa.max_rdma_size, res.sends.c.max_send)
    return 0


cdef int optional_attributes(QPResource res, QPAttr attr, int state) noexcept:
    """What a move sets beyond what it needs, if `attr` has a value for it."""
    if res.transport == PV_QPT_DCI and state == IBV_QPS_RTR and attr.c.qp.ah_attr.port_num:
        return IBV_QP_AV
    if res.transport == PV_QPT_SRD and state == IBV_QPS_RTS and res.context.efa.device_caps & EFA_HAS_RNR_RETRY:
        return IBV_QP_RNR_RETRY if attr.c.qp.rnr_retry else 0
    return 0


cdef object failure_on(QPResource qp, WC wc):
    """A flush only says that the QP broke earlier, so the QP is asked why."""
    first_status, event = qp.diagnose() if wc.c.status == IBV_WC_WR_FLUSH_ERR else (None, None)
    origin = statuses.Origin(qp.context.quirks, qp.peer, qp.stopped, first_status, event, qp.transport == PV_QPT_DCI)
    return statuses.error_for(wc, origin)


def adopt_ece(qp, peer):
    """Gives a QP, before RTR, the options of its peer's ECE. Another vendor's mean nothing here."""
    vendor_id = qp.query_ece().vendor_id
    qp.set_ece(ECE(vendor_id, peer.options if peer.vendor_id == vendor_id else 0))

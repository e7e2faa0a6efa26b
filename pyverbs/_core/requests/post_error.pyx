# Wording what the C fast path refuses.

cdef object post_error(Handle target, const pv_queue *queue, int outcome, const pv_request *request,
                       const pv_post_status *report, uint32_t count):
    target.live()
    if outcome in (PV_CLOSED, PV_FORKED):  # its CQ is, and it is next
        return target.resource.refusal(outcome)
    cdef int state = queue.qp.state if queue.qp else 0
    cdef int transport = (<QPResource>target.resource).transport if queue.qp else 0
    cdef int code = c.EINVAL
    side = "recv" if queue.receives else "send"
    limit = f"max_{side}" if queue.qp else "max"
    kind = PyverbsRDMAError
    if queue.keys == NULL and transport == (PV_QPT_DCI if queue.receives else PV_QPT_DCT):
        cause = ("a DC initiator receives nothing; post to the SRQ of a target" if queue.receives else
                 "a DC target only answers; send through an initiator, from create_dci()")
    elif queue.keys == NULL:
        cause = f"this QP has no {side} queue{'; post to its SRQ or WQs' if queue.receives else ''}"
    elif outcome == PV_FULL or outcome == PV_PROVIDER and abs(report.error) == c.ENOMEM:  # an old librxe negates it
        kind, code = QueueFullError, c.ENOMEM
        cause = (f"the {side} queue is full, with {pv_in_flight(queue)} requests in flight; poll the CQ or raise "
                 f"{limit}_wr")
        if not queue.receives:
            cause += " (an unsignaled request stays until a later, signaled one has been polled)"
    elif outcome == PV_FULL_UNSIGNALED:
        kind, code = QueueFullError, c.ENOMEM
        cause = (f"the send queue is full, or would be, with {queue.depth} unsignaled requests, which no completion "
                 "will free; signal at least one in every max_send_wr, or give a long batch to qp.transfer()")
    elif outcome == PV_CQ_FULL:
        kind, code = QueueFullError, c.ENOMEM
        cause = ("on EFA an unsignaled request takes a spare entry of the CQ until it completes, and none is left; "
                 "post it again after a poll, or make the CQ larger")
    elif outcome == PV_BAD_FLAG:
        kind, code = UnsupportedError, c.EOPNOTSUPP
        cause = ("EFA carries requests out in any order, so it has no fence; wait for the earlier ones to complete"
                 if request.flags & IBV_SEND_FENCE else
                 "EFA has no solicited events, nor any flag but signaled and inline; use immediate data as a mark")
    elif outcome == PV_SHORT_ATOMIC:
        cause = "an atomic returns 8 bytes, and its SGE has fewer; make it 8 long"
    elif outcome == PV_SCATTERED:
        cause = (f"this device may copy a small message with the CPU, which cannot reach a dma-buf or device memory; "
                 f"make such MRs before any QP or SRQ, or set {quirks.SCATTER_SWITCH}=0")
    elif outcome == PV_PROVIDER and abs(report.error) == c.EACCES:
        code, cause = c.EACCES, "the process has changed its user since it opened the device; open it again"
    elif outcome == PV_PROVIDER and queue.qp:
        kind, code, cause = explain.post_refusal(target, None if queue.receives else request.opcode, abs(report.error))
    elif outcome == PV_PROVIDER:
        code, cause = abs(report.error), "the provider refused it; check its flags and SGEs against its opcode"
    elif outcome == PV_NOT_READY and "cm_only" in (<QP>target).context.quirks:
        cause = "the QP is not connected; on iWARP a CMID does that, after attach_qp()"
    elif (outcome == PV_NOT_READY and transport in (PV_QPT_SRD, PV_QPT_DCI) and state < IBV_QPS_RTS
          and not queue.receives):
        cause = (f"the QP is in state {transitions.state_name(state)}; call qp.connect(), pass to=, or bring it to "
                 "RTS with to_rts()")
    elif outcome == PV_NOT_READY:
        cause = (f"the QP is in state {transitions.state_name(state)}; call qp.connect(), or bring it to "
                 f"{'INIT with to_init()' if queue.receives else 'RTS with to_rts()'}")
    elif outcome == PV_BAD_OPCODE and transport == PV_QPT_SRD:
        kind, code, cause = UnsupportedError, c.EOPNOTSUPP, explain.not_on_srd(request.opcode)
    elif outcome == PV_BAD_OPCODE:
        cause = (f"a QP of type {transport_name(transport)} cannot post "
                 f"{explain.name_of(enums.ibv_wr_opcode, request.opcode)}; RC sends, writes, reads and does atomics, "
                 "UC sends and writes, and UD only sends; TSO and atomic writes need send_ops= and the wr_* calls")
    elif outcome == PV_BAD_BIND:
        cause = "a bind needs an open MW and an open MR of the QP's own PD; give it those with set_bind_wr()"
    elif outcome == PV_NO_MEMORY:
        code, cause = c.ENOMEM, "the process is out of memory"
    elif outcome == PV_TOO_MANY_SGES and queue.any_order and (fault := efa_sge_fault(<QP>target, queue, request)):
        cause = fault
    elif outcome == PV_TOO_MANY_SGES and request.num_sge <= queue.max_sge:
        cause = (f"it has {request.num_sge} SGEs and this device reads into {queue.max_read_sge} at most (max_sge_rd); "
                 "post a read for each")
    elif outcome == PV_TOO_MANY_SGES:
        cause = f"it has {request.num_sge} SGEs and the queue takes {queue.max_sge}; raise {limit}_sge"
    elif outcome == PV_BAD_ADDRESS and not queue.datagram:
        cause = ("it names no peer; call qp.connect(), pass to=, or give it an open AH from the QP's own PD with "
                 f"{'wr_set_dc_addr()' if transport == PV_QPT_DCI else 'set_wr_ud()'}")
    elif outcome == PV_BAD_ADDRESS:
        cause = "a datagram needs an open AH from the QP's own PD; give it one with set_wr_ud()"
    elif outcome in (PV_TOO_LONG, PV_BAD_INLINE):
        cause = size_fault(queue, outcome, request)
    else:
        cause = memory_fault(outcome, &request.sges[report.sge])
    done = f" (wr_id {request.wr_id}; {report.posted} of {count} requests were posted)" if count > 1 else ""
    error = kind(f"Failed to post {side}{done}: {cause}", code)
    error.posted = report.posted
    return error


cdef str efa_sge_fault(QP qp, const pv_queue *queue, const pv_request *request):
    """None if a QP could be made that takes so many."""
    cdef ContextResource context = qp.res().context
    if not queue.receives and request.opcode not in (IBV_WR_SEND, IBV_WR_SEND_WITH_IMM):
        return f"it has {request.num_sge} SGEs and EFA reads and writes {queue.max_read_sge}; post one for each"
    most = context.efa.max_rq_sge if queue.receives else context.efa.max_sq_sge
    return f"it has {request.num_sge} SGEs and EFA takes {most}; use fewer buffers" if request.num_sge > most else None


cdef str size_fault(const pv_queue *queue, int outcome, const pv_request *request):
    total = sum([request.sges[i].length for i in range(request.num_sge)])
    cdef uint32_t longest = pv_longest(queue, request.opcode)
    if outcome == PV_TOO_LONG and queue.any_order and not queue.datagram and longest < queue.max_message:
        return f"it has {total} bytes and a send on SRD is limited to the MTU of {longest}; write it, or split it"
    if outcome == PV_TOO_LONG:
        limit = "a datagram is limited to the MTU of" if queue.datagram else "the port's messages are limited to"
        return f"it has {total} bytes and {limit} {longest}; split it"
    if request.opcode in (IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM) and (
            not queue.inline_opcodes >> request.opcode & 1):
        return "on EFA only a send can be inline; write from registered memory, without the flag"
    if total <= queue.max_inline:
        return "reads and atomics cannot be inline; leave out the flag"
    return (f"it has {total} bytes inline and the QP takes {queue.max_inline}; raise max_inline_data, or send "
            "registered memory without inline")


cdef str memory_fault(int outcome, const ibv_sge *sge):
    if outcome == PV_UNKNOWN_KEY:
        return "its MR is closed or belongs to another PD; register the memory with the QP's own PD"
    if outcome == PV_READ_ONLY:
        return "it would write into read-only memory; register a writable buffer, such as a bytearray"
    return (f"its {sge.length} bytes at {sge.addr:#x} lie outside the MR with lkey {sge.lkey:#x}; "
            "keep an SGE between mr.buf and mr.buf + mr.length")

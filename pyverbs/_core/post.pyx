# Handing requests to the C fast path, and wording what it refuses.

cdef enum:
    STACK_REQUESTS = 64
    STACK_SGES = 128


cdef inline int submit(Queue queue, const pv_request *requests, uint32_t count, pv_trust trust, bint hold_gil,
                       pv_report *report) noexcept:
    if hold_gil:
        return pv_post(&queue.c, requests, count, trust, report)
    with nogil:
        return pv_post(&queue.c, requests, count, trust, report)


cdef inline int post(QP qp, bint receive, const pv_request *requests, uint32_t count, pv_trust trust) except -1:
    cdef QPResource res = qp.res()
    cdef Queue queue = res.receives if receive else res.sends
    cdef pv_report report
    cdef int outcome = submit(queue, requests, count, trust, qp.hold_gil, &report)
    if outcome == PV_NOT_READY and ready_after_all(qp, receive and trust == PV_KNOWN_KEY):
        outcome = submit(queue, requests, count, trust, qp.hold_gil, &report)
    if outcome:
        error = post_error(res, queue, outcome, &requests[min(report.posted, max(count, 1) - 1)], &report, count)
        error.posted = report.posted
        raise error
    return 0


cdef bint ready_after_all(QP qp, bint may_start) except -1:
    """The library's idea of the state can be stale; and a direct receive may come before endpoint()."""
    if qp.query(IBV_QP_STATE)[0].qp_state == IBV_QPS_RESET and may_start:
        move_to_init(qp, qp.pd.context.port_num, DEFAULT_QKEY)
    return qp.qp_state != IBV_QPS_RESET


cdef object post_error(QPResource res, Queue queue, int outcome, const pv_request *request, const pv_report *report,
                       uint32_t count):
    if outcome in (PV_CLOSED, PV_FORKED):
        return res.refusal(outcome)
    res.check_open()
    cdef int state = queue.c.qp.state, qp_type = queue.c.qp.qp_type
    cdef int code = c.EINVAL
    side = "recv" if queue.c.receives else "send"
    kind = PyverbsRDMAError
    if outcome == PV_FULL or outcome == PV_PROVIDER and report.error == c.ENOMEM:
        kind, code = QueueFullError, c.ENOMEM
        cause = (f"the {side} queue is full, with {pv_in_flight(&queue.c)} requests in flight; poll the CQ or raise "
                 f"max_{side}_wr")
        if not queue.c.receives:
            cause += " (an unsignaled request stays until a later, signaled one has been polled)"
    elif outcome == PV_PROVIDER and abs(report.error) == c.EACCES:
        code, cause = c.EACCES, "the process has changed its user since it opened the device; open it again"
    elif outcome == PV_PROVIDER:
        code, cause = abs(report.error), "the provider refused it; check its flags and SGEs against its opcode"
    elif outcome == PV_NOT_READY:
        cause = (f"the QP is in state {transitions.state_name(state)}; call qp.connect(), or bring it to "
                 f"{'INIT with to_init()' if queue.c.receives else 'RTS with to_rts()'}")
    elif outcome == PV_BAD_OPCODE:
        cause = (f"a QP of type {names.qp_type_to_str(qp_type)} cannot post "
                 f"{explain.name_of(enums.ibv_wr_opcode, request.opcode)}; RC sends, writes, reads and does atomics, "
                 "UC sends and writes, and UD only sends")
    elif outcome == PV_TOO_MANY_SGES:
        cause = f"it has {request.num_sge} SGEs and the QP takes {queue.c.max_sge}; raise max_{side}_sge"
    elif outcome == PV_BAD_ADDRESS:
        cause = "a datagram needs an open AH from the QP's own PD; give it one with set_wr_ud()"
    elif outcome in (PV_TOO_LONG, PV_BAD_INLINE):
        cause = size_fault(queue, outcome, request)
    else:
        cause = memory_fault(outcome, &request.sges[report.sge])
    done = f" (wr_id {request.wr_id}; {report.posted} of {count} requests were posted)" if count > 1 else ""
    return kind(f"Failed to post {side}{done}: {cause}", code)


cdef str size_fault(Queue queue, int outcome, const pv_request *request):
    total = sum([request.sges[i].length for i in range(request.num_sge)])
    if outcome == PV_TOO_LONG:
        limit = "a datagram is limited to the MTU of" if queue.c.datagram else "the port's messages are limited to"
        return f"it has {total} bytes and {limit} {queue.c.max_message}; split it"
    if total <= queue.c.max_inline:
        return "reads and atomics cannot be inline; leave out the flag"
    return (f"it has {total} bytes inline and the QP takes {queue.c.max_inline}; raise max_inline_data, or send "
            "registered memory without inline")


cdef str memory_fault(int outcome, const ibv_sge *sge):
    if outcome == PV_UNKNOWN_KEY:
        return "its MR is closed or belongs to another PD; register the memory with the QP's own PD"
    if outcome == PV_READ_ONLY:
        return "it would write into read-only memory; register a writable buffer, such as a bytearray"
    return (f"its {sge.length} bytes at {sge.addr:#x} lie outside the MR with lkey {sge.lkey:#x}; "
            "keep an SGE between mr.buf and mr.buf + mr.length")


cdef int measure_chain(WorkRequest request, size_t *count, size_t *sges) except -1:
    cdef WorkRequest mark = request  # moves up at each power of two, so a loop comes back to it
    count[0] = sges[0] = 0
    while request is not None:
        count[0] += 1
        sges[0] += request.c.num_sge
        request = request.next
        if request is mark:
            raise ArgumentError("this chain of requests loops; end it with next_wr=None")
        if not count[0] & (count[0] - 1):
            mark = request
    return 0


cdef int post_chain(QP qp, bint receive, WorkRequest head, object bad_wr) except -1:
    """Posts a copy: once the GIL is released, another thread may change or free the requests."""
    cdef pv_request stack_requests[STACK_REQUESTS]
    cdef ibv_sge stack_sges[STACK_SGES]
    cdef pv_request *requests = stack_requests
    cdef ibv_sge *sges = stack_sges
    cdef void *heap = NULL
    cdef size_t count, num_sges, i
    cdef list addresses = [] if qp.datagram and not receive else None
    cdef WorkRequest request = head
    measure_chain(head, &count, &num_sges)
    if count > STACK_REQUESTS or num_sges > STACK_SGES:
        heap = allocate(1, count * sizeof(pv_request) + num_sges * sizeof(ibv_sge))
        requests = <pv_request *>heap
        sges = <ibv_sge *>(requests + count)
    try:
        for i in range(count):
            requests[i] = request.c
            requests[i].sges = sges
            if request.c.num_sge == 1:
                sges[0] = request.c.sges[0]
            elif request.c.num_sge:
                memcpy(sges, request.c.sges, request.c.num_sge * sizeof(ibv_sge))
            sges += request.c.num_sge
            # Closing an AH waits only for the posts of its own PD, so no other may look at it.
            if addresses is not None and request.ah is not None and request.ah.pd is qp.pd:
                addresses.append(request.ah)
                requests[i].ah = &request.ah.resource.handle
            request = request.next
        post(qp, receive, requests, count, PV_ANY_KEY)
    except PyverbsRDMAError as error:
        request = head
        for _ in range(error.posted):
            request = request.next if request is not None else None
        if bad_wr is not None and request is not None:
            (<WorkRequest>bad_wr).copy_from(request)
        raise
    finally:
        free(heap)
    return 0


cdef int post_batch(QP qp, bint receive, Batch batch) except -1:
    cdef uint32_t count = batch.count
    batch.check_regions()
    batch.posting += 1
    try:
        if not receive and (qp.datagram or batch.destinations):
            return post_datagrams(qp, batch, count)
        return post(qp, receive, batch.requests, count, PV_KNOWN_KEY)
    finally:
        batch.posting -= 1


cdef int post_datagrams(QP qp, Batch batch, uint32_t count) except -1:
    """A batch belongs to no QP, so its destinations become AHs only now, in a copy."""
    cdef pv_request *requests = <pv_request *>allocate(count, sizeof(pv_request))
    cdef list addresses = []
    try:
        for i in range(count):
            requests[i] = batch.requests[i]
            addresses.append(address_datagram(qp, &requests[i], batch.destinations.get(i)))
        return post(qp, False, requests, count, PV_KNOWN_KEY)
    finally:
        free(requests)


cdef inline bint is_bare_buffer(object local) noexcept:
    return type(local) is not MRSlice and PyObject_CheckBuffer(local) and not isinstance(local, MR)


cdef object gather_bare(Draft *draft, object local):
    """Inline data needs no MR. Returns what must be held over the post."""
    if type(local) is bytes:
        add_sge(draft, <uintptr_t><char *><bytes>local, len(<bytes>local), 0)
        return local
    view = buffers.view_of(local)
    add_sge(draft, <uintptr_t>PyMemoryView_GET_BUFFER(view).buf, PyMemoryView_GET_BUFFER(view).len, 0)
    return view

# The table of functions that other extensions get from pyverbs_import().

cdef extern from "c_api.h" nogil:
    int api_state(pyverbs_queue *queue)
    int api_arm(pyverbs_cq *cq)
    int api_take_event(pyverbs_cq *cq)
    bint api_stays_full(const pv_queue *queue, uint32_t count)

cdef dict API_REFUSALS = {
    PV_PROVIDER: "the provider refused the call; see dmesg",
    PV_NOT_READY: "the QP is not ready; call qp.connect() first",
    PV_BAD_OPCODE: "this type of QP cannot post that opcode",
    PV_TOO_MANY_SGES: "the queue takes no buffers; raise its max_sge",
    PV_TOO_LONG: "the request is longer than its remote buffer, or than the port's messages; split it",
    PV_BAD_INLINE: "the request cannot be inline, or is longer than max_inline_data",
    PV_UNKNOWN_KEY: "the local buffer's MR is closed or belongs to another PD",
    PV_OUT_OF_BOUNDS: "the local buffer lies outside its MR",
    PV_READ_ONLY: "the request would write into read-only memory",
    PV_BAD_ADDRESS: "the QP has no peer: call qp.connect(). Datagrams cannot be sent through the C API",
    PV_BAD_FLAG: "EFA takes neither a fence nor a solicited event",
    PV_SHORT_ATOMIC: "an atomic needs a local buffer of 8 bytes",
    PV_SCATTERED: f"the device might copy to this MR with the CPU; set {quirks.SCATTER_SWITCH}=0",
    PV_NO_MEMORY: "the process is out of memory",
    PV_OVERRUN: "the CQ overran, and completions were lost; make a larger one",
    PV_DEVICE_GONE: "the device failed or was removed; see dmesg",
}


cdef int api_check(int result) except -1:
    if result >= 0:
        return result
    if result in (PV_CLOSED, PV_FORKED):
        raise ClosedError("the queue is closed, or belongs to the process that forked this one")
    if result in (PV_FULL, PV_FULL_UNSIGNALED, PV_CQ_FULL):
        raise QueueFullError("the queue is full; poll its CQ, and signal one request in each max_send_wr", c.ENOMEM)
    raise PyverbsRDMAError(API_REFUSALS.get(result, f"the call failed with outcome {result}"), c.EINVAL)


cdef pyverbs_queue *api_sends(object qp) except NULL:
    expect(qp, QP, "qp")
    return <pyverbs_queue *>&(<QP>qp).res().sends.c


cdef pyverbs_queue *api_receives(object target) except NULL:
    expect(target, QueueHandle, "the QP, SRQ or WQ")
    return <pyverbs_queue *>&(<QueueResource>(<QueueHandle>target).live()).receives.c


cdef pyverbs_cq *api_cq(object cq) except NULL:
    expect(cq, CQ, "cq")
    return <pyverbs_cq *>&(<CQ>cq).res().c


cdef int api_buffer(object memory, pyverbs_buffer *result) except -1:
    cdef RemoteBuffer remote
    cdef MRResource whole
    cdef MRSlice part
    if type(memory) is RemoteBuffer:
        remote = <RemoteBuffer>memory
        result[0] = pyverbs_buffer(remote.addr, remote.length, remote.rkey)
    elif isinstance(memory, MR):
        whole = (<MR>memory).res()
        result[0] = pyverbs_buffer(whole.base, whole.length, whole.region.span.key)
    else:
        part = as_slice(memory)
        result[0] = pyverbs_buffer(part.resource.base + part.offset, part.length, part.resource.region.span.key)
    return 0


cdef object api_error(object cq, const pyverbs_wc *wc):
    expect(cq, CQ, "cq")
    with cython.critical_section(big_lock):
        return (<CQ>cq).res().completion_error(wc_of(<const ibv_wc *>wc))


cdef int api_collect(object cq) except -1:
    expect(cq, CQ, "cq")
    return 0 if (<CQ>cq).resource is None else (<CQResource>(<CQ>cq).resource).after_poll()


cdef int api_post(pyverbs_queue *target, const pyverbs_request *requests, uint32_t count,
                  uint32_t *posted) noexcept nogil:
    cdef pv_queue *queue = <pv_queue *>target
    cdef pv_request window[STACK_REQUESTS]
    cdef ibv_sge sges[STACK_REQUESTS]
    cdef pv_post_status report
    cdef uint32_t done = 0, n
    cdef int outcome = PV_OK
    while done < count and not outcome:
        n = 0
        while n < min(count - done, <uint32_t>STACK_REQUESTS) and not outcome:
            outcome = api_request(&requests[done + n], queue.receives, &window[n], &sges[n])
            n += not outcome
        outcome = pv_post(queue, window, n, PV_KNOWN_KEY, &report) or outcome
        done += report.posted
    if posted != NULL:
        posted[0] = done
    return outcome


cdef int api_post_all(pyverbs_queue *target, const pyverbs_request *requests, uint32_t count) noexcept nogil:
    cdef pv_queue *queue = <pv_queue *>target
    cdef pv_request window[PYVERBS_MOST_AT_ONCE]
    cdef ibv_sge sges[PYVERBS_MOST_AT_ONCE]
    cdef pv_post_status report
    cdef uint32_t n
    cdef int outcome
    if queue.receives or count > PYVERBS_MOST_AT_ONCE:
        return PV_BAD_OPCODE if queue.receives else PV_FULL_UNSIGNALED
    for n in range(count):
        outcome = api_request(&requests[n], False, &window[n], &sges[n])
        if outcome:
            return outcome
    if count == 1:
        outcome = pv_post(queue, window, 1, PV_KNOWN_KEY, &report)
    else:
        outcome = pv_post_whole(queue, window, count, PV_KNOWN_KEY, &report, &n)
    return PV_FULL_UNSIGNALED if outcome == PV_FULL and api_stays_full(queue, count) else outcome


cdef int api_probe(pyverbs_queue *target) noexcept nogil:
    cdef pv_queue *queue = <pv_queue *>target
    if queue.receives or queue.datagram or queue.addressed:
        return PV_BAD_OPCODE
    return pv_state(queue.handle) or pv_post_probe(queue)


cdef inline int api_request(const pyverbs_request *given, bint receive, pv_request *request,
                            ibv_sge *sge) noexcept nogil:
    pv_request_init(request, given.wr_id, sge)
    sge[0] = ibv_sge(given.local.addr, <uint32_t>given.local.length, given.local.key)
    request.num_sge = sge.length != 0
    if not receive:
        request.opcode, request.flags, request.imm = given.opcode, given.flags, htobe32(given.imm)
        request.remote_addr, request.rkey = given.remote.addr, given.remote.key
        request.compare_add, request.swap = given.operand, given.swap
        if given.opcode > PYVERBS_FETCH_ADD:
            return PV_BAD_OPCODE
        if given.opcode not in (PYVERBS_SEND, PYVERBS_SEND_WITH_IMM) and given.local.length > given.remote.length:
            return PV_TOO_LONG
    return PV_TOO_LONG if given.local.length > UINT32_MAX else PV_OK


cdef int api_poll(pyverbs_cq *cq, pyverbs_wc *wcs, int most) noexcept nogil:
    return pv_poll_uncleared(<pv_cq *>cq, <ibv_wc *>wcs, max(most, 0))


cdef int api_wait(pyverbs_cq *cq, pyverbs_wc *wcs, int most, int64_t timeout_ns) noexcept nogil:
    cdef pv_wait wait = pv_wait(max(timeout_ns, 0), DEFAULT_SPIN_NS, 0, 0)
    cdef int count = 0
    while not count and most > 0:
        count = pv_wait_uncleared(<pv_cq *>cq, <ibv_wc *>wcs, most, &wait)
    return 0 if count == PV_TIMED_OUT else count


cdef pyverbs_api api_table = pyverbs_api(
    PYVERBS_API_VERSION, api_sends, api_receives, api_cq, api_buffer, api_check, api_post, api_poll, api_wait,
    view_of, api_error, api_collect, api_state, api_post_all, api_probe, api_arm, api_take_event, next_spin)
_C_API = PyCapsule_New(&api_table, PYVERBS_API_NAME, NULL)

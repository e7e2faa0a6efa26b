# wait=True: posting one request and waiting for it in one call.

cdef enum:
    NO_WAIT = -2


cdef inline int64_t wait_span(bint wait, object timeout, bint signaled) except -1:
    """Returns the nanoseconds to wait, or NO_WAIT."""
    if not wait:
        if timeout is not None:
            raise ArgumentError("timeout= limits a wait; pass wait=True too, or leave it out")
        return NO_WAIT
    if not signaled:
        raise ArgumentError("wait=True needs the request's completion; leave out signaled=False")
    return PV_FOREVER if timeout is None else as_nanoseconds(timeout, "timeout")


cdef int post_one(QP qp, pv_request *request, pv_key_check key_check, int64_t span) except -1:
    if span == NO_WAIT:
        return post(qp, False, request, 1, key_check)
    if qp.sends is None:
        qp.live()
    return post_and_wait(qp, request, key_check, span)


@cython.nonecheck(False)
cdef int post_and_wait(QP qp, pv_request *request, pv_key_check key_check, int64_t span) except -1:
    cdef pv_queue *queue = &qp.sends.c
    cdef pv_wait wait = pv_wait(span, 0, 0, 0)
    cdef pv_post_status report
    cdef pv_waiter waiter
    cdef pv_waiter *moved = NULL
    cdef int result
    waiter.wr_id, report.error = request.wr_id, 0
    if qp.hold_gil:
        result = post_awaited(queue, request, key_check, &waiter, &report)
    else:
        with nogil:
            result = pv_post_awaited(queue, request, key_check, &waiter, &report)
            if not result:
                wait.spin = qp.sends.cq.spin
                result = pv_wait_request(queue.cq, &waiter, &wait)
                if result != 1:
                    moved = pv_move_waiter(queue, &waiter)
    if result != 1 or waiter.wc.status or wait.slept_until:
        if not report.posted or report.error:
            result = post_awaited_again(qp, request, key_check, &waiter, &report, result)
        if moved == NULL and result != 1:
            moved = pv_move_waiter(queue, &waiter)
        try:
            return go_on_waiting(qp, &waiter if moved == NULL else moved, &wait, result)
        finally:
            free(moved)
    return release_held(queue.cq.device) if pv_any_released(queue.cq.device) else 0


cdef int post_awaited(pv_queue *queue, pv_request *request, pv_key_check key_check, pv_waiter *waiter,
                      pv_post_status *report) noexcept nogil:
    """Keeps the inlined post out of the callers that are in no hurry."""
    return pv_post_awaited(queue, request, key_check, waiter, report)


cdef int post_awaited_again(QP qp, pv_request *request, pv_key_check key_check, pv_waiter *waiter,
                            pv_post_status *report, int result) except? -1:
    """As post_again()."""
    with cython.critical_section(big_lock):
        if result == PV_NOT_READY and ready_after_all(qp, False):
            report.error = 0
            result = post_awaited(&qp.sends.c, request, key_check, waiter, report)
        if report.posted and report.error:  # only the doorbell failed
            pv_abandon_waiter(&qp.sends.c, waiter)
        if not report.posted or report.error:
            raise post_error(qp, &qp.sends.c, result, request, report, 1)
    return result


cdef int go_on_waiting(QP qp, pv_waiter *waiter, pv_wait *wait, int result) except -1:
    """The ring points to `waiter`, so every way out first takes it from there."""
    cdef Queue queue = qp.sends
    wait.spin = queue.cq.spin
    try:
        while not result:
            PyErr_CheckSignals()
            with nogil:
                result = pv_wait_request(queue.c.cq, waiter, wait)
    except BaseException:
        pv_abandon_waiter(&queue.c, waiter)
        raise
    pv_stop_awaiting(&queue.c, waiter)
    result = waiter.result or result
    queue.cq.adapt_spin(wait, result)
    queue.cq.after_poll()
    if result == 1 and not waiter.wc.status:
        return 0
    with cython.critical_section(big_lock):
        if result == 1:
            raise queue.cq.completion_error(wc_of(&waiter.wc))
        if result == PV_TIMED_OUT:
            raise WaitTimeoutError(f"request {waiter.wr_id} did not complete within {wait.timeout / 1e9:g} s. It goes "
                                   "on and holds its buffers, and shows in the CQ only if it fails", c.ETIMEDOUT)
        qp.live()
        if result == PV_NOT_READY:
            raise PyverbsRDMAError(f"the QP was reset while request {waiter.wr_id} was in flight, so it may or may not "
                                   "have been carried out; connect the QP again", ECANCELED)
        raise queue.cq.poll_error(result)


cdef object post_atomic(QP qp, StackWR *wr, object local, object remote, int64_t span):
    """Returns the old value, if it waits for that."""
    cdef list regions = None if span == NO_WAIT else []
    set_atomic_buffers(wr, local, remote, regions)
    if regions is not None and not (<MRResource>(<MR>regions[-1]).resource).region.span.mapped:
        with cython.critical_section(big_lock):
            old_value(regions, wr.sges)  # raises now, and not after the atomic, if the CPU cannot read there
    post_one(qp, &wr.request, PV_KNOWN_KEY, span)
    if regions is None:
        return None
    with cython.critical_section(big_lock):
        return old_value(regions, wr.sges)


cdef object old_value(list regions, const ibv_sge *sge):
    cdef MRResource res
    cdef uint64_t value
    for mr in regions:  # all but one are empty slices
        res = (<MR>mr).res()
        if res.region.span.key == sge.lkey:
            break
    if res.region.span.mapped:
        memcpy(&value, (<MR>mr).reach(sge.addr - res.base, ATOMIC_SIZE, False), ATOMIC_SIZE)
        return value
    data = read_address(sge.addr, ATOMIC_SIZE) if res.implicit else mr.read(ATOMIC_SIZE, sge.addr - res.base)
    return int.from_bytes(data, BYTE_ORDER)

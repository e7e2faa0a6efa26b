# Handing requests to the C fast path.

cdef enum:
    STACK_REQUESTS = 64
    STACK_SGES = 128


cdef class QueueHandle(Handle):
    """What requests are posted to: a QP, an SRQ or a WQ.

    Attributes:
        hold_gil: Whether posts keep the GIL, which is faster beside a busy Python thread.
    """
    cdef Queue sends, receives
    cdef readonly bint hold_gil
    cdef bint datagram
    cdef object checker  # takes the posts, and then there are no queues here; see QP._checked_by()

    cdef int adopt_queues(self, Owner owner, bint hold_gil) except -1:
        self.adopt(owner)
        self.receives, self.sends = (<QueueResource>owner.resource).receives, (<QueueResource>owner.resource).sends
        self.hold_gil = hold_gil
        return 0

    def post_recv(self, wr, bad_wr=None):
        """Posts a RecvWR and those chained to it, or a RecvBatch. Fails as qp.post_send() does."""
        if self.checker is not None:
            return self.checker.post_recv(wr, bad_wr)
        if type(wr) is RecvBatch:
            post_batch(self, True, <Batch>wr)
            return
        expect(wr, RecvWR, "wr, unless it is a RecvBatch,")
        if bad_wr is not None:
            expect(bad_wr, RecvWR, "bad_wr")
        post_request(self, True, <WorkRequest>wr, bad_wr)

    def recv(self, local, *, wr_id=0):
        """Posts a receive into `local`: an MR, a slice of one, or a list of those. UD data starts at byte 40."""
        without_big_lock()
        if self.checker is not None:
            return self.checker.recv(local, wr_id=wr_id)
        cdef StackWR wr
        init_wr(&wr, 0, wr_id, False, False)
        gather(&wr, local, None)
        post(self, True, &wr.request, 1, PV_KNOWN_KEY)


cdef inline int submit(pv_queue *queue, const pv_request *requests, uint32_t count, pv_key_check key_check,
                       bint hold_gil, pv_post_status *report) noexcept:
    if hold_gil:
        return pv_post(queue, requests, count, key_check, report)
    with nogil:
        return pv_post(queue, requests, count, key_check, report)


cdef inline int post(QueueHandle target, bint receive, const pv_request *requests, uint32_t count,
                     pv_key_check key_check) except -1:
    if target.sends is None:
        target.live()
    cdef pv_queue *queue = &target.receives.c if receive else &target.sends.c
    cdef pv_post_status report
    cdef int outcome = submit(queue, requests, count, key_check, target.hold_gil, &report)
    return post_again(target, queue, requests, count, key_check, outcome, &report) if outcome else 0


cdef int post_again(QueueHandle target, pv_queue *queue, const pv_request *requests, uint32_t count,
                    pv_key_check key_check, int outcome, pv_post_status *report) except -1:
    """After a refusal: tries once more if that may help, and else raises."""
    with cython.critical_section(big_lock):
        if outcome == PV_NOT_READY and ready_after_all(<QP>target, queue.receives and key_check == PV_KNOWN_KEY):
            outcome = submit(queue, requests, count, key_check, target.hold_gil, report)
        if outcome:
            raise post_error(target, queue, outcome, &requests[min(report.posted, max(count, 1) - 1)], report, count)
    return 0


cdef int post_whole(QP qp, const pv_request *requests, uint32_t count) except -1:
    cdef pv_queue *queue = &qp.res().sends.c
    cdef pv_post_status report
    cdef uint32_t fault
    cdef int outcome
    if queue.qp.state < IBV_QPS_RTS:
        ready_after_all(qp, False)
    if qp.hold_gil:
        outcome = pv_post_whole(queue, requests, count, PV_OWN_INLINE, &report, &fault)
    else:
        with nogil:
            outcome = pv_post_whole(queue, requests, count, PV_OWN_INLINE, &report, &fault)
    if outcome:
        raise post_error(qp, queue, outcome, &requests[min(fault, count - 1)], &report, count)
    return 0


cdef bint ready_after_all(QP qp, bint may_start) except -1:
    """The library's idea of the state can be stale; and a direct receive may come before endpoint()."""
    if qp.query(IBV_QP_STATE)[0].qp_state == IBV_QPS_RESET and may_start:
        move_to_init(qp, qp.context.port_num, DEFAULT_QKEY, 0)
    return qp.qp_state != IBV_QPS_RESET


cdef bint measure_chain(WorkRequest request, size_t *count, size_t *sges) except -1:
    """Returns whether any request names an object, which must then be held over the post."""
    cdef WorkRequest mark = request  # moves up at each power of two, so a loop comes back to it
    cdef bint names_objects = False
    count[0] = sges[0] = 0
    while request is not None:
        count[0] += 1
        sges[0] += request.c.num_sge
        names_objects |= request.ah is not None or request.extra is not None
        request = request.next
        if request is mark:
            raise ArgumentError("this chain of requests loops; end it with next_wr=None")
        if not count[0] & (count[0] - 1):
            mark = request
    return names_objects


cdef inline bint in_domain(Handle part, QueueHandle target) noexcept:
    """Closing an object waits only for the posts of its own PD, so no other may look at it."""
    return part is None or (part.resource is not None and target.sends is not None
                            and part.resource.handle.domain == target.sends.c.keys)


cdef inline int post_request(QueueHandle target, bint receive, WorkRequest head, object bad_wr) except -1:
    cdef pv_request request
    cdef ibv_sge sge
    if head.next is None and head.ah is None and head.extra is None and head.c.num_sge == 1 and bad_wr is None:
        request, sge = head.c, head.c.sges[0]  # copies, as in post_chain()
        request.sges, request.num_sge = &sge, sge.length != 0
        return post(target, receive, &request, 1, PV_ANY_KEY)
    return post_chain(target, receive, head, bad_wr)


cdef int post_chain(QueueHandle target, bint receive, WorkRequest head, object bad_wr, bint whole=False) except -1:
    """Posts a copy: once the GIL is released, another thread may change or free the requests."""
    cdef pv_request stack_requests[STACK_REQUESTS]
    cdef ibv_sge stack_sges[STACK_SGES]
    cdef pv_request *requests = stack_requests
    cdef ibv_sge *sges = stack_sges
    cdef void *heap = NULL
    cdef size_t count, num_sges, posted = 0, i, k
    cdef list addresses = None, extras = None
    cdef WorkRequest request = head
    cdef WRExtra extra
    if measure_chain(head, &count, &num_sges):
        addresses, extras = [], []
        measure_chain(head, &count, &num_sges)  # again, since making a list may run any code
    if count > STACK_REQUESTS or num_sges > STACK_SGES:
        heap = allocate(1, count * sizeof(pv_request) + num_sges * sizeof(ibv_sge))
        requests = <pv_request *>heap
        sges = <ibv_sge *>(requests + count)
    try:
        for i in range(count):
            requests[i] = request.c
            requests[i].sges, requests[i].num_sge = sges, 0
            for k in range(request.c.num_sge):
                if request.c.sges[k].length:  # providers read an empty one as 2 GiB, or as the end of the list
                    sges[0] = request.c.sges[k]
                    sges += 1
                    requests[i].num_sge += 1
            if extras is not None:
                addresses.append(request.ah)
                extras.append(request.extra)
                if request.ah is not None:
                    requests[i].ah = &pv_foreign_ah
                    if in_domain(request.ah, target):
                        requests[i].ah = &request.ah.resource.handle
                extra = request.extra
                if extra is not None and in_domain(extra.mw, target) and in_domain(extra.mr, target):
                    requests[i].extra = &extra.c
            request = request.next
        if whole:
            post_whole(<QP>target, requests, count)
        else:
            post(target, receive, requests, count, PV_ANY_KEY)
        posted = count
    except PyverbsRDMAError as error:
        posted, request = error.posted, head
        for _ in range(posted):
            request = request.next if request is not None else None
        if bad_wr is not None and request is not None:
            (<WorkRequest>bad_wr).copy_from(request)
        raise
    finally:
        if extras is not None:
            note_binds(target, requests, extras, posted)
        free(heap)
    return 0


cdef int post_batch(QueueHandle target, bint receive, Batch batch) except -1:
    cdef uint32_t count = batch.count
    batch.check_regions()
    batch.posting += 1
    try:
        if not receive and (target.datagram or batch.destinations):
            return post_to_each(<QP>target, batch, count)
        if batch.posting == 1 and target.sends is not None and batch.has_chain():
            return post_prebuilt(target, batch, count)
        return post(target, receive, batch.requests, count, PV_KNOWN_KEY)
    finally:
        batch.posting -= 1


cdef inline int post_prebuilt(QueueHandle target, Batch batch, uint32_t count) except -1:
    cdef pv_queue *queue = &target.sends.c
    cdef pv_post_status report
    cdef int outcome
    if target.hold_gil:
        outcome = pv_post_chain(queue, &batch.chain, batch.requests, &report)
    else:
        with nogil:
            outcome = pv_post_chain(queue, &batch.chain, batch.requests, &report)
    return post_again(target, queue, batch.requests, count, PV_KNOWN_KEY, outcome, &report) if outcome else 0


cdef int run_transfer(QP qp, Batch batch, int64_t span) except -1:
    cdef Queue queue = qp.res().sends
    cdef pv_wait wait = pv_wait(span, 0, 0, 0)
    cdef pv_post_status report
    cdef pv_transfer transfer
    cdef int result = 0
    if queue.c.cq == NULL or qp.datagram or batch.destinations:
        raise ArgumentError("transfer() is for a connected QP with a send queue, and requests without to=")
    if queue.c.qp.state < IBV_QPS_RTS:
        ready_after_all(qp, False)
    batch.check_regions()
    memset(&transfer, 0, sizeof(transfer))
    transfer.requests, transfer.count = batch.requests, batch.count
    transfer.resets, transfer.failures = queue.c.resets, queue.c.hidden_failures
    batch.posting += 1
    try:
        while transfer.count and not result:
            PyErr_CheckSignals()
            with nogil:
                result = pv_run_transfer(&queue.c, &queue.cq.c, &transfer, &wait, &report)
        queue.cq.after_poll()
        if result == PV_TIMED_OUT:
            raise WaitTimeoutError(f"the transfer did not end in time; {transfer.posted} of its {transfer.count} "
                                   "requests were posted, and those go on", c.ETIMEDOUT)
        if result in (PV_OVERRUN, PV_DEVICE_GONE):
            raise queue.cq.poll_error(result)
        if result < 0:
            report.posted = transfer.posted
            raise post_error(qp, &queue.c, result, &batch.requests[min(transfer.fault, transfer.count - 1)], &report,
                             transfer.count)
        if result and pv_hidden_failed(&queue.c, transfer.failures):
            raise queue.cq.completion_error(wc_of(&queue.c.hidden_failure))
    except PyverbsRDMAError as error:
        error.posted = transfer.posted
        raise
    finally:
        batch.posting -= 1
        if result != 1 and transfer.posted:
            pv_leave_transfer(&queue.c, &queue.cq.c, &transfer)
        pv_end_turn(&queue.c, &transfer)
    return 0


cdef int post_to_each(QP qp, Batch batch, uint32_t count) except -1:
    """A batch belongs to no QP, so its destinations become AHs only now, in a copy."""
    cdef pv_request *requests = <pv_request *>allocate(count, sizeof(pv_request))
    cdef list addresses = []
    try:
        for i in range(count):
            requests[i] = batch.requests[i]
            addresses.append(address_request(qp, &requests[i], batch.destinations.get(i)))
        return post(qp, False, requests, count, PV_KNOWN_KEY)
    finally:
        free(requests)


cdef inline bint is_bare_buffer(object local) except -1:
    if type(local) is MRSlice or isinstance(local, MR):
        return False
    return PyObject_CheckBuffer(local) or is_tensor(local)


cdef object gather_bare(StackWR *wr, object local):
    """Inline data needs no MR. Returns what must be held over the post."""
    if type(local) is bytes:
        add_sge(wr, <uintptr_t><char *><bytes>local, len(<bytes>local), 0)
        return local
    view = view_of(local)
    add_sge(wr, <uintptr_t>PyMemoryView_GET_BUFFER(view).buf, PyMemoryView_GET_BUFFER(view).len, 0)
    return view

# The device's side of a QP: creating, modifying and destroying it, in step with its queues.

@cython.internal
@cython.final
@cython.no_gc
cdef class QPResource(Resource):
    cdef PDResource pd
    cdef Queue sends, receives
    cdef pv_notices notices
    cdef uint32_t number
    cdef bint exact  # its depths are those asked for, not what the device rounded them to
    cdef bint can_probe  # the send queue has a slot beyond its depth
    cdef int64_t probe_interval, probe_due  # see keepalive.pyx

    cdef int start(self, const ibv_qp_cap *cap) except -1:
        """Sets up the queues of a QP that was just created."""
        cdef ibv_qp *qp = <ibv_qp *>self.handle.object
        cdef Queue queue
        self.number = qp.qp_num
        self.sends.c.depth, self.sends.c.max_sge = cap.max_send_wr, cap.max_send_sge
        self.sends.c.max_inline, self.sends.c.opcodes = cap.max_inline_data, pv_opcodes(qp.qp_type)
        self.sends.c.datagram = qp.qp_type == IBV_QPT_UD
        self.receives.c.depth, self.receives.c.max_sge = cap.max_recv_wr, cap.max_recv_sge
        self.receives.c.receives = True
        for queue in (self.sends, self.receives):
            self.check_open()
            queue.c.handle, queue.c.qp, queue.c.keys = &self.handle, qp, &self.pd.keys
            if not pv_queue_allocate(&queue.c) or not pv_attach(&queue.cq.c, &queue.c):
                raise MemoryError()
        self.pd.qps.add(self)
        return 0

    cdef void abandon(self, bint detach) noexcept nogil:
        pv_abandon(&self.sends.cq.c, &self.sends.c, detach)
        pv_abandon(&self.receives.cq.c, &self.receives.c, detach)

    cdef int destroy(self) noexcept nogil:
        pv_barrier(&self.sends.c.lock)
        pv_barrier(&self.receives.c.lock)
        cdef int error = self.verbs.ibv_destroy_qp(<ibv_qp *>self.handle.object)
        if not error:
            self.abandon(True)
        return error

    cdef int release(self) except -1:
        self.pd.qps.discard(self)
        self.receives.cq.watched.discard(self)
        self.sends.cq.probing.discard(self.sends)
        self.sends.let_go_of_all()
        self.receives.let_go_of_all()
        return 0

    cdef int modify(self, ibv_qp_attr attr, int mask) except -1:
        """Returns the errno."""
        cdef bint reset = mask & IBV_QP_STATE and attr.qp_state == IBV_QPS_RESET
        cdef int error
        with nogil:
            error = pv_enter(&self.handle)
            if not error:
                pthread_mutex_lock(&self.handle.lock)
                error = self.verbs.ibv_modify_qp(<ibv_qp *>self.handle.object, &attr, mask)
                if reset and not error:
                    self.abandon(False)
                    self.notices.fault = 0
                pthread_mutex_unlock(&self.handle.lock)
                error = pv_finish(&self.handle, error)
        if reset and not error:
            self.receives.cq.watched.discard(self)
            self.sends.let_go()
            self.receives.let_go()
        return self.failed(error)

    cdef int query(self, ibv_qp_attr *attr, int mask, ibv_qp_init_attr *init) except -1:
        cdef int error
        with nogil:
            error = pv_enter(&self.handle) or pv_finish(
                &self.handle, self.verbs.ibv_query_qp(<ibv_qp *>self.handle.object, attr, mask, init))
        if self.failed(error):
            raise explain.failure("query QP", error)
        if self.exact:
            attr.cap.max_send_wr = init.cap.max_send_wr = self.sends.c.depth
            attr.cap.max_recv_wr = init.cap.max_recv_wr = self.receives.c.depth
        return 0

    cdef tuple diagnose(self):
        """Returns the status and the asynchronous event that broke this QP, each None if there was none."""
        with nogil:
            pv_stash(&self.sends.cq.c, &self.sends.c)
            pv_stash(&self.receives.cq.c, &self.receives.c)
        self.sends.cq.context.read_async_events()
        causes = [status for status in (self.sends.c.first_error, self.receives.c.first_error)
                  if status not in (IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR)]
        return causes[0] if causes else None, self.notices.fault - 1 if self.notices.fault else None


cdef Queue queue_on(CQ cq, ContextResource context, str name):
    if cq is None:
        raise explain.failure("create QP", c.EINVAL, f"it has no {name}; give QPInitAttr both scq= and rcq=")
    cdef Queue queue = Queue.__new__(Queue)
    queue.cq = cq.res()
    if queue.cq.context is not context:
        raise explain.failure("create QP", c.EINVAL,
                              f"its {name} and its PD belong to different Contexts; make both from the same one")
    return queue
